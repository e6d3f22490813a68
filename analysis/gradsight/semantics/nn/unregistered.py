"""Layers and parameters that a module keeps where torch does not look."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final

from gradsight.domain.events import ModuleBuilt, UnregisteredMember
from gradsight.domain.points import Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    Dict,
    Instance,
    List,
    Tuple,
    Value,
    options_of,
    present,
)
from gradsight.semantics.host import Host, PathEnded
from gradsight.semantics.nn.registration import acts_as_module, grad_leaves, is_module, modules, tensors
from gradsight.semantics.tensors.state import GROUP
from gradsight.trace.graph import Origin

IN_FULL: Final = ("in full",)  # of a symbolic module of the workspace: builds what it stands for
_KINDS: Final[dict[type, str]] = {Tuple: "tuple", Dict: "dict", Instance: "object"}


def _hidden(value: Value, depth: int = 0) -> Iterator[Tensor | Instance]:
    if type(value) is Tensor:
        yield from (tensor for tensor in value.candidates() if tensor.is_parameter and not tensor.is_group)
    elif type(value) is Instance:
        if is_module(value):
            yield value
        elif depth == 0:
            yield from (held for held in value.slots.values() if is_module(held))
    elif depth < 3 and (type(value) is List or type(value) is Tuple or type(value) is Dict):
        for held in value.slots.values() if isinstance(value, Dict) else value.items.values:
            for option in options_of(present(held)):
                yield from _hidden(option, depth + 1)


def _weights(member: Tensor | Instance) -> tuple[Tensor, ...]:
    """Those that were made trainable, and are not known to have been frozen since."""
    found = [member] if isinstance(member, Tensor) else tensors(member).names
    return tuple(
        tensor
        for tensor in found
        if tensor.node.is_leaf
        and (
            tensor.node.requires_grad
            or (tensor.node.origin is Origin.UNKNOWN and tensor.created.requires_grad)
        )
    )


def unregistered_members(module: Instance) -> list[UnregisteredMember]:
    """The modules and parameters that it keeps in plain containers."""
    unregistered = []
    for key, site in list(module.slots.items()):
        if type(site) is Site:
            container = present(module.slots.get(key[1], module))
            if type(container) in (List, Tuple, Dict) or acts_as_module(container):
                kind = container.kind if type(container) is List else _KINDS[type(container)]
                unregistered += [
                    UnregisteredMember(key[1], site, kind, m, _weights(m)) for m in _hidden(container)
                ]
    return unregistered


def _group_with_weights(module: Instance, depth: int = 0) -> Tensor | None:
    for part in list(modules(module).names)[:4] if depth < 3 else ():
        if IN_FULL in part.slots:
            with suppress(PathEnded):
                whole = part.slots[IN_FULL]()
                if grad_leaves(whole) or _group_with_weights(whole, depth + 1):
                    group: Tensor = part.slots[GROUP]
                    return group
    return None


def _with_weights(cx: Host, stray: UnregisteredMember) -> UnregisteredMember:
    """A symbolic module does not know whether it has weights, which matters now."""
    if stray.parameters or type(stray.member) is not Instance or stray.member.holder is not None:
        return stray
    before, site = cx.heap.snapshot(), cx.site
    found = _group_with_weights(stray.member)
    cx.heap.restore(before)
    cx.site = site
    return stray._replace(parameters=(found,)) if found else stray


def note_built(cx: Host, module: Instance) -> None:
    """Called when a module's constructor returns."""
    unregistered = [_with_weights(cx, stray) for stray in unregistered_members(module)]
    in_forward = any(frame.method == "forward" for frame in module.at.frame.chain())
    if unregistered or in_forward:
        cx.log.add(
            ModuleBuilt(module.at, module, grad_leaves(module) if in_forward else (), tuple(unregistered))
        )


def note_late_members(cx: Host, parameters: Iterable[Tensor]) -> None:
    """Looks again at the modules that an optimizer is given, since a method may have added layers."""
    for module in dict.fromkeys(holder for tensor in parameters for holder in tensor.holders()):
        if module.cls.site is not None and (unregistered := unregistered_members(module)):
            cx.log.add(ModuleBuilt(module.at, module, (), tuple(unregistered)))
