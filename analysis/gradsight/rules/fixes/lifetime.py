"""Fixes for graphs that live too long, or not long enough."""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Fix
from gradsight.rules.editing import variables
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_before, lines_of, move, remove
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.reporting import fix


def step_before_backward(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        place, steps = clues.place, clues.calls("step")
        step = steps[0].beside(place) if steps else None
        if step in place.earlier and step is not None and not any(map(variables.backwards, place.earlier)):
            yield fix("Step after `backward`", move(step, after=place))
            return
        chain = variables.leading_up_to(place)
        stale = [
            one for one in chain if not (step and step.precedes(one)) and any(variables.model_calls(one))
        ]
        for start in stale[::-1][:2]:
            yield _forward_again(chain[chain.index(start) :], step, place)

    return clues.or_error(None), candidates()


def _forward_again(chain: list[SyntaxNode], step: SyntaxNode | None, place: SyntaxNode) -> Fix | None:
    """Repeats what lies before the step, just ahead of the first statement after it that needs it."""
    is_later = step is not None and step.precedes(place)
    fresh = [one for one in chain if one in place.earlier and (not is_later or (step and step.precedes(one)))]
    made = variables.texts(variables.assigned(chain[0]))
    repeated = [chain[0]]
    for statement in chain[1:]:
        if statement not in fresh and made & variables.texts(variables.read(statement)):
            made |= variables.texts(variables.assigned(statement))
            repeated.append(statement)
    copies = [lines_of(statement) for statement in repeated]
    if (
        chain[0] in fresh
        or None in copies
        or variables.texts(variables.assigned(chain[0])) & variables.texts(variables.read(chain[0]))
    ):
        return None
    anchor = next((one for one in fresh if made & variables.texts(variables.read(one))), place.statement)
    uses = [
        use for use in variables.read(place.scope) if use.precedes(anchor) and use.statement not in repeated
    ]
    last = repeated[-1]
    is_only_here = last in place.earlier and not variables.texts(variables.assigned(last)) & variables.texts(
        uses
    )
    lines = [line for copy in copies for line in copy or ()]
    title = f"Compute {variables.assigned(chain[0])[0].quoted} again after the step"
    return fix(title, remove(last, keep_comment=False) if is_only_here else [], insert_before(anchor, *lines))
