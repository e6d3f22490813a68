"""The short chain of reasons that leads from a tensor's state back to its origin."""

from __future__ import annotations

from itertools import islice
from typing import Final

from gradsight.results.explanations import Change
from gradsight.results.findings import Label
from gradsight.rules.syntax import Code
from gradsight.rules.unknown_sources import is_argument, source_message
from gradsight.rules.wording import cut_reason, maker, mode_name, operator_name
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.paths import alternatives, ancestry, cuda_copy

_FURTHEST: Final = 400  # nodes searched for an origin; more would make a long script quadratic


def _leaf_name(node: Node) -> str:
    tensor = node.owner
    kind = "parameter" if tensor and tensor.is_parameter else "leaf"
    return f"the {kind} `{tensor.full_name}`" if tensor and tensor.name else f"a {kind}"


def _flagged(node: Node) -> str:
    made = node.inputs[0]
    if node.requires_grad is None:
        return "`requires_grad` is set here to a value that is not known"
    if node.label == "argument":
        with_flag = "" if made.label.endswith("Parameter") else " with `requires_grad=True`"
        return f"leaf: created by {operator_name(made)}{with_flag}"
    return (
        "`requires_grad` is switched on here"
        if node.requires_grad
        else "frozen: `requires_grad` is switched off here"
    )


def _description(node: Node) -> str:
    if node.origin is Origin.UNKNOWN:
        prefix = "unknown" if node.requires_grad is None else "taken to be untracked"
        return f"{prefix}: {node.label or 'it is computed from a value that is not followed'}"
    if node.origin is Origin.FLAG:
        return _flagged(node)
    if node.origin is Origin.GRADIENT:
        return "it is the gradient that backward stored"
    if node.origin is Origin.CREATED:
        made = (
            f"it comes from {node.label}"
            if " " in node.label or node.label == "data"
            else f"created by {operator_name(node)}"
        )
        return f"leaf: {made}" + ("" if node.requires_grad else ", without `requires_grad`")
    if node.cut is not None and not (node.requires_grad and node.cut is Cut.MODE):
        return f"leaf: {cut_reason(node)}"
    if node.requires_grad and node.is_leaf:
        return f"a view made under {mode_name(node.at.mode)}: it shows its base's flag but passes no gradient"
    if node.requires_grad:
        return f"non-leaf: made by {operator_name(node)}" + (
            f" ({node.conversion.change})" if node.conversion else ""
        )
    if node.requires_grad is False:
        if node.at.mode.records is False:
            return f"leaf: made by {operator_name(node)} under {mode_name(node.at.mode)}"
        return f"leaf: made by {operator_name(node)} from values that do not require grad"
    return f"made by {operator_name(node)}, so it requires grad if one of its inputs does"


def _origin(node: Node) -> tuple[Node, str] | None:
    """The earlier node that decides this one's flag."""
    flag = node.requires_grad
    before = islice(ancestry([node], lambda _, source, live: source.requires_grad is flag), 1, _FURTHEST)
    for earlier in before:
        if earlier.origin is Origin.JOIN:
            if flag is None and None not in (source.requires_grad for source in earlier.inputs):
                return earlier, "unknown: it requires grad on some paths through here and not on others"
        elif flag and earlier.is_leaf:
            return earlier, f"from {_leaf_name(earlier)}, which requires grad"
        elif flag is None and earlier.origin in (Origin.UNKNOWN, Origin.FLAG) and earlier.label:
            return earlier, _description(earlier)
        elif flag is False and earlier.origin is Origin.FLAG:
            return earlier, f"{_leaf_name(earlier)} is frozen here"
        elif flag is False and earlier.cut is not None:
            return earlier, cut_reason(earlier)
    return None


def reasons(node: Node, code: Code) -> tuple[Label, ...]:
    """What made the node, the earlier node that decides its flag, and the source of an unknown flag."""
    steps: list[tuple[Node, str]] = []
    if node.origin is Origin.JOIN and (node.requires_grad is None or node.is_leaf is None):
        if (moved := cuda_copy(node)) is not None:
            steps.append(
                (
                    moved,
                    f"on CUDA {operator_name(moved)} makes a non-leaf copy; on the CPU it returns the leaf "
                    "itself",
                )
            )
        else:
            steps.append((node, "unknown: it depends on the path that the program takes"))
        steps += [
            (option, _description(option))
            for option in alternatives(node, _FURTHEST)[:2]
            if option is not moved
        ]
    else:
        made = maker(node)
        steps.append((made, _description(made)))
        mode = made.at.mode
        if made.cut is Cut.MODE and mode.span is not None:
            return Label(made.at.span, steps[0][1]), Label(mode.span, "gradients are switched off here")
        if made.origin is Origin.OPERATION and made.cut is None:
            if origin := _origin(made):
                steps.append(origin)
            elif made.requires_grad is None and mode.records is None and mode.span is not None:
                return Label(made.at.span, steps[0][1]), Label(mode.span, "unknown: gradients may be off")
    labels = [Label(step.at.span, text) for step, text in steps]
    if node.requires_grad is None and (source := next((s.source for s, _ in steps if s.source), None)):
        if all(source != label.span for label in labels) and not is_argument(code, source):
            labels.append(Label(source, source_message(code, source)))
    return tuple(dict.fromkeys(labels))


def change_of(node: Node, since: int) -> Change | None:
    """What the statement that began at `since` did to the gradient state."""
    if node.at.time <= since:
        return None
    if node.is_leaf and node.requires_grad and node.cut is None:
        return Change.LEAF
    made_here = ancestry([node], lambda _, source, live: source.at.time > since)
    if node.requires_grad is False:
        cut = next(
            (n.cut for n in made_here if n.cut and any(source.requires_grad for source in n.inputs)), None
        )
        return None if cut is None else Change.NO_GRAD if cut is Cut.MODE else Change.GRAPH_CUT
    older = (source for n in made_here for source in n.inputs if source.at.time <= since)
    return Change.NON_LEAF if node.is_leaf is False and all(source.is_leaf for source in older) else None
