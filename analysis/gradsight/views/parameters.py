"""Lists the parameters of modules and optimizers, and those that each backward reaches."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from gradsight.results.explanations import BackwardReach, ModuleFacts, NamedParameter, OptimizerFacts
from gradsight.rules.evidence import by_span
from gradsight.rules.wording import allocation_site
from gradsight.trace.events import Backward
from gradsight.trace.graph import Object, Origin, Tensor
from gradsight.trace.observations import Member, ModuleContents, OptimizerObserved
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace
from gradsight.trace.tri import Tri, agreed


def _by_full_name(tensors: Iterable[Tensor]) -> tuple[NamedParameter, ...]:
    return tuple(NamedParameter(tensor.full_name, allocation_site(tensor)) for tensor in tensors)


def _by_member_name(members: Iterable[Member]) -> tuple[NamedParameter, ...]:
    return tuple(
        NamedParameter(name or tensor.full_name, allocation_site(tensor)) for name, tensor, _ in members
    )


def module_facts(module: Object, contents: ModuleContents) -> ModuleFacts:
    trainable, frozen, undecided = (
        _by_member_name(member for member in contents.parameters if member.requires_grad is flag)
        for flag in (True, False, None)
    )
    unregistered = _by_member_name(contents.unregistered)
    return ModuleFacts(module.cls.name, trainable, frozen, undecided, unregistered, contents.complete)


def optimizer_facts(seen: OptimizerObserved) -> OptimizerFacts:
    held = _by_full_name(tensor for tensor in seen.held if tensor.is_parameter is not None)
    return OptimizerFacts(seen.optimizer.cls.name, held, seen.complete)


def _owners(tensor: Tensor) -> set[Object]:
    """The outermost module and the optimizers that hold the tensor."""
    return {*list(tensor.holders())[-1:], *tensor.optimizers}


def parameter_reach(backward: Backward) -> dict[Tensor, Tri]:
    """For each trainable tensor of the models that the loss is computed from, whether it gets a gradient."""
    reach: dict[Tensor, Tri] = {}
    for node, certain in backward.reach.items():
        is_grad_leaf = node.is_leaf and node.requires_grad and node.origin is not Origin.JOIN
        if is_grad_leaf and node.owner and not node.owner.options:
            reach[node.owner] = reach.get(node.owner) or certain
    if backward.targets:
        wanted = {target.tensor for target in backward.targets}
        reach = {tensor: tensor in wanted and certain for tensor, certain in reach.items()}
    behind = ancestry(backward.roots, lambda node, *_: node.origin is not Origin.GRADIENT)
    # A model that only feeds a detached value, like a generator in the critic's step, is not this loss's.
    used = reach or [node.owner for node in behind if node.owner]
    owners = {owner for tensor in used for owner in _owners(tensor)}
    for tensor in backward.trainable:
        is_in_use = tensor.optimizers or not tensor.replaced
        if tensor not in reach and is_in_use and not owners.isdisjoint(_owners(tensor)):
            reach[tensor] = None if tensor.escaped else False
    return {tensor: certain for tensor, certain in reach.items() if tensor.is_parameter or tensor.optimizers}


def backward_reaches(trace: Trace, paths: Collection[str]) -> Iterator[BackwardReach]:
    """One for each `backward()` call in these files."""
    calls = (event for event in trace.of(Backward) if event.accumulates and event.at.span.path in paths)
    for events in by_span(calls):
        answers: dict[Tensor, list[Tri]] = {}
        for event in events:
            for tensor, certain in parameter_reach(event).items():
                answers.setdefault(tensor, []).append(certain)
        groups: dict[Tri, list[Tensor]] = {True: [], False: [], None: []}
        for tensor in sorted(answers, key=lambda tensor: tensor.created.at.time):
            groups[agreed(answers[tensor])].append(tensor)
        has_unknowns = any(node.origin is Origin.UNKNOWN for event in events for node in event.reach)
        yield BackwardReach(
            events[0].at.span,
            reached=_by_full_name(groups[True]),
            missed=_by_full_name(groups[False]),
            undecided=_by_full_name(groups[None]),
            complete=not (has_unknowns or any(tensor.is_group for tensor in answers)),
        )
