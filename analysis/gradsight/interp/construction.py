"""Calls of classes."""

from __future__ import annotations

from functools import partial
from typing import Final

from gradsight.domain.values import NONE, Class, External, Function, Instance, Value, Wrapper
from gradsight.interp.allowances import within_allowance
from gradsight.interp.attributes import class_member
from gradsight.interp.context import Context
from gradsight.interp.traits import certainly_has_weights
from gradsight.interp.unfollowed import is_entry, is_unrelated, opaque_call, over_budget
from gradsight.semantics.escapes import opaque_result
from gradsight.semantics.host import Arguments
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.nn.symbolic import symbolic_module
from gradsight.semantics.nn.unregistered import IN_FULL, note_built
from gradsight.semantics.python.mappings import DICT, new_mapping
from gradsight.semantics.python.records import NAMED_TUPLE, new_named_tuple
from gradsight.semantics.registry import MODULE

_SPECIAL_CONSTRUCTION: Final = frozenset(
    {"torch.Tensor", "torch.nn.Parameter", "type", "tuple", "str", "int"}
)


def construct(cx: Context, cls: Class, arguments: Arguments) -> Value:
    if NAMED_TUPLE in cls.ancestors:
        return new_named_tuple(cx, cls, arguments)
    if cls.site is not None and (cls.ancestors & _SPECIAL_CONSTRUCTION or class_member(cls.mro, "__new__")):
        return opaque_result(
            cx, f"`{cls.name}` is constructed in a way that is not followed", arguments.values()
        )
    initialiser, instantiate = class_member(cls.mro, "__init__"), partial(_instantiate, cx, cls, arguments)
    if DICT in cls.ancestors and not (cls.open or MODULE in cls.ancestors or type(initialiser) is Wrapper):
        table = new_mapping(cx, cls)  # not for a dataclass, whose initialiser is a `Wrapper`
        cx.call(initialiser or NONE, arguments.with_positional([table, *arguments.positional]))
        return table
    if type(initialiser) is not Function or initialiser.scope.file.is_model or is_entry(cx, cls):
        return instantiate()
    if MODULE in cls.ancestors:
        built = within_allowance(cx, cls.name, initialiser.site, True, instantiate)
        return built or _symbolic_module(cx, cls, arguments)
    if not is_unrelated(cx, initialiser, arguments):
        if built := within_allowance(cx, cls.name, initialiser.site, False, instantiate):
            return built
    return opaque_call(cx, initialiser, arguments, over_budget(cx, cls.name))


def _symbolic_module(cx: Context, cls: Class, arguments: Arguments) -> Instance:
    opaque_result(cx, f"it was handed to `{cls.name}`", arguments.values())
    trainable = cls.site is not None and certainly_has_weights(*cls.site)
    module = symbolic_module(cx, cls.name, trainable or None, loaded=False)
    module.slots[IN_FULL] = partial(_instantiate, cx, cls, arguments)
    return module


def _instantiate(cx: Context, cls: Class, arguments: Arguments) -> Instance:
    site, initialiser = cx.site, class_member(cls.mro, "__init__")
    instance = Instance(cx.heap.epoch, cls, cx.now())
    if initialiser is not None and not (cls.open and cls.site is not None and type(initialiser) is External):
        cx.call(initialiser, arguments.with_positional([instance, *arguments.positional]))
    elif cls.open:
        opaque_result(cx, f"the base class of `{cls.name}` is not followed", arguments.values())
    if is_module(instance):
        cx.site = site
        note_built(cx, instance)
    return instance
