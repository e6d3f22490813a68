"""Loading and storing attributes."""

from __future__ import annotations

import math
from functools import cache
from typing import Final

from gradsight.domain.events import FlagLookup, MissingGrad
from gradsight.domain.joins import Joiner, kind_of
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    REST,
    Bound,
    Class,
    Const,
    Descriptor,
    Device,
    Dict,
    External,
    Function,
    Instance,
    Iterator,
    Kind,
    List,
    PossiblyUnbound,
    Super,
    Tuple,
    Union,
    Unknown,
    Value,
    Wrapper,
    external,
    present,
)
from gradsight.interp.context import Context
from gradsight.interp.framework_models import modelled
from gradsight.interp.module_members import has_member
from gradsight.interp.paths import for_each_option
from gradsight.interp.scopes import module_attribute, scope_of
from gradsight.interp.truth import resolved
from gradsight.semantics.autograd.gradients import store_gradient
from gradsight.semantics.dispatch import member_of
from gradsight.semantics.escapes import SETTINGS, havoc, note_new_part, pure_result
from gradsight.semantics.host import Arguments, Module, as_str, invoke, is_none, scalar, unknown
from gradsight.semantics.names import canonical
from gradsight.semantics.nn.containers import keep_in_order
from gradsight.semantics.nn.declarations import as_declared
from gradsight.semantics.nn.layer_attributes import may_be_layer_attribute
from gradsight.semantics.nn.registration import INCOMPLETE, MEMBERS, note_store
from gradsight.semantics.operators.layers import is_layer
from gradsight.semantics.operators.predict import plain_result
from gradsight.semantics.python.mappings import (
    ENTRIES_ARE_ATTRIBUTES,
    attributes_of,
    entry,
    has_attribute,
    set_attributes,
)
from gradsight.semantics.python.reflection import names_of
from gradsight.semantics.python.typetests import class_of
from gradsight.semantics.registry import FUNCTIONS, GETTERS, MODULE
from gradsight.semantics.tensors.applying import apply_operator
from gradsight.semantics.tensors.members import resembles_flag, store_attribute
from gradsight.semantics.unknown_attributes import load_from_unknown, store_in_unknown
from gradsight.trace.tri import Tri, agreed

_CONSTANTS: Final = (
    {
        f"{package}.{name}": Const(getattr(math, name))
        for package in ("math", "numpy", "torch")
        for name in ("pi", "e", "inf")
    }
    | {"numpy.newaxis": NONE}
    | {
        f"peft.TaskType.{name}": Const(name)
        for name in "SEQ_CLS SEQ_2_SEQ_LM CAUSAL_LM TOKEN_CLS QUESTION_ANS FEATURE_EXTRACTION".split()
    }
)
_TENSOR_VIEWS: Final = frozenset({"T", "mT", "H", "mH", "real", "imag"})
_FULLY_MODELLED: Final = frozenset({MODULE, "torch.nn.Sequential", "torch.nn.ModuleList"})
_BUILT_IN: Final = {List: "list", Tuple: "tuple", Dict: "dict", Iterator: "generator", Descriptor: "property"}


def note_crash(cx: Context, value: Value) -> None:
    """A None from `.grad` is used as if it were a tensor."""
    if type(value) is MissingGrad and value.read.crash is None and value.read.grad.present is False:
        value.read.crash = cx.now()


def class_member(ancestors: tuple[Class | External, ...], name: str) -> Value | None:
    for ancestor in ancestors:
        found = ancestor.slots.get(name) if type(ancestor) is Class else member_of(ancestor.name, name)
        if found is not None:
            return present(found)
    return None


def _bind(cx: Context, member: Value, receiver: Value, cls: Class, name: str) -> Value:
    """A class attribute, as seen through an instance or through the class itself."""
    through_class = type(receiver) is Class
    if type(member) is Descriptor and member.kind == "waiting":
        member = invoke(cx, member.function)
    if type(member) is Descriptor:
        if member.kind == "staticmethod":
            return member.function
        if member.kind == "classmethod":
            return Bound(member.function, cls)
        if through_class:
            return member
        value = invoke(cx, member.function, receiver)
        if member.kind == "cached_property" and type(receiver) is Instance:
            cx.heap.write(receiver, name, value)
        return value
    if (
        type(member) is External
        and member.name.endswith(f".{name}")
        and member.name[: -len(name) - 1] in cls.ancestors
    ):
        return member if through_class and name != "apply" else Bound(member, receiver)
    if through_class:
        return member
    if type(member) is Function or (type(member) is Wrapper and member.binds):
        return Bound(member, receiver)
    if (
        type(member) is Unknown
        and member.kind is Kind.ANY
        and any(type(c) is Class and any(m.name.endswith(f".{name}") for m in c.methods) for c in cls.mro)
    ):
        return Bound(member, receiver)  # a method behind a decorator that is not followed
    return member


def _instance_attribute(cx: Context, instance: Instance, name: str) -> Value:
    own: Value | None = instance.slots.get(name)
    if own is not None:
        if type(own) is Descriptor and own.kind == "property":
            return invoke(cx, own.function)
        if type(own) is not PossiblyUnbound:
            return resolved(cx, own) if type(own) is Union or type(own) is Tensor else own
    cls = instance.cls
    member = class_member(cls.mro, name)
    if member is not None:
        inherited = _bind(cx, member, instance, cls, name)
        return inherited if own is None else Joiner(cx).values(present(own), inherited)
    if own is not None:
        return present(own)
    for ancestor in cls.mro[1:]:
        if (getter := GETTERS.get(f"{ancestor.name}.{name}")) is not None and type(ancestor) is External:
            return getter(cx, instance)
    if name == "__dict__":
        return attributes_of(cx, instance)
    if not name.startswith("__") and (fallback := class_member(cls.mro, "__getattr__")) is not None:
        return invoke(cx, fallback, instance, Const(name))
    return _missing(cx, instance, name)


def _mapping_attribute(cx: Context, table: Dict, instance: Instance, name: str) -> Value:
    """Of an object whose class derives from `dict`."""
    is_aliased, cls = ENTRIES_ARE_ATTRIBUTES in instance.slots, instance.cls
    if name == "__dict__":
        return table if is_aliased else attributes_of(cx, instance)
    if (own := (table if is_aliased else instance).slots.get(name)) is not None:
        return present(own)
    if (member := class_member(cls.mro, name)) is not None:
        return _bind(cx, member, table, cls, name)
    if not name.startswith("__") and (fallback := class_member(cls.mro, "__getattr__")) is not None:
        return invoke(cx, fallback, table, Const(name))
    return (
        entry(cx, table, Const(name))
        if is_aliased and REST in table.slots
        else _plain_attribute(cx, table, name)
    )


def _missing(cx: Context, instance: Instance, name: str) -> Value:
    key = "unknown", name
    if key not in instance.slots:
        settings = SETTINGS in instance.marks
        value = unknown(
            cx, f"`{instance.cls.name}.{name}` is not defined in sight", Kind.PLAIN if settings else Kind.ANY
        )
        value.epoch, value.inside = instance.epoch, None if settings else instance
        instance.slots[key] = as_declared(cx, instance, name, value)
    remembered: Value = instance.slots[key]
    return remembered


def _tensor_attribute(cx: Context, tensor: Tensor, name: str) -> Value:
    qualified = f"torch.Tensor.{name}"
    if (getter := GETTERS.get(qualified)) is not None:
        return getter(cx, tensor)
    if name in _TENSOR_VIEWS:
        return apply_operator(cx, qualified, Arguments([tensor]))
    if member_of("torch.Tensor", name) is not None or plain_result(qualified) is not None:
        return Bound(external(qualified), tensor)
    if (name,) in tensor.slots:
        return present(tensor.slots[name,])
    if name.endswith("_") and not name.endswith("__"):
        return Bound(external(qualified), tensor)
    return pure_result(cx, f"`.{name}` of a tensor is not modelled", [tensor])


def _super_attribute(cx: Context, proxy: Super, name: str) -> Value:
    receiver = proxy.receiver
    typed = receiver.instance if type(receiver) is Dict else receiver
    cls = typed.cls if type(typed) is Instance else typed if type(typed) is Class else proxy.after
    later = cls.mro[cls.mro.index(proxy.after) + 1 :] if proxy.after in cls.mro else proxy.after.mro[1:]
    # An ancestor that is not modelled may stand before the one that has the member.
    member = class_member(later, name)
    if name == "__init__" and cls.open and type(member) is not Function:
        if (modelled := member_of(later[0].name, name) if later else None) is not None:
            return Bound(modelled, receiver)
        return unknown(cx, f"the base class of `{cls.name}` is not followed")
    if member is not None and not (cls.open and name == "forward" and type(member) is External):
        return _bind(cx, member, receiver, cls, name)
    if name in ("__init__", "__init_subclass__", "__post_init__") and not cls.open:
        return external("object.__init__")
    return _missing(cx, receiver, f"super().{name}") if type(receiver) is Instance else unknown(cx)


@cache
def _external_attribute(owner: str, name: str) -> Value:
    if name == "__name__":
        return Const(owner.rpartition(".")[2])
    qualified = canonical(f"{owner}.{name}")
    return _CONSTANTS.get(qualified) or external(qualified)


def _plain_attribute(cx: Context, owner: Value, name: str) -> Value:
    if type(owner) is Tuple:
        if name in owner.fields and owner.items.exact:
            return owner.items.values[owner.fields.index(name)]
        if owner.cls is not None and (member := class_member(owner.cls.mro, name)) is not None:
            return _bind(cx, member, owner, owner.cls, name)
    if (kind := _BUILT_IN.get(type(owner))) is not None and f"{kind}.{name}" in FUNCTIONS:
        return Bound(external(f"{kind}.{name}"), owner)
    if kind_of(owner) is Kind.STR:
        return Bound(external(f"str.{name}"), owner)
    if type(owner) is Device:
        known = as_str(owner.name) if name == "type" else None
        return (
            Const(known.partition(":")[0])
            if known
            else scalar(cx, Kind.STR if name == "type" else Kind.PLAIN)
        )
    if type(owner) is Function:
        if name in owner.slots:
            return present(owner.slots[name])
        if name == "__name__":
            return Const(owner.name.rpartition(".")[2])
    if type(owner) is Wrapper and name in owner.attributes:
        return owner.attributes[name]
    if name == "backward" and isinstance(owner, Const):
        return external("object.__init__")
    note_crash(cx, owner)
    value = unknown(cx, f"`.{name}` is not modelled here", Kind.PLAIN if kind_of(owner) else Kind.ANY)
    value.inside = owner if type(owner) in (List, Dict, Iterator, Tuple) else None
    return value


def usable_options(value: Union, name: str = "") -> Value:
    """Without the options on which the use would raise: the program must rule those out somehow."""
    options = tuple(
        option
        for option in value.options
        if not is_none(option) and not (name and kind_of(option) in (Kind.INT, Kind.FLOAT) and name != "real")
    )
    if len(options) == len(value.options) or not options:
        return value
    return options[0] if len(options) == 1 else Union(options)


def load(cx: Context, owner: Value, name: str) -> Value:
    if name == "__class__":
        return class_of(cx, owner)
    if type(owner) is Instance:
        if cx.name_reads is not None:
            cx.name_reads.attributes.add(name)
        if "req" in name[:5] and (name == "requires_grad" or resembles_flag(name)) and name in owner.slots:
            cx.log.add(FlagLookup(cx.now(), name))
        return _instance_attribute(cx, owner, name)
    if type(owner) is Tensor:
        return _tensor_attribute(cx, owner, name)
    if type(owner) is Dict and owner.instance is not None:
        return _mapping_attribute(cx, owner, owner.instance, name)
    if name == "__dict__" and (type(owner) is Module or type(owner) is External):
        return names_of(cx, owner)
    if type(owner) is External:
        return modelled(cx, _external_attribute(owner.name, name)) if len(owner.name) < 200 else unknown(cx)
    if type(owner) is Unknown and owner.kind is not Kind.STR:
        return load_from_unknown(cx, owner, name)
    if type(owner) is Union:
        usable = usable_options(owner, name)
        if type(usable) is not Union:
            return load(cx, usable, name)
        return for_each_option(cx, usable, lambda option: load(cx, option, name))
    if type(owner) is Module:
        return module_attribute(cx, owner, name)
    if type(owner) is Class:
        if name in ("__name__", "__qualname__"):
            return Const(owner.name)
        member = class_member(owner.mro, name)
        return (
            _bind(cx, member, owner, owner, name)
            if member
            else unknown(cx, f"`{owner.name}.{name}` is not defined in sight")
        )
    if type(owner) is Super:
        return _super_attribute(cx, owner, name)
    return _plain_attribute(cx, owner, name)


def has(cx: Context, owner: Value, name: str) -> Tri:
    if name == "requires_grad":
        cx.log.add(FlagLookup(cx.now(), name))
    if type(owner) is Union:
        return agreed(has(cx, option, name) for option in owner.options)
    if type(owner) is Instance:
        if cx.name_reads is not None:
            cx.name_reads.attributes.add(name)
        own, cls = owner.slots.get(name), owner.cls
        if (own is not None and type(own) is not PossiblyUnbound) or class_member(cls.mro, name) is not None:
            return True
        # Library classes have more attributes than their models.
        bases = [base.name for base in cls.mro if type(base) is External and base.name not in _FULLY_MODELLED]
        if bases and is_layer(bases[0]) and all(base.startswith("torch.nn.") for base in bases):
            bases = bases if may_be_layer_attribute(name) else []
        library = bool(bases) and name not in ("weight", "bias")
        dynamic = (
            cls.open or owner.escaped or INCOMPLETE in owner.marks or class_member(cls.mro, "__getattr__")
        )
        return (
            None
            if own is not None or library or dynamic or (owner.is_a(MODULE) and name[:1] == "_")
            else False
        )
    if type(owner) is Tensor:
        return True if f"torch.Tensor.{name}" in GETTERS or member_of("torch.Tensor", name) else None
    if type(owner) is Dict and owner.instance is not None:
        return class_member(owner.instance.cls.mro, name) is not None or has_attribute(owner, name)
    if type(owner) is Module:
        return has_member(cx, owner, name)
    if isinstance(owner, Const):
        return hasattr(owner.value, name)
    if type(owner) is Class:
        return True if class_member(owner.mro, name) is not None else None
    if type(owner) is External:
        return True if canonical(f"{owner.name}.{name}") in FUNCTIONS else None
    return None


def _store_in_instance(cx: Context, instance: Instance, name: str, value: Value) -> None:
    if name not in instance.slots and instance.cls.site is not None:
        member = class_member(instance.cls.mro, name)
        if type(member) is Descriptor and member.setter is not None:
            invoke(cx, member.setter, instance, value)
            return
    note_store(cx, instance, name, value)
    if type(value) is Unknown:
        note_new_part(cx, instance, value)
    if MEMBERS in instance.slots:
        keep_in_order(cx, instance, name, value)
    cx.heap.write(instance, name, value)


def store(cx: Context, owner: Value, name: str, value: Value) -> None:
    if type(owner) is Instance and name == "__dict__":
        set_attributes(cx, owner, value)
    elif type(owner) is Instance:
        _store_in_instance(cx, owner, name, value)
    elif type(owner) is Dict and owner.instance is not None:
        invoke(cx, class_member(owner.instance.cls.mro, "__setattr__") or NONE, owner, Const(name), value)
    elif type(owner) is Tensor and name == "grad":
        store_gradient(cx, owner, value)
    elif type(owner) is Tensor:
        store_attribute(cx, owner, name, value)
    elif type(owner) is Unknown:
        store_in_unknown(cx, owner, name, value)
    elif type(owner) is Union:
        usable = usable_options(owner, name)
        if type(usable) is Union:
            for_each_option(cx, usable, lambda option: store(cx, option, name, value) or NONE)  # type: ignore[func-returns-value]
        else:
            store(cx, usable, name, value)
    elif type(owner) is Module and (scope := scope_of(cx, owner.found)) is not None:
        cx.heap.write(scope, name, value)
    elif (type(owner) is Class and owner.site is not None) or type(owner) is Function:
        cx.heap.write(owner, name, value)
    else:
        note_crash(cx, owner)
        havoc(cx, [value], "it was stored in an object that is not followed")
