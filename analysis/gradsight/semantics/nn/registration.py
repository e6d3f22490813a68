"""What a module has registered: its parameters, buffers and submodules."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Final, Generic, TypeVar

from gradsight.domain.events import IneffectiveFlagWrite, Store
from gradsight.domain.heap import ABSENT
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    REST,
    TRUE,
    Const,
    Dict,
    Instance,
    Kind,
    List,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    module_of,
    options_of,
    present,
)
from gradsight.semantics.host import Host
from gradsight.semantics.registry import MODULE
from gradsight.semantics.tensors.members import resembles_flag
from gradsight.semantics.tensors.state import GROUP, node_of
from gradsight.trace.graph import SYMBOLIC

MEMBERS: Final = ("members",)  # of a container module: a List or a Dict
IS_MODULE: Final = ("is a module",)  # in the slots of an unknown value
IS_MEMBER: Final = ("is a member",)  # of an unknown value that was built for a module, as its layers are
BORROWED: Final = ("borrowed",)  # of a symbolic module: the objects that it may wrap or be a part of
INCOMPLETE: Final = "incomplete"  # marks an object that may have attributes that are not known
SCATTERED: Final = "scattered"  # marks a child of a symbolic module that lies somewhere among its other parts
IN_USE: Final = ("in use",)  # of an adapter: whether the forward pass goes through it
STORED: Final = "stored at"
_NO_MEMBERS: Final = frozenset({Const, Tuple, List, Dict})

T = TypeVar("T", bound=Value)
_Member = tuple[str | None, Value]  # its name is None where an index or key is unknown


def buffer_key(name: str) -> tuple[str, str]:
    return "buffer", name


def is_module(value: object) -> bool:
    return type(value) is Instance and MODULE in value.cls.ancestors


@dataclass(slots=True)
class Listing(Generic[T]):
    names: dict[T, str | None] = field(default_factory=dict)  # None where an index or key is unknown
    complete: bool = True  # nothing is missing
    exact: bool = True  # nothing is only perhaps there
    exact_in_tensors: bool = True  # or only layers without weights are
    borrowed_from: list[Value] = field(default_factory=list)  # other objects, of which members are parts


def _members(module: Instance, listing: Listing[T]) -> list[_Member]:
    if module.cls.open or module.escaped or INCOMPLETE in module.marks:
        listing.complete = False
    found = [
        (key if type(key) is str else None, held)
        for key, held in module.slots.items()
        if type(held) not in _NO_MEMBERS and (type(key) is str or key == GROUP)
    ]
    members = module.slots.get(MEMBERS)
    if type(members) is List:
        items = members.items
        listing.exact &= items.exact
        listing.exact_in_tensors &= items.exact
        found += [
            (str(index) if index < items.fixed else None, held) for index, held in enumerate(items.values)
        ]
    elif type(members) is Dict:
        listing.exact &= REST not in members.slots
        listing.exact_in_tensors &= REST not in members.slots
        found += [(key if type(key) is str else None, held) for key, held in members.slots.items()]
    return found


def _is_weightless(value: Value) -> bool:
    if type(value) is not Instance or value.cls.open:
        return False
    return not any(
        type(held) in (Tensor, Instance, List, Dict, Union, PossiblyUnbound) for held in value.slots.values()
    )


def _registered(module: Instance, listing: Listing[T]) -> list[_Member]:
    """A member that exists on some paths only counts as there: on the others nothing can observe it."""
    found: list[_Member] = []
    for name, held in _members(module, listing):
        if type(held) is Tensor or is_module(held):
            found.append((name, held))
            continue
        options = options_of(present(held))
        for option in options:
            option = (type(option) is Unknown and module_of(option)) or option
            if type(option) is Tensor or is_module(option):
                is_certain = len(options) == 1 and type(held) is not PossiblyUnbound
                listing.exact &= is_certain
                listing.exact_in_tensors &= is_certain or _is_weightless(option)
                found.append((name, option))
            elif type(option) is Unknown and option.kind is Kind.ANY and option.inside is not module:
                listing.complete = False
                if option.inside is not None:
                    listing.borrowed_from.append(option.inside)
    return found


def _dotted(prefix: str | None, name: str | None) -> str | None:
    return None if prefix is None or name is None else f"{prefix}.{name}" if prefix else name


def children(module: Instance) -> Listing[Instance]:
    listing: Listing[Instance] = Listing()
    for name, member in _registered(module, listing):
        if type(member) is Instance:
            listing.names.setdefault(member, name)
    return listing


def _walk(root: Instance, listing: Listing[Instance]) -> Iterator[tuple[Instance, str | None, list[_Member]]]:
    """Each module once, with its name and its members."""
    pending: list[tuple[Instance, str | None]] = [(root, "")]
    while pending:
        module, name = pending.pop()
        if module not in listing.names:
            listing.names[module] = name
            members = _registered(module, listing)
            yield module, name, members
            pending += [(one, _dotted(name, key)) for key, one in reversed(members) if type(one) is Instance]


def modules(root: Instance) -> Listing[Instance]:
    listing: Listing[Instance] = Listing()
    deque(_walk(root, listing), 0)
    return listing


def tensors(
    root: Instance, parameters: bool = True, buffers: bool = False, recurse: bool = True
) -> Listing[Tensor]:
    owners: Listing[Instance] = Listing()
    found: dict[Tensor, str | None] = {}
    for module, prefix, members in islice(_walk(root, owners), None if recurse else 1):
        for name, member in members:
            if type(member) is not Tensor:
                continue
            if name is not None and buffer_key(name) in module.slots:
                wanted = buffers
            else:
                wanted = parameters and member.is_parameter is not False
                owners.exact_in_tensors &= member.is_parameter is not None
            if wanted and member not in found:
                found[member] = _dotted(prefix, name)
    exact = owners.exact_in_tensors
    return Listing(found, owners.complete, exact, exact, owners.borrowed_from)


def scattered_around(members: Collection[Value]) -> list[Tensor]:
    """The other parameters that may lie in these parts of a symbolic module, as its adapters do."""
    groups = (one for one in members if type(one) is Tensor and one.is_group)
    parts = (group for group in groups if group.holder and SYMBOLIC in group.holder.marks)
    wholes = dict.fromkeys(whole for part in parts for whole in part.holders() if GROUP in whole.slots)
    beside = (child for whole in wholes for child in children(whole).names if SCATTERED in child.marks)
    return [tensor for child in beside for tensor in tensors(child).names if tensor not in members]


def adopt(cx: Host, module: Instance, name: str, value: Value) -> None:
    """Notes the first module that registers a parameter or submodule."""
    for option in options_of(present(value)):
        if type(option) is Tensor and option.is_parameter is not False:
            for tensor in option.candidates():
                if tensor.holder is None and tensor.is_parameter:
                    cx.heap.annotate(tensor, "holder", module)
                    cx.heap.annotate(tensor, "name", name)
        elif (
            type(option) is Instance and is_module(option) and option.holder is None and option is not module
        ):
            cx.heap.annotate(option, "holder", module)
            cx.heap.annotate(option, "name", name)


def grad_leaves(value: Value | None) -> tuple[Tensor, ...]:
    if type(value) is Tensor:
        return (value,) if value.node.requires_grad and value.node.is_leaf else ()
    if type(value) is Instance and is_module(value):
        return tuple(tensor for tensor in tensors(value).names if tensor.node.requires_grad)
    return ()


def acts_as_module(value: Value) -> bool:
    """An object of a plain class that is called as a layer would be."""
    if type(value) is not Instance or value.cls.open or value.cls.ancestors - {"object"}:
        return False
    return not value.cls.slots.keys().isdisjoint(("__call__", "forward"))


def note_store(cx: Host, owner: Instance, name: str, value: Value) -> None:
    """Called before an attribute of any instance is assigned."""
    in_module = is_module(owner)
    if in_module and (name == "requires_grad" or resembles_flag(name)) and type(value) is not Instance:
        wanted, listing = cx.truth(value), tensors(owner)
        flags = {tensor.node.requires_grad for tensor in listing.names}
        needed = None if wanted is None or None in flags or not listing.complete else (not wanted) in flags
        cx.log.add(IneffectiveFlagWrite(cx.now(), owner, name, wanted, needed))
    if type(value) is List or type(value) is Dict or type(value) is Tuple or acts_as_module(value):
        owner.slots[STORED, name] = cx.site  # only read back, so it needs no journal
    if in_module and type(value) is Unknown:
        if value.is_new and value.node is None:
            value.slots[IS_MEMBER] = TRUE
        value.is_new = False  # its owner's `parameters()` may hand out its parameters
    if in_module:
        adopt(cx, owner, name, value)
    if type(value) is Tensor or (type(value) is Instance and is_module(value)):
        old = owner.slots.get(name)
        if old is value:
            return
        node = node_of(cx, value) if type(value) is Tensor else None
        is_listed = in_module and INCOMPLETE not in owner.marks  # it may have been deleted from `_parameters`
        over_parameter = is_listed and type(old) is Tensor and old.is_parameter is True
        if type(value) is Tensor and value.is_parameter and buffer_key(name) in owner.slots:
            cx.heap.write(owner, buffer_key(name), ABSENT)
        is_buffer = buffer_key(name) in owner.slots
        replaced = () if is_buffer else grad_leaves(old)
        brought = grad_leaves(value) if replaced or cx.loop or type(value) is Tensor else ()
        if not is_buffer or brought or (node is not None and node.is_leaf is False):
            cx.log.add(Store(cx.now(), owner, name, value, node, replaced, brought, over_parameter))
