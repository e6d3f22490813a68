"""Groups the parameters that no backward reaches into parts of a model, and says why each is left out."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable
from itertools import takewhile
from typing import Final, NamedTuple

from gradsight.rules.editing import variables
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import between, loss_history
from gradsight.rules.reporting import Cause
from gradsight.rules.stop_gradients import is_loss_function
from gradsight.rules.syntax import Code
from gradsight.rules.wording import allocation_site
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Operation
from gradsight.trace.graph import Node, Object, Tensor
from gradsight.trace.labels import CONTAINERS
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace, derived

_NEVER_USED: Final = "this result is never used"


class Part(NamedTuple):
    """The largest module all of whose parameters are left out, or else one such parameter."""

    owner: Object | Tensor
    parameters: list[Tensor]

    @property
    def name(self) -> str:
        first = self.parameters[0]
        owners: list[Object | Tensor] = [first, *first.holders()]
        names = (one.name for one in reversed(owners[owners.index(self.owner) :]) if one.name)
        return f"`{'.'.join(names) or first.full_name}`"

    @property
    def is_kept(self) -> bool:
        """Whether it is loaded, copied or put in eval mode, as a network that is meant to stay fixed is."""
        return any(holder.marks & {"loaded", "eval"} for holder in self.parameters[0].holders())

    @property
    def layers(self) -> list[Object]:
        """The modules that it consists of, itself first."""
        chains = (list(tensor.holders()) for tensor in self.parameters)
        owner = self.owner
        inner = (c[: c.index(owner) + 1] for c in chains) if isinstance(owner, Object) else ()
        return list(dict.fromkeys(layer for chain in inner for layer in reversed(chain)))

    @property
    def created(self) -> Span:
        return self.owner.at.span if isinstance(self.owner, Object) else allocation_site(self.owner)


class Explanation(NamedTuple):
    cause: Cause
    advice: str
    is_slip: bool  # the code shows that the part was meant to be used
    more: tuple[Cause, ...] = ()


def parts_of(unreached: Iterable[Tensor], others: Iterable[Tensor]) -> list[Part]:
    """`others` are the parameters that are not left out."""
    mixed = {holder for tensor in others for holder in tensor.holders()}
    groups: dict[Object | Tensor, list[Tensor]] = {}
    for tensor in unreached:
        owners: list[Object | Tensor] = [tensor, *takewhile(lambda one: one not in mixed, tensor.holders())]
        groups.setdefault(owners[-1], []).append(tensor)
    return [Part(*group) for group in groups.items()]


def explain(trace: Trace, code: Code, part: Part) -> Explanation:
    if loss := next(filter(None, map(_unused_losses(trace).get, part.parameters)), None):
        cause = loss.at.span, "this loss is computed from it, but no backward starts from that"
        return Explanation(cause, "add this term to the loss that is backpropagated", not part.is_kept)
    if isinstance(part.owner, Object) and (call := _overwritten_in_loop(code, part.owner)):
        cause = call.span, "the next pass overwrites this result, so only the last one is used"
        return Explanation(cause, "give each layer the result of the one before, or add the results up", True)
    for layer in part.layers:
        calls = [use.parent for use in uses_of(code, layer) if use.parent and use.parent.is_call(use.name)]
        ends = [_dead_end(call) for call in calls] if "called" in layer.marks else []
        if ends and ends[0] and all(ends):
            return ends[0]
    if isinstance(part.owner, Object) and part.owner.name and part.owner.holder:
        if not uses_of(code, part.owner) and (repeat := _repeated_twin(trace, code, part.owner)):
            cause = repeat.span, f"this uses `{repeat.name}` a second time, which is built in the same way"
            return Explanation(cause, f"call `{part.owner.name}` here, or remove it", True)
    is_run = isinstance(part.owner, Object) and "called" in part.owner.marks
    cause = part.created, "its result does not reach the loss" if is_run else "it is created here"
    return Explanation(cause, "remove it, or freeze it with `requires_grad_(False)`", False)


@derived
def _unused_losses(trace: Trace) -> dict[Tensor, Node]:
    """For each tensor, a loss that is computed from it ahead of a backward, which does not go through it."""
    used = set(loss_history(trace))
    found: dict[Tensor, Node] = {}
    for loss in (event.node for event in trace.of(Operation)):
        if (
            loss.requires_grad
            and is_loss_function(loss.label)
            and loss not in used
            and _is_in_time(trace, loss)
        ):
            history = list(ancestry([loss], lambda _, source, live: live is not False and source not in used))
            used.update(history)
            found |= {node.owner: loss for node in history if node.is_leaf and node.owner}
    return found


def _is_in_time(trace: Trace, loss: Node) -> bool:
    """Whether a backward follows in the same pass. A loss that comes afterwards is only a metric."""
    later = next(iter(between(trace.of(Backward), loss.at.time, sys.maxsize)), None)
    return later is not None and (later.at.loop is None or later.at.loop.started < loss.at.time)


def _overwritten_in_loop(code: Code, layer: Object) -> SyntaxNode | None:
    """The call in `for layer in self.layers: out = layer(x)`, where nothing in the loop reads `out`."""
    if (
        "called" not in layer.marks
        or layer.holder is None
        or CONTAINERS.isdisjoint(layer.holder.cls.ancestors)
    ):
        return None
    for use in uses_of(code, layer.holder):
        loop = use.inside(ast.For)
        if loop is None or any(loop.walk((ast.Break, ast.Return))):
            continue
        callees = variables.assigned(loop.part("target")) if loop.part("iter").contains(use) else []
        for statement in (one for one in loop.parts("body") if one.is_a(ast.Assign)):
            call, target = statement.part("value"), variables.target_of(statement)
            if not (call.is_a(ast.Call) and target and target.is_a(ast.Name)) or variables.reads(
                loop, target
            ):
                continue
            if call.part("func").contains(use) or any(map(call.part("func").same_as, callees)):
                return call
    return None


def uses_of(code: Code, layer: Object) -> list[SyntaxNode]:
    """Where the class that holds the layer reads it."""
    header = layer.holder.cls.span if layer.holder else None
    if header is None or layer.name is None:
        return []
    owner = code.definition(header)
    return [
        u
        for u in code.attributes(header, layer.name)
        if isinstance(u.node.ctx, ast.Load) and owner.contains(u)
    ]


def _dead_end(call: SyntaxNode) -> Explanation | None:
    """Follows the call's result through local variables, if nothing else uses it."""
    statement = last = call.statement
    if statement.is_a(ast.Expr) and statement.part("value") == call:
        return Explanation((call.span, "the result of this call is never used"), "use the result", True)
    if (name := _assigned_local(statement)) is None:
        return None
    carriers = {name}
    for later in statement.later:
        target = _assigned_local(later)
        if not carriers.isdisjoint(_read_names(later)):
            if target is None:
                return None
            carriers, last = carriers | {target}, later
        elif carriers == {target}:
            cause = later.span, f"this overwrites `{target}` without using it"
            return Explanation((last.span, _NEVER_USED), "use the result", True, (cause,))
        elif target is not None:
            carriers.discard(target)
    outside = (use for use in variables.read(statement.scope) if use.statement not in statement.later)
    for use in outside:
        if use.is_a(ast.Name) and use.name in carriers:
            if statement.loops or (statement.precedes(use) and use.statement != statement):
                return None
    return Explanation((last.span, _NEVER_USED), "use the result", True)


def _assigned_local(statement: SyntaxNode) -> str | None:
    target = variables.target_of(statement)
    return target.name if target and target.is_a(ast.Name) else None


def _read_names(statement: SyntaxNode) -> set[str]:
    names = statement.walk(ast.Name, into_functions=True)
    return {one.name for one in names if isinstance(one.node.ctx, ast.Load) or statement.is_a(ast.AugAssign)}


def _repeated_twin(trace: Trace, code: Code, layer: Object) -> SyntaxNode | None:
    """The second call in one method of a sibling that is constructed by the very same expression."""
    made = code.at(layer.at.span)
    siblings = (h for tensor in trace.parameters for h in tensor.holders() if h.holder is layer.holder)
    for twin in dict.fromkeys(siblings):
        if twin.at.span != layer.at.span and code.at(twin.at.span).same_as(made):
            calls = [use for use in uses_of(code, twin) if use.parent and use.parent.is_call(use.name)]
            if len(calls) == 2 and calls[1].statement in (calls[0].statement, *calls[0].later):
                return calls[1]
    return None
