"""Built-in functions on scalars and objects, string methods and `math`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from gradsight.domain.events import Ending
from gradsight.domain.joins import Joiner, kind_of
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    REST,
    Const,
    Dict,
    Instance,
    Items,
    Kind,
    List,
    Range,
    Slice,
    Tuple,
    Union,
    Unknown,
    Value,
    options_of,
)
from gradsight.semantics.escapes import SETTINGS, havoc, plain_result
from gradsight.semantics.host import (
    Arguments,
    Host,
    PathEnded,
    add_marks,
    as_int,
    as_str,
    boolean,
    counter,
    invoke_method,
    new_list,
    scalar,
    unknown,
)
from gradsight.semantics.nn.modules import store_named
from gradsight.semantics.nn.registration import INCOMPLETE
from gradsight.semantics.python.iteration import counting
from gradsight.semantics.registry import FUNCTIONS, NotModelled, function, package, required
from gradsight.semantics.tensors.members import as_number
from gradsight.semantics.tensors.state import tensor_of
from gradsight.trace.events import EndingKind

LONGEST_TEXT: Final = 2000
MOST_BITS: Final = 128  # of an integer that is kept as a constant
_MOST_DIGITS: Final = 400
_NOT_CONSTANT: Final = object()


def to_python(value: Value) -> Any:
    if isinstance(value, Const):
        return value.value
    if (type(value) is Tuple or type(value) is List) and value.items.exact and len(value.items.values) <= 64:
        parts = [to_python(item) if type(item) is not List else _NOT_CONSTANT for item in value.items.values]
        if _NOT_CONSTANT not in parts:
            return tuple(parts) if type(value) is Tuple else parts
    return _NOT_CONSTANT


def from_python(cx: Host, result: object) -> Value | None:
    if type(result) is list or type(result) is tuple:
        parts = [from_python(cx, part) for part in result[:65]]
        if None in parts or len(parts) > 64:
            return None
        items = Items.of(part for part in parts if part is not None)
        return Tuple(items) if type(result) is tuple else new_list(cx, items)
    if isinstance(result, str | bytes):
        return Const(result) if len(result) <= LONGEST_TEXT else None
    if isinstance(result, int):
        return Const(result) if result.bit_length() <= MOST_BITS else None
    return Const(result) if result is None or type(result) is float else None


def folded(cx: Host, action: Callable[..., object], arguments: Arguments) -> Value | None:
    """The result of a pure function, where all its arguments are constants."""
    positional = [to_python(value) for value in arguments.positional]
    keywords = {name: to_python(value) for name, value in arguments.keywords.items()}
    if arguments.open or _NOT_CONSTANT in (*positional, *keywords.values()):
        return None
    try:
        return from_python(cx, action(*positional, **keywords))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None


def _register_number(name: str, action: Callable[..., object], kind: Kind) -> None:
    @function(name)
    def number(cx: Host, arguments: Arguments) -> Value:
        first = arguments.get(0)
        if first is not None and (type(first) is not Unknown or first.node or first.tensor):
            if tensor := tensor_of(cx, first):
                return as_number(cx, tensor, name, kind)
        return folded(cx, action, arguments) or plain_result(cx, name, arguments.values(), kind)


_register_number("int", int, Kind.INT)
_register_number("float", float, Kind.FLOAT)
for _name in "sqrt exp log log2 log10 sin cos tan tanh pow fabs".split():
    _register_number(f"math.{_name}", getattr(math, _name), Kind.FLOAT)
for _name in ("floor", "ceil"):
    _register_number(f"math.{_name}", getattr(math, _name), Kind.INT)


@package("math", "random")
def _other_number(cx: Host, name: str, arguments: Arguments) -> Value:
    last = name.rpartition(".")[2]
    kind = (
        Kind.BOOL
        if last.startswith("is")
        else Kind.INT
        if last in ("randint", "randrange", "gcd")
        else Kind.FLOAT
    )
    return unknown(cx, kind=Kind.PLAIN if last[0].isupper() else kind)


@function("abs")
def _abs(cx: Host, arguments: Arguments) -> Value:
    value = required(arguments, 0)
    if tensor := tensor_of(cx, value):
        return invoke_method(cx, tensor, "abs")
    return folded(cx, abs, arguments) or plain_result(cx, "abs", [value], kind_of(value) or Kind.PLAIN)


@function("round")
def _round(cx: Host, arguments: Arguments) -> Value:
    kind = Kind.INT if len(arguments.values()) == 1 else Kind.FLOAT
    # Rounding an integer computes a power of ten, however large.
    is_cheap = abs(as_int(arguments.get(1, "ndigits")) or 0) <= _MOST_DIGITS
    return (folded(cx, round, arguments) if is_cheap else None) or plain_result(
        cx, "round", arguments.values(), kind
    )


@function("divmod")
def _divmod(cx: Host, arguments: Arguments) -> Value:
    left, right = required(arguments, 0), required(arguments, 1)
    return Tuple.of(cx.operate("floordiv", left, right), cx.operate("mod", left, right))


FUNCTIONS["pow"] = lambda cx, arguments: cx.operate("pow", required(arguments, 0), required(arguments, 1))
for _name in "add sub mul truediv matmul".split():
    FUNCTIONS[f"operator.{_name}"] = lambda cx, args, op=_name: cx.operate(
        op, required(args, 0), required(args, 1)
    )  # type: ignore[misc]


@function("bool")
def _bool(cx: Host, arguments: Arguments) -> Value:
    value = arguments.get(0) or NONE
    return value if kind_of(value) is Kind.BOOL else boolean(cx, cx.truth(value))


FUNCTIONS["str"] = lambda cx, arguments: folded(cx, str, arguments) or scalar(cx, Kind.STR)
function("repr", "format", "input", "chr", "hex", "bin")(lambda cx, _: scalar(cx, Kind.STR))
function("id", "hash", "ord")(lambda cx, _: scalar(cx, Kind.INT))
function("open", "bytes", "bytearray", "dir", "complex")(lambda cx, _: unknown(cx, kind=Kind.PLAIN))
function("print", "object.__init__", "object.__init_subclass__")(lambda *_: NONE)


def exit_kind(cx: Host, status: Value | None) -> EndingKind:
    fails = status is not None and (kind_of(status) is Kind.STR or cx.truth(status))
    return EndingKind.ERROR_EXIT if fails else EndingKind.EXIT


@function("exit", "quit", "sys.exit", "os._exit")
def exit_program(cx: Host, arguments: Arguments) -> Value:
    cx.log.ending = Ending(cx.now(), exit_kind(cx, arguments.get(0, "status")), "SystemExit")
    raise PathEnded


@function("len")
def _len(cx: Host, arguments: Arguments) -> Value:
    value = required(arguments, 0)
    if type(value) is Range:
        length = counting(cx, value).length
        return counter(cx, 0) if length is None else Const(length)
    if type(value) is Unknown or isinstance(value, Const):
        return folded(cx, len, arguments) or counter(cx, 0)
    length_value = invoke_method(cx, value, "__len__")
    return length_value if kind_of(length_value) is Kind.INT else counter(cx, 0)


@function("slice")
def _slice(cx: Host, arguments: Arguments) -> Value:
    bounds = arguments.positional
    return Slice(*([NONE, *bounds, NONE] if len(bounds) == 1 else [*bounds, NONE, NONE, NONE])[:3])


@function("getattr")
def _getattr(cx: Host, arguments: Arguments) -> Value:
    owner, names, default = required(arguments, 0), required(arguments, 1), arguments.get(2)

    def load(name: str | None) -> Value:
        if name is None:
            part = unknown(cx, "it is an attribute whose name is not known")
            whole = owner.inside if type(owner) is Unknown else owner
            part.inside = whole if type(whole) in (Instance, Union, Tuple) else None
            return part
        there = True if default is None else cx.has(owner, name)
        if there is False and default is not None:
            return default
        value = cx.load(owner, name)
        return value if there or default is None else Joiner(cx).values(value, default)

    return cx.alternatives([partial(load, as_str(option)) for option in options_of(names)])


@function("hasattr")
def _hasattr(cx: Host, arguments: Arguments) -> Value:
    name = as_str(required(arguments, 1))
    return boolean(cx, None if name is None else cx.has(required(arguments, 0), name))


@function("setattr")
def _setattr(cx: Host, arguments: Arguments) -> Value:
    store_named(cx, required(arguments, 0), required(arguments, 1), required(arguments, 2))
    return NONE


@function("vars")
def attributes_of(cx: Host, arguments: Arguments) -> Value:
    owner = required(arguments, 0)
    if type(owner) is not Instance:
        raise NotModelled
    # Writes to the dict are not followed back, so from here on the object may have more.
    add_marks(cx, owner, INCOMPLETE)
    table = Dict(cx.heap.epoch)
    table.slots.update({name: value for name, value in owner.slots.items() if type(name) is str})
    if SETTINGS not in owner.marks:
        table.slots[REST] = unknown(cx, "it comes from an object's `__dict__`")
    return table


@function("eval", "exec", "globals", "locals")
def _dynamic(cx: Host, arguments: Arguments) -> Value:
    havoc(cx, [p for p in cx.log.parameters if type(p) is Tensor], "code that is not followed may reach it")
    return unknown(cx, "it comes from code or names that are built while the program runs")


_SPLITTING: Final = frozenset({"split", "rsplit", "splitlines", "partition", "rpartition"})
_UNBOUNDED: Final = frozenset({"center", "ljust", "rjust", "zfill", "expandtabs", "format_map"})


@package("str")
def _string_method(cx: Host, name: str, arguments: Arguments) -> Value:
    last = name.rpartition(".")[2]
    text = as_str(arguments.get(0))
    # A format's width could ask for any amount of memory.
    safe = last not in _UNBOUNDED and not (last == "format" and ":" in (text or ":"))
    if safe and not last.startswith("_") and hasattr(str, last):
        if (result := folded(cx, getattr(str, last), arguments)) is not None:
            return result
    if last in _SPLITTING:
        return new_list(cx, Items((scalar(cx, Kind.STR),), False, 0))
    if last.startswith(("is", "startswith", "endswith")):
        return scalar(cx, Kind.BOOL)
    return scalar(cx, Kind.INT if last in ("find", "rfind", "index", "count") else Kind.STR)


def _register_path_function(name: str) -> None:
    action = getattr(os.path, name)
    FUNCTIONS[f"os.path.{name}"] = lambda cx, arguments: folded(cx, action, arguments) or scalar(cx, Kind.STR)


for _name in ("join", "dirname", "basename", "normpath"):
    _register_path_function(_name)


@function("os.path.abspath", "os.path.realpath")
def _absolute(cx: Host, arguments: Arguments) -> Value:
    path = as_str(arguments.get(0))
    return Const(os.path.normpath(path)) if path and os.path.isabs(path) else scalar(cx, Kind.STR)


@function("sys.path.append", "sys.path.insert")
def _extend_import_path(cx: Host, arguments: Arguments) -> Value:
    if arguments.positional and (folder := as_str(arguments.positional[-1])):
        cx.add_import_path(folder)
    return NONE
