"""Describes a call as text that means the same in every run, where its arguments are plain data."""

from __future__ import annotations

from gradsight.domain.sizes import is_too_large
from gradsight.domain.values import TRUTH, Const, External, Kind, List, Tuple, Union, Unknown, Value
from gradsight.interp.context import Context
from gradsight.semantics.host import DEFAULT_DEVICE, DEFAULT_DTYPE, Arguments, mode_of


class _NotPlain(Exception):
    pass


def _described(value: Value) -> object:
    if isinstance(value, Const):
        return value.value
    if type(value) is External:
        return [value.name]
    if type(value) is Unknown and value.kind not in (Kind.ANY, Kind.BATCH) and value.node is None:
        return [value.kind.name, value.least, value.slots.get(TRUTH)]
    if type(value) is Union:
        return ["either", *map(_described, value.options)]
    if (type(value) is List or (type(value) is Tuple and not value.fields)) and value.items.exact:
        return [getattr(value, "kind", "tuple"), *map(_described, value.items.values)]
    raise _NotPlain


def describe_call(cx: Context, name: str, arguments: Arguments) -> str | None:
    """With all else that decides how it is followed."""
    if arguments.open or is_too_large(cx, arguments.values()):
        return None
    defaults = cx.world.slots[DEFAULT_DTYPE], cx.world.slots[DEFAULT_DEVICE], cx.cuda
    try:
        values = list(map(_described, (*arguments.values(), *defaults)))
    except _NotPlain:
        return None
    blocks = cx.catching, cx.handlers, cx.loop is None, cx.path_condition is None, cx.depth
    return repr(
        (name, list(arguments.keywords), values, mode_of(cx)[:3], blocks, cx.program.policy.is_program)
    )
