"""Collects the values at each place of the files being explained, and sums them up as plain data."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from gradsight.domain.events import Backward, EventLog, FlagWrite, Store
from gradsight.domain.graph import Node
from gradsight.domain.points import ProgramPoint, Site
from gradsight.domain.tensors import RETAINS, UNKNOWN_META, Meta, Tensor, owner_of
from gradsight.domain.values import Instance, Kind, Union, Unknown, Value
from gradsight.engine.inventory import module_facts, optimizer_facts
from gradsight.engine.live import derived, mode_name, reached_nodes, reached_tensors
from gradsight.engine.merging import combined_answer
from gradsight.engine.reasons import change_of, reasons
from gradsight.engine.reports import Sighting, Standing
from gradsight.results.explanations import (
    CallContext,
    Change,
    Explanation,
    GradPresence,
    ModuleFacts,
    OptimizerFacts,
    TensorFacts,
)
from gradsight.results.findings import Label
from gradsight.semantics.data import LOADED
from gradsight.semantics.host import Host, as_str
from gradsight.semantics.registry import MODULE, OPTIMIZER
from gradsight.semantics.tensors.state import grad_of, node_of
from gradsight.source.file import Located, SourceFile
from gradsight.trace.graph import Origin
from gradsight.trace.paths import ancestry
from gradsight.trace.tri import Tri, agreed, any_of, both, either

_MOST_STATES: Final = 12  # kept for one place, beyond the first of each distinct answer
_GRAD_STATES: Final = {True: GradPresence.SET, False: GradPresence.NONE, None: GradPresence.UNKNOWN}


class _State(NamedTuple):
    value: Tensor | Unknown
    node: Node | None
    at: ProgramPoint
    meta: Meta
    grad: Tri
    retains: Tri
    change: Change | None

    @property
    def flags(self) -> tuple[Tri, Tri]:
        if self.node is not None:
            return self.node.requires_grad, self.node.is_leaf
        return (
            (False, True) if type(self.value) is Unknown and self.value.kind is Kind.BATCH else (None, None)
        )

    @property
    def keeps_grad(self) -> Tri:
        return either(both(*self.flags), self.retains)


@dataclass(slots=True)
class _Place:
    states: list[_State] = field(default_factory=list)
    answers: set[object] = field(default_factory=set)
    other: ModuleFacts | OptimizerFacts | None = None


def _is_tensor(value: Tensor | Unknown) -> bool:
    if isinstance(value, Tensor) or value.tensor is not None:
        return True
    if value.attribute is not None and (value.node is None or value.node.requires_grad is None):
        return False
    if value.node is None:
        return value.kind is Kind.BATCH and value.reason == LOADED
    inputs = (owner_of(source) for source in value.node.inputs)
    return value.node.requires_grad is not None or any(
        not (tensor and tensor.is_parameter) for tensor in inputs
    )


def _context(state: _State) -> CallContext:
    at = state.at
    frames = [frame for frame in at.frame.chain() if frame.call is not None]
    # The outermost of the modules that call each other tells most about where this run comes from.
    outer = next((f for f in frames if f.parent is None or f.parent.method != "forward"), None)
    caller = outer.parent.name if outer and outer.parent else ""
    parts = [f"called from `{caller}`" if caller else "called from the top level"] if outer else []
    if at.mode.records is False:
        parts.append(f"under {mode_name(at.mode)}")
    if not parts:
        parts.append("in later passes" if any(loop.number for loop in at.passes()) else "at first")
    return CallContext(", ".join(parts), outer.call.span if outer and outer.call else None, *state.flags)


@derived
def _visible_outside(facts: EventLog) -> set[Node]:
    return set(ancestry(facts.escaped_nodes, lambda _, source, live: live is not False))


@derived
def _certainly_reached(facts: EventLog) -> set[object]:
    nodes = [node for backward in facts.of(Backward) for node, sure in backward.reach.items() if sure]
    return {*nodes, *(node.owner for node in nodes if node.is_leaf)}


def _reached(facts: EventLog, state: _State) -> Tri:
    node = state.node
    if node is None or node.requires_grad is False:
        return None if node is None else False
    if node in _certainly_reached(facts) or (node.is_leaf and state.value in _certainly_reached(facts)):
        return True
    perhaps = (
        node in reached_nodes(facts)
        or state.value in reached_tensors(facts)
        or node in _visible_outside(facts)
    )
    return None if perhaps or facts.partial or facts.stopped or node.origin is Origin.JOIN else False


def _is_final(states: list[_State]) -> bool:
    """Later code may show that an unknown value is a tensor, or whether a backward fills its `.grad`."""
    never_filled = all(s.flags[0] is False for s in states) or all(s.keeps_grad is False for s in states)
    return never_filled and all(_is_tensor(state.value) for state in states)


class Observations:
    needs_every_pass = False

    def __init__(self, focus: frozenset[str], sees_expressions: bool, only: tuple[int, int] | None) -> None:
        self.focus, self.sees_expressions = focus, sees_expressions
        self.only = only  # a cell and a line
        self.places: dict[tuple[Site, bool], _Place] = {}
        self.inventories: dict[object, ModuleFacts] = {}

    def watches(self, file: SourceFile, part: Located | None = None) -> bool:
        if self.only is not None and part is not None:
            if not part.lineno <= file.tree_line(*self.only) <= (part.end_lineno or part.lineno):
                return False
        return file.path in self.focus

    def see(self, cx: Host, site: Site, value: Value, is_target: bool) -> None:
        if self.only is not None and not self.watches(*site):
            return
        if type(value) is Tensor or (type(value) is Unknown and value.kind in (Kind.ANY, Kind.BATCH)):
            self._see_tensor(cx, site, value, is_target)
        elif type(value) is Union:
            for option in value.options:
                self.see(cx, site, option, is_target)
        elif (
            type(value) is Instance
            and self.sees_expressions
            and (value.is_a(MODULE) or value.is_a(OPTIMIZER))
        ):
            place = self.places.setdefault((site, is_target), _Place())
            if place.other is None and not (type(site.node) is ast.Name and site.node.id == "self"):
                place.other = self._inventory(cx, value)

    def _inventory(self, cx: Host, value: Instance) -> ModuleFacts | OptimizerFacts:
        if not value.is_a(MODULE):
            return optimizer_facts(cx, value)
        # A model is named in many places, and changes only when something is stored or a flag differs.
        flags = tuple([parameter.node.requires_grad for parameter in cx.log.parameters])
        key = value, len(cx.log.of(Store)), len(cx.log.of(FlagWrite)), flags, value.escaped
        if key not in self.inventories:
            self.inventories[key] = module_facts(value)
        return self.inventories[key]

    def _see_tensor(self, cx: Host, site: Site, value: Tensor | Unknown, is_target: bool) -> None:
        place = self.places.get((site, is_target)) or self.places.setdefault((site, is_target), _Place())
        tensor = value if isinstance(value, Tensor) else value.tensor
        if isinstance(tensor, Tensor):
            node: Node | None = node_of(cx, tensor)
            meta, grad, retains = tensor.meta, grad_of(cx, tensor).present, tensor.slots.get(RETAINS, False)
        else:
            node, meta, grad, retains = value.node, UNKNOWN_META, None, None
        answer = (
            (node.requires_grad, node.is_leaf, node.grad_fn) if node else getattr(value, "kind", None),
            grad,
            meta[:2],
        )
        if len(place.states) < _MOST_STATES or answer not in place.answers:
            is_new = answer not in place.answers
            place.answers.add(answer)
            change = place.states[-1].change if place.states else None
            if is_new and is_target and self.sees_expressions:
                change = change_of(node, cx.assignment_began) if node else None
            place.states.append(_State(value, node, cx.now(), meta, grad, retains, change))

    def are_final(self) -> bool:
        """Whether something was seen, and what the program does elsewhere cannot add to its hover."""
        seen = [place for place in self.places.values() if place.states or place.other]
        return bool(seen) and all(_is_final(place.states) for place in seen)

    def take(self, facts: EventLog, standing: Standing) -> Iterator[Sighting]:
        """Sums up what has been seen since the last call."""
        places, self.places, self.inventories = self.places, {}, {}
        for (site, is_target), place in places.items():
            if place.states:
                summary, shown = (
                    _summary(facts, site, place.states, standing),
                    any(_is_tensor(s.value) for s in place.states),
                )
                yield Sighting(Explanation(site.text, site.span, is_target, summary), standing, shown)
            elif place.other is not None:
                yield Sighting(Explanation(site.text, site.span, is_target, place.other), standing)


def _why(site: Site, states: list[_State]) -> tuple[Label, ...]:
    state = next((s for s in states if s.flags[0] is None), None) or next(
        (s for s in states if s.flags[0]), states[0]
    )
    if state.node is not None:
        return reasons(state.node)
    reason = getattr(state.value, "reason", "")
    if state.flags[0] is False:
        return (Label(site.span, f"leaf: it comes from {reason or 'loaded data'}, without `requires_grad`"),)
    return (Label(site.span, f"unknown: {reason or 'it comes from code that is not followed'}"),)


def _summary(facts: EventLog, site: Site, states: list[_State], standing: Standing) -> TensorFacts:
    if facts.partial and any(state.at.frame.name for state in states):
        return TensorFacts(None, None, why=(Label(site.span, "unknown: the analysis ran out of steps"),))
    assumes: tuple[str, ...] = ()
    if standing is Standing.NO_CALLER:
        assumes = ("no caller is known, so gradients are taken to be on and modules to be as constructed",)
    elif standing is Standing.OTHER_OPTIONS:
        assumes = ("this runs only with command-line options other than the defaults",)
    first_of_kind = {
        (state.flags, state.at.frame.call, state.at.mode.records): state for state in reversed(states)
    }
    return TensorFacts(
        combined_answer(state.flags[0] for state in states),
        combined_answer(state.flags[1] for state in states),
        agreed(state.node.grad_fn if state.node else None for state in states),
        _GRAD_STATES[agreed(state.grad for state in states)],
        agreed(state.keeps_grad for state in states),
        any_of(_reached(facts, state) for state in states),
        agreed(state.value.is_parameter if type(state.value) is Tensor else None for state in states),
        agreed(None if state.meta.dtype in ("floating", "integer") else state.meta.dtype for state in states),
        agreed(state.meta.shape for state in states),
        agreed(as_str(state.meta.device) for state in states),
        _why(site, states),
        tuple(dict.fromkeys(_context(state) for state in reversed(first_of_kind.values()))),
        assumes,
        agreed(state.change for state in states),
    )
