"""Lists the parameters of modules and optimizers, and those that each backward reaches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gradsight.domain.events import Backward, EventLog
from gradsight.domain.tensors import Tensor, owner_of
from gradsight.domain.values import Instance
from gradsight.engine.live import birthplace, by_site
from gradsight.results.explanations import BackwardReach, ModuleFacts, NamedParameter, OptimizerFacts
from gradsight.semantics.host import Host
from gradsight.semantics.nn.registration import modules, tensors
from gradsight.semantics.nn.unregistered import unregistered_members
from gradsight.semantics.optim.optimizers import held_by
from gradsight.trace.graph import Origin
from gradsight.trace.paths import ancestry
from gradsight.trace.tri import Tri, agreed


def _entries(parameters: Iterable[Tensor]) -> tuple[NamedParameter, ...]:
    return tuple(NamedParameter(tensor.full_name, birthplace(tensor).span) for tensor in parameters)


def _unregistered(module: Instance) -> Iterator[NamedParameter]:
    for member, prefix in modules(module).names.items():
        dotted = f"{prefix}." if prefix else ""
        for name, value in member.slots.items():
            if type(name) is str and type(value) is Tensor and value.is_parameter is False:
                built_with_it = any(frame.method == "__init__" for frame in value.created.at.frame.chain())
                if value.node.requires_grad and built_with_it:
                    yield NamedParameter(dotted + name, birthplace(value).span)
        for stray in unregistered_members(member):
            if stray.member.holder is None:
                for tensor in stray.parameters:
                    yield NamedParameter(
                        f"{dotted}{stray.attribute}[…].{tensor.name or ''}".rstrip("."),
                        birthplace(tensor).span,
                    )


def module_facts(module: Instance) -> ModuleFacts:
    listing = tensors(module)
    groups: dict[Tri, list[NamedParameter]] = {True: [], False: [], None: []}
    for tensor, name in listing.names.items():
        flag = tensor.node.requires_grad if tensor.is_parameter else None
        groups[flag].append(NamedParameter(name or tensor.full_name, birthplace(tensor).span))
    return ModuleFacts(
        module.cls.name,
        tuple(groups[True]),
        tuple(groups[False]),
        tuple(groups[None]),
        tuple(_unregistered(module)),
        listing.complete and listing.exact,
    )


def optimizer_facts(cx: Host, optimizer: Instance) -> OptimizerFacts:
    held, complete = held_by(cx, optimizer)
    return OptimizerFacts(
        optimizer.cls.name, _entries(t for t in held if t.is_parameter is not None), complete
    )


def _family(tensor: Tensor) -> set[object]:
    """The model and the optimizers that it belongs to."""
    return {*list(tensor.holders())[-1:], *tensor.optimizers}


def is_replaced(tensor: Tensor) -> bool:
    """As the weight of a layer is when it is tied to another's."""
    held = tensor.holder.slots.get(tensor.name, tensor) if tensor.holder else tensor
    return type(held) is Tensor and tensor not in held.candidates()


def parameter_reach(backward: Backward) -> dict[Tensor, Tri]:
    """For each trainable tensor of the models that the loss is computed from, whether it gets a gradient."""
    reach: dict[Tensor, Tri] = {}
    for node, certain in backward.reach.items():
        tensor = owner_of(node)
        if (
            node.is_leaf
            and node.requires_grad
            and tensor
            and not tensor.options
            and node.origin is not Origin.JOIN
        ):
            reach[tensor] = reach.get(tensor) or certain
    if backward.targets:
        wanted = {target.tensor for target in backward.targets}
        reach = {tensor: tensor in wanted and certain for tensor, certain in reach.items()}
    behind = (
        owner_of(node)
        for node in ancestry(backward.roots, lambda node, *_: node.origin is not Origin.GRADIENT)
    )
    # A model that only feeds a detached value, like a generator in the critic's step, is not this loss's.
    used = reach if reach else [tensor for tensor in behind if tensor]
    families = {member for tensor in used for member in _family(tensor)}
    for tensor in backward.trainable:
        if (
            tensor not in reach
            and (tensor.optimizers or not is_replaced(tensor))
            and not families.isdisjoint(_family(tensor))
        ):
            reach[tensor] = None if tensor.escaped else False
    return {tensor: certain for tensor, certain in reach.items() if tensor.is_parameter or tensor.optimizers}


def backward_reaches(facts: EventLog, focus: frozenset[str]) -> Iterator[BackwardReach]:
    for events in by_site(
        event for event in facts.of(Backward) if event.accumulates and event.at.site.file.path in focus
    ):
        reaches = [parameter_reach(event) for event in events]
        answers: dict[Tensor, list[Tri]] = {}
        for reach in reaches:
            for tensor, certain in reach.items():
                answers.setdefault(tensor, []).append(certain)
        groups: dict[Tri, list[Tensor]] = {True: [], False: [], None: []}
        for tensor, seen in sorted(answers.items(), key=lambda entry: entry[0].created.at.time):
            groups[agreed(seen)].append(tensor)
        hidden = any(node.origin is Origin.UNKNOWN for event in events for node in event.reach)
        summarised = any(tensor.summary for reach in reaches for tensor in reach)
        yield BackwardReach(
            events[0].at.site.span,
            _entries(groups[True]),
            _entries(groups[False]),
            _entries(groups[None]),
            not (hidden or summarised),
        )
