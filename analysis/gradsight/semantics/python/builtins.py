"""Built-in functions on scalars and objects, string methods and `math`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Final

from gradsight.domain.events import Ending
from gradsight.domain.joins import kind_of
from gradsight.domain.values import (
    NONE,
    Const,
    Items,
    Kind,
    Range,
    Slice,
    Tuple,
    Unknown,
    Value,
)
from gradsight.semantics.escapes import plain_result
from gradsight.semantics.host import (
    Arguments,
    Host,
    PathEnded,
    as_int,
    as_str,
    boolean,
    counter,
    invoke_method,
    new_list,
    scalar,
    unknown,
)
from gradsight.semantics.nn.parameter_names import name_like, name_starts_with, pattern_of
from gradsight.semantics.python.folding import folded
from gradsight.semantics.python.iteration import counting
from gradsight.semantics.python.paths import text_of
from gradsight.semantics.registry import FUNCTIONS, function, package, required
from gradsight.semantics.tensors.members import as_number
from gradsight.semantics.tensors.state import tensor_of
from gradsight.trace.events import EndingKind

_MOST_DIGITS: Final = 400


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


function("operator.getitem")(lambda cx, args: cx.subscript(required(args, 0), required(args, 1)))


@function("bool")
def _bool(cx: Host, arguments: Arguments) -> Value:
    value = arguments.get(0) or NONE
    return value if kind_of(value) is Kind.BOOL else boolean(cx, cx.truth(value))


@function("str")
def _str(cx: Host, arguments: Arguments) -> Value:
    texts = [text_of(value) for value in arguments.positional]
    if len(texts) == 1 and kind_of(texts[0]) is Kind.STR:
        return texts[0]
    return folded(cx, str, arguments.with_positional(texts)) or scalar(cx, Kind.STR)


function("repr", "format", "input", "chr", "hex", "bin")(lambda cx, _: scalar(cx, Kind.STR))
function("id", "hash", "ord")(lambda cx, _: scalar(cx, Kind.INT))
function("bytes", "bytearray", "dir", "complex")(lambda cx, _: unknown(cx, kind=Kind.PLAIN))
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
    if (pattern := pattern_of(arguments.get(0))) is not None:
        if last == "startswith" and len(arguments.positional) == 2:
            return boolean(cx, name_starts_with(pattern, arguments.positional[1]))
        if last == "lower":
            return name_like(cx, pattern._replace(prefix=pattern.prefix.lower()))
    if last in _SPLITTING:
        return new_list(cx, Items((scalar(cx, Kind.STR),), False, 0))
    if last.startswith(("is", "startswith", "endswith")):
        return scalar(cx, Kind.BOOL)
    return scalar(cx, Kind.INT if last in ("find", "rfind", "index", "count") else Kind.STR)
