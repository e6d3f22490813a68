"""Sums up the observations of each place, as hovers and `explain` show them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from gradsight.results.explanations import (
    NO_CALLER,
    CallContext,
    EntryExplanation,
    EntryKind,
    Explanation,
    GradPresence,
    ModuleFacts,
    OptimizerFacts,
    TensorFacts,
    combined_answer,
)
from gradsight.results.findings import Label
from gradsight.rules.evidence import reached_nodes, reached_tensors
from gradsight.rules.syntax import Code
from gradsight.rules.wording import mode_name
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, CallOverBudget, NotFollowed
from gradsight.trace.graph import Node, Origin, Tensor
from gradsight.trace.measurements import RunSummary
from gradsight.trace.observations import (
    ModuleContents,
    ModuleObserved,
    OptimizerObserved,
    Role,
    TensorObserved,
)
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace, derived
from gradsight.trace.tri import Tri, agreed, any_of, both, either
from gradsight.views.callers import callee_of
from gradsight.views.parameters import module_facts, optimizer_facts
from gradsight.views.reasons import change_of, reasons

_GRAD_PRESENCE: Final = {True: GradPresence.SET, False: GradPresence.NONE, None: GradPresence.UNKNOWN}
_ENTRY_ASSUMES: Final[dict[EntryKind, tuple[str, ...]]] = {
    EntryKind.PROGRAM: (),
    EntryKind.OTHER_OPTIONS: ("this runs only with command-line options other than the defaults",),
    EntryKind.NO_CALLER: (NO_CALLER,),
}


def _context(sample: TensorObserved) -> CallContext:
    at = sample.at
    frames = (frame for frame in at.frame.chain() if frame.call is not None)
    # The outermost of the modules that call each other tells most about where this run comes from.
    outer = next((f for f in frames if f.parent is None or f.parent.method != "forward"), None)
    caller = outer.parent.name if outer and outer.parent else ""
    parts = [f"called from `{caller}`" if caller else "called from the top level"] if outer else []
    if at.mode.records is False:
        parts.append(f"under {mode_name(at.mode)}")
    if not parts:
        parts.append("in later passes" if any(loop.number for loop in at.passes()) else "at first")
    call = outer.call if outer else None
    return CallContext(", ".join(parts), call, sample.node.requires_grad, sample.node.is_leaf)


def _contexts(samples: Sequence[TensorObserved]) -> tuple[CallContext, ...]:
    distinct: dict[object, TensorObserved] = {}
    for sample in samples:
        node, at = sample.node, sample.at
        distinct.setdefault((node.requires_grad, node.is_leaf, at.frame.call, at.mode.records), sample)
    return tuple(dict.fromkeys(map(_context, distinct.values())))


@derived
def behind_escaped(trace: Trace) -> set[Node]:
    """The nodes that a backward in code that is not followed could reach."""
    return set(ancestry(trace.escaped_nodes, lambda _, source, live: live is not False))


@derived
def _certainly_reached(trace: Trace) -> set[Node | Tensor | None]:
    nodes = [node for backward in trace.of(Backward) for node, sure in backward.reach.items() if sure]
    return {*nodes, *(node.owner for node in nodes if node.is_leaf)} - {None}


def _is_reached(trace: Trace, sample: TensorObserved) -> Tri:
    """Whether some backward reaches the value."""
    node, certain = sample.node, _certainly_reached(trace)
    if node.requires_grad is False:
        return False
    if node in certain or (node.is_leaf and sample.tensor in certain):
        return True
    may_be_alias = node.origin is Origin.JOIN or (node.origin is Origin.UNKNOWN and not node.inputs)
    perhaps = (
        node in reached_nodes(trace)
        or sample.tensor in reached_tensors(trace)
        or node in behind_escaped(trace)
    )
    return None if perhaps or may_be_alias or trace.partial or trace.stopped else False


def _node_to_explain(nodes: Sequence[Node]) -> Node:
    """An unknown state needs its reasons most, then a tracked one."""
    return min(nodes, key=lambda node: (node.requires_grad is not None, not node.requires_grad))


def _tensor_facts(
    trace: Trace, code: Code, samples: Sequence[TensorObserved], entry: EntryKind
) -> TensorFacts:
    for call in trace.of(CallOverBudget):
        if any(frame.definition == call.definition for one in samples for frame in one.at.frame.chain()):
            why = Label(call.at.span, f"unknown: this call of `{call.name}` takes too many steps to follow")
            return TensorFacts(None, None, why=(why,))
    is_cut_short = trace.partial and not trace.of(RunSummary)  # what a real run saw holds however it ends
    if is_cut_short and any(sample.at.frame.name for sample in samples):
        stop = next(iter(trace.of(NotFollowed)), samples[0])
        why = Label(stop.at.span, "unknown: the analysis ran out of steps")
        return TensorFacts(None, None, why=(why,))
    nodes = [sample.node for sample in samples]
    return TensorFacts(
        requires_grad=combined_answer(node.requires_grad for node in nodes),
        is_leaf=combined_answer(node.is_leaf for node in nodes),
        grad_fn=agreed(node.grad_fn for node in nodes),
        grad=_GRAD_PRESENCE[agreed(sample.has_grad for sample in samples)],
        keeps_grad=agreed(
            either(both(s.node.requires_grad, s.node.is_leaf), s.retains_grad) for s in samples
        ),
        reached=any_of(_is_reached(trace, sample) for sample in samples),
        is_parameter=agreed(sample.tensor.is_parameter if sample.tensor else None for sample in samples),
        dtype=agreed(sample.dtype for sample in samples),
        shape=agreed(sample.shape for sample in samples),
        device=agreed(sample.device for sample in samples),
        why=reasons(_node_to_explain(nodes), code),
        contexts=_contexts(samples),
        assumes=(*_ENTRY_ASSUMES[entry], *dict.fromkeys(one.text for node in nodes for one in node.assumes)),
        change=agreed(
            change_of(sample.node, sample.assignment_began)
            for sample in samples
            if sample.assignment_began is not None
        ),
    )


def _object_facts(trace: Trace) -> dict[tuple[Span, bool], ModuleFacts | OptimizerFacts]:
    """By span and whether it is assigned. The first observation of a place speaks for it."""
    found: dict[tuple[Span, bool], ModuleFacts | OptimizerFacts] = {}
    modules: dict[ModuleContents, ModuleFacts] = {}
    for seen in trace.of(ModuleObserved):
        if seen.contents is not None:
            if seen.contents not in modules:
                modules[seen.contents] = module_facts(seen.module, seen.contents)
            found.setdefault((seen.at.span, seen.role is Role.TARGET), modules[seen.contents])
    for optimizer in trace.of(OptimizerObserved):
        found.setdefault((optimizer.at.span, optimizer.role is Role.TARGET), optimizer_facts(optimizer))
    return found


def explanations(trace: Trace, code: Code, entry: EntryKind) -> Iterator[EntryExplanation]:
    """One for each place that was observed."""
    tensors: dict[tuple[Span, bool], list[TensorObserved]] = {}
    for sample in trace.of(TensorObserved):
        tensors.setdefault((sample.at.span, sample.role is Role.TARGET), []).append(sample)
    for (span, is_target), samples in tensors.items():
        state = _tensor_facts(trace, code, samples, entry)
        lacks_caller = entry is EntryKind.NO_CALLER and state.requires_grad is None
        yield EntryExplanation(
            Explanation(code.text(span), span, is_target, state),
            entry,
            any(sample.is_tensor for sample in samples),
            callee_of(samples[0].at) if lacks_caller else None,
        )
    for (span, is_target), facts in _object_facts(trace).items():
        if (span, is_target) not in tensors:
            yield EntryExplanation(Explanation(code.text(span), span, is_target, facts), entry)
