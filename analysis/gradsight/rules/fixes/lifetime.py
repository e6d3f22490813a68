"""Fixes for graphs that live too long, or not long enough."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from gradsight.results.findings import Fix
from gradsight.results.witness import NoError, Quality, ValueIs
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import Edits, append, joined, set_keyword
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.statements import insert_after, insert_before, lines_of, move, remove
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.fixes.leaves import parameter_outside
from gradsight.rules.reporting import fix
from gradsight.rules.shared_graphs import Owner

_VARIABLES = (ast.Name, ast.Attribute)


def _kept_value(statement: SyntaxNode, stores: bool) -> SyntaxNode | None:
    """What a statement adds to a total or a list, or with `stores`, puts in an attribute or an item."""
    target = variables.target_of(statement)
    if statement.is_a(ast.Expr) and statement.part("value").is_call("append"):
        return next(iter(statement.part("value").parts("args")), None)
    if target is None:
        return None
    value = statement.part("value")
    if statement.is_a(ast.AugAssign):
        return value.parts("elts")[0] if value.is_a(ast.List) and len(value.node.elts) == 1 else value
    if value.is_a(ast.BinOp):
        sides = [value.part("left"), value.part("right")]
        others = [side for side in sides if target.text not in variables.texts(variables.read(side))]
        if len(others) == 1:
            return others[0]
    return value if stores and not target.is_a(ast.Name) else None


def detaching_what_is_kept(statement: SyntaxNode, stores: bool = False) -> Iterator[Fix | None]:
    value = _kept_value(statement, stores)
    if value is None:
        return
    operands = [value]
    while operands[-1].is_a(ast.BinOp):
        operands.append(operands[-1].part("left"))
    for spot in dict.fromkeys([operands[-1], value, *value.parts("elts")[:2]]):
        if not spot.is_a((ast.Constant, ast.Tuple, ast.List, ast.Dict)):
            yield fix(f"Detach {spot.quoted}", append(spot, ".detach()"))


def history_retained(clues: Clues) -> Proposal:
    for statement in (clues.place.statement, *clues.statements()):
        if kept := _kept_value(statement, stores=True):
            target = variables.target_of(statement)
            watched = target if target and target.is_a(_VARIABLES) else kept
            return ValueIs(watched.span, Quality.UNTRACKED), detaching_what_is_kept(statement, stores=True)
    return clues.or_error(None), ()


def non_scalar_backward(clues: Clues) -> Proposal:
    calls = clues.calls("backward", "grad")[:1]
    roots = [
        call.parts("args")[0] if call.name == "grad" and call.node.args else call.receiver for call in calls
    ]
    return clues.or_error(None), (
        fix(f"Take the {how} first", append(root, f".{how}()"), intent=True)
        for root in filter(None, roots)
        for how in ("mean", "sum")
    )


def _is_lstm_state(variable: SyntaxNode, area: SyntaxNode) -> bool:
    def is_pair(value: SyntaxNode) -> bool:
        return value.is_a(ast.Tuple) or any(part.is_a(ast.Tuple) for part in value.parts("body"))

    origins = [
        one for one in area.walk(ast.Assign, True) if any(t.same_as(variable) for t in one.parts("targets"))
    ]
    return any(is_pair(one.part("value")) for one in origins) or bool(
        SyntaxNode.top(area.source).calls("LSTM")
    )


def _detachments(states: Sequence[SyntaxNode], area: SyntaxNode) -> Iterator[list[str]]:
    """The lines that detach the states: as tensors or as pairs, the likelier way first."""
    plain = [f"{one.text} = {one.text}.detach()" for one in states]
    pairs = [f"{one.text} = tuple(part.detach() for part in {one.text})" for one in states]
    unpacked = all(one.parent and one.parent.is_a(ast.Tuple) for one in states)
    if any(_is_lstm_state(one, area) for one in states):
        yield from (pairs, plain)
    else:
        yield from (plain, pairs) if unpacked else (plain,)


def _carried(loop: SyntaxNode, clues: Clues) -> list[SyntaxNode]:
    """What one pass of the loop writes and the next one reads, and its backward depends on."""
    feeding = {
        text for one in variables.leading_up_to(clues.place) for text in variables.texts(variables.read(one))
    }
    feeding |= variables.texts(variables.read(clues.place.statement))
    fresh = variables.texts(variables.assigned(loop.part("target"))) if loop.is_a(ast.For) else set()
    needed: set[str] = set()
    written: dict[str, SyntaxNode] = {}
    for statement in loop.walk((*variables.ASSIGNMENTS, ast.Expr, ast.For)):
        if statement.is_a(ast.For):
            fresh |= variables.texts(variables.assigned(statement.part("target")))
            continue
        needed |= variables.texts(variables.read(statement)) - fresh
        target = variables.target_of(statement)
        items = [target.part("value")] if target and target.is_a(ast.Subscript) else []
        is_counter = statement.is_a(ast.AugAssign) and statement.part("value").is_a(ast.Constant)
        for variable in [] if is_counter else [*variables.assigned(statement), *items]:
            written.setdefault(variable.text, variable)
        if statement.parent == loop or not items:
            fresh |= variables.texts(variables.assigned(statement))
    return [
        spot for text, spot in written.items() if text in needed and text in feeding and spot.is_a(_VARIABLES)
    ]


def _detaching_between_steps(clues: Clues) -> Iterator[Fix | None]:
    place = clues.place
    for loop in place.loops[:2]:
        carried = _carried(loop, clues)
        named = [one for one in carried if any(one.statement == spot.statement for spot in clues.related)]
        last = place.siblings[-1] if loop == place.loops[0] else loop.parts("body")[-1]
        anchor = place.statement if last.is_a((ast.Break, ast.Continue, ast.Return)) else last
        for states in dict.fromkeys(map(tuple, (carried, named))):
            title = f"Detach {', '.join(one.quoted for one in states)} between steps"
            for lines in _detachments(states, place.scope) if states else ():
                parts = " (each part)" if any(" for " in line for line in lines) else ""
                yield fix(title + parts, insert_after(anchor, *lines))


def _emptying_lists(place: SyntaxNode) -> Fix | None:
    """For the lists that the loop fills and the loss is made of."""
    feeding = {
        text
        for one in (*variables.leading_up_to(place), place.statement)
        for text in variables.texts(variables.read(one))
    }
    for loop in place.loops[:1]:
        filled = variables.texts(filter(None, (call.receiver for call in loop.calls("append"))))
        lists = sorted((filled & feeding) - variables.texts(variables.assigned(loop)))
        if lists and not any(
            one.is_a(ast.Subscript) and one.part("value").text in lists for one in loop.walk()
        ):
            title = f"Empty `{'`, `'.join(lists)}` after each step"
            return fix(title, insert_after(place.siblings[-1], *(f"{name}.clear()" for name in lists)))
    return None


def _detaching_kept_state(clues: Clues) -> Iterator[Fix | None]:
    """For state that a method keeps on `self` from one call to the next."""
    for statement in clues.cause.scope.walk(variables.ASSIGNMENTS):
        method, owner = statement.scope, statement.inside(ast.ClassDef)
        if owner is None or not method.is_a(FUNCTIONS) or method.node.name == "__init__":
            continue
        target = variables.target_of(statement)
        written = (
            [target.part("value")] if target and target.is_a(ast.Subscript) else variables.assigned(statement)
        )
        state = [one for one in written if one.receiver is not None and one.receiver.text == "self"]
        users = [
            one
            for one in method.parts("body")
            if variables.texts(state) & variables.texts(variables.read(one))
        ]
        for lines in _detachments(state, owner) if state and users else ():
            if f"{state[0].text} = None" in owner.text:
                lines = [f"if {state[0].text} is not None:", *(f"\t{line}" for line in lines)]
            title = f"Detach {', '.join(one.quoted for one in state)} at the start of each call"
            yield fix(title, insert_before(users[0], *lines))


def _as_property(statement: SyntaxNode) -> Edits:
    target, method, owner = variables.target_of(statement), statement.scope, statement.inside(ast.ClassDef)
    if owner is None or target is None or not statement.is_a(ast.Assign) or statement.parent != method:
        return None
    value = statement.part("value")
    stores = [
        one
        for one in owner.walk(ast.Attribute, True)
        if one.same_as(target) and isinstance(one.node.ctx, ast.Store)
    ]
    is_random = any(call.name.startswith(("rand", "normal", "uniform")) for call in value.walk(ast.Call))
    if len(stores) > 1 or is_random or value.calls("Parameter") or not variables.uses_only_self(value):
        return None
    lines = ("", "@property", f"def {target.name}(self):", f"\treturn {value.text}")
    return None if "\n" in value.text else joined(remove(statement), insert_after(method, *lines))


def _outside_the_loop(clues: Clues) -> list[SyntaxNode]:
    """The assignments before the loop, from the one that makes the shared node on, that the loop uses."""
    loops = clues.place.loops
    for loop in loops:
        causes = [spot.statement for spot in clues.related if spot.statement in loop.earlier]
        chain = [one for one in variables.leading_up_to(clues.place) if one in loop.earlier]
        starts = [one for one in chain if one in causes] or [
            one for one in chain if any(variables.model_calls(one))
        ]
        if causes and not starts:
            continue
        made: set[str] = set()
        result = []
        for statement in chain:
            if statement in starts or made & variables.texts(variables.read(statement)):
                made |= variables.texts(variables.assigned(statement))
                result.append(statement)
        if (
            result
            and all(map(variables.assigned, result))
            and not made & variables.texts(variables.assigned(loop))
        ):
            return result
    return []


def _recomputing(chain: list[SyntaxNode], place: SyntaxNode, intent: bool) -> Fix | None:
    loop = next(loop for loop in place.loops if chain[0] in loop.earlier)
    made = {text for statement in chain for text in variables.texts(variables.assigned(statement))}
    users = [one for one in place.loops[0].parts("body") if made & variables.texts(variables.read(one))]
    copies = [lines_of(statement) for statement in chain]
    if not users or None in copies or any(one.is_a(ast.AugAssign) for one in chain):
        return None
    if made & variables.texts(variables.read(chain[0])):
        return None  # it would be applied to its own result again and again
    others = [use for use in variables.read(place.scope) if use.text in made and use.precedes(users[0])]
    is_needed_before = any(use.statement not in chain and chain[0].precedes(use) for use in others)
    removals = [] if is_needed_before else [remove(statement, keep_comment=False) for statement in chain]
    lines = [line for copy in copies for line in copy or ()]
    title = f"Compute {variables.assigned(chain[-1])[0].quoted} inside the loop"
    return fix(
        title, *removals, insert_before(users[0], *lines), intent=intent or not loop.contains(users[0])
    )


def _detaching_for(backward: SyntaxNode, other: SyntaxNode, which: str) -> Fix | None:
    """What two phases share is detached for one of them, as a fake is for a discriminator."""
    theirs = variables.leading_up_to(other)
    shared = [one for one in variables.leading_up_to(backward) if one in theirs]
    tracked: set[str] = set()
    for statement in shared:
        if any(variables.model_calls(statement)) or tracked & variables.texts(variables.read(statement)):
            tracked |= variables.texts(variables.assigned(statement))
    users = [one for one in (*variables.leading_up_to(backward), backward.statement) if one not in theirs]
    uses = [
        use
        for one in users
        for use in variables.read(one)
        if use.text in tracked and variables.definition(use) in shared
        if use.parent and use.parent.name not in ("detach", "size", "shape")
    ]
    title = f"Detach {uses[0].quoted} for the {which} backward" if uses else ""
    return fix(title, *(append(use, ".detach()") for use in uses))


def _sharing(clues: Clues, owner: str) -> Proposal:
    """Two backward passes in one step."""
    second = clues.place
    first = next((call for call in clues.related if call.is_call("backward", "grad")), None)
    if first is None:
        return clues.no_error, ()
    fixes = {
        Owner.SECOND: _detaching_for(first, second, "first"),
        Owner.FIRST: _detaching_for(second, first, "second"),
        Owner.BOTH: fix("Keep the graph for the second backward", set_keyword(first, "retain_graph", "True")),
    }
    witness = NoError(second.span, keeps_gradients=owner in (Owner.FIRST, Owner.BOTH))
    return witness, [fixes[Owner(owner)]] if owner else fixes.values()


def _hoisted(chain: list[SyntaxNode], place: SyntaxNode, owner: str) -> Proposal:
    """What is computed before the loop is either a constant, or is to be computed in each pass."""
    is_tensor = len(variables.assigned(chain[0])) == 1 and not chain[0].part("value").name[:1].isupper()
    last = chain[0] if is_tensor else chain[-1]
    targets, is_constant = variables.assigned(last), owner == Owner.NEITHER
    detached = append(last.part("value"), ".detach()") if len(targets) == 1 else None
    fixes = [
        fix(f"Detach {targets[0].quoted}", detached, intent=not is_constant),
        _recomputing(chain, place, intent=is_constant),
    ]
    return NoError(place.span, keeps_gradients=owner == Owner.BOTH), fixes if is_constant else fixes[::-1]


def backward_twice(clues: Clues) -> Proposal:
    variant, _, owner = clues.variant.partition(" for ")
    if variant == "shared":
        return _sharing(clues, owner)
    is_built_once = getattr(clues.cause.scope.node, "name", "") == "__init__"
    place = clues.place
    is_indexed = any(place.walk(ast.Subscript)) or place.name == "grad"
    if variant == "outside" and is_indexed and not place.scope.calls("step"):  # a Jacobian's rows
        retained = (
            [fix("Keep the graph for the next pass", set_keyword(place, "retain_graph", "True"))]
            if place.is_a(ast.Call)
            else []
        )
        chain = _outside_the_loop(clues)
        return clues.no_error, [*retained, _recomputing(chain, place, intent=False) if chain else None]
    if variant == "outside" and not is_built_once and (chain := _outside_the_loop(clues)):
        return _hoisted(chain, clues.place, owner)

    def candidates() -> Iterator[Fix | None]:
        statement = clues.cause.statement
        if is_built_once and statement.is_a(ast.Assign):
            yield fix("Compute first, then wrap in `Parameter`", parameter_outside(statement.part("value")))
            yield fix("Compute it on each use, as a property", _as_property(statement))
        yield from _detaching_between_steps(clues)
        yield _emptying_lists(clues.place)
        yield from _detaching_kept_state(clues)
        for store in clues.related[2:] if variant == "outside" else ():
            if store.statement.is_a(ast.Assign):
                value = store.statement.part("value")
                yield fix(f"Detach {store.quoted}, as a constant", append(value, ".detach()"), intent=True)

    return clues.no_error, candidates()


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
