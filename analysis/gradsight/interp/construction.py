"""Calls of classes."""

from __future__ import annotations

from functools import partial
from typing import Final

from gradsight.domain.values import (
    NONE,
    Class,
    External,
    Function,
    Instance,
    Value,
    Wrapper,
)
from gradsight.interp.attributes import class_member
from gradsight.interp.context import Context
from gradsight.interp.effort import certainly_has_weights
from gradsight.interp.unfollowed import (
    is_entry,
)
from gradsight.semantics.escapes import opaque_result
from gradsight.semantics.host import Arguments
from gradsight.semantics.nn.layers import summarised_module
from gradsight.semantics.nn.registration import is_module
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
    initialiser = class_member(cls.mro, "__init__")
    if DICT in cls.ancestors and not (cls.open or MODULE in cls.ancestors or type(initialiser) is Wrapper):
        table = new_mapping(cx, cls)  # not for a dataclass, whose initialiser is a `Wrapper`
        cx.call(initialiser or NONE, arguments.with_positional([table, *arguments.positional]))
        return table
    if MODULE in cls.ancestors and not is_entry(cx, cls) and cx.program.effort.skips_module(cls, initialiser):
        opaque_result(cx, f"it was handed to `{cls.name}`", arguments.values())
        trainable = cls.site is not None and certainly_has_weights(*cls.site)
        summary = summarised_module(cx, cls.name, trainable or None, loaded=False)
        summary.slots[IN_FULL] = partial(_instantiate, cx, cls, arguments)
        return summary
    if type(initialiser) is Function and MODULE not in cls.ancestors and not is_entry(cx, cls):
        if not initialiser.scope.file.is_model and cx.program.effort.skips_constructor(initialiser):
            return opaque_result(
                cx, f"`{cls.name}` is analysed by itself, and not again here", arguments.values()
            )
    return _instantiate(cx, cls, arguments)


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
