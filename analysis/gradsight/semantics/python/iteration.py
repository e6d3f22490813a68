"""`range`, `enumerate`, `zip`, `map`, the reductions and `itertools`."""

from __future__ import annotations

from collections.abc import Callable

from gradsight.domain.joins import Joiner, join_all, kind_of, lower_bound
from gradsight.domain.values import (
    NO_ITEMS,
    NONE,
    Const,
    Items,
    Iterator,
    Kind,
    PossiblyUnbound,
    Range,
    Series,
    Slice,
    Tuple,
    Value,
    present,
)
from gradsight.semantics.host import Arguments, Host, as_int, boolean, counter, given, invoke, scalar, unknown
from gradsight.semantics.python.lists import doubtful, sliced
from gradsight.semantics.registry import FUNCTIONS, NotModelled, function, required
from gradsight.semantics.sequences import (
    advance,
    bounded,
    collected,
    items_of,
    iterator_over,
    listed,
    mapped,
    new_iterator,
    some_item,
    stream,
    use_up,
)
from gradsight.trace.tri import Tri, all_of, any_of, both, either


@function("range")
def _range(cx: Host, arguments: Arguments) -> Value:
    bounds = arguments.positional
    if arguments.open or not 1 <= len(bounds) <= 3:
        return Range(scalar(cx, Kind.INT), scalar(cx, Kind.INT), scalar(cx, Kind.INT))
    if len(bounds) == 1:
        return Range(Const(0), bounds[0], Const(1))
    return Range(bounds[0], bounds[1], bounds[2] if len(bounds) == 3 else Const(1))


def counting(cx: Host, numbers: Range) -> Series:
    start, stop, step = as_int(numbers.start), as_int(numbers.stop), as_int(numbers.step)
    least = lower_bound(numbers.start)

    def beyond(index: int) -> Value:
        if least is None or (step is not None and step < 0) or (step is None and (stop or 0) < 0):
            return counter(cx, None)
        return counter(cx, least + index * (step or 1))

    def at(index: int) -> Value:
        return (
            Const(start + index * (step or 0)) if start is not None and (step or not index) else beyond(index)
        )

    length = None
    if start is not None and stop is not None and step:
        length = max(0, -((start - stop) // step))
    return Series(at, beyond, 0, length, 1 if length is None else length)


@function("itertools.count")
def _count(cx: Host, arguments: Arguments) -> Value:
    numbers = Range(arguments.get(0, "start") or Const(0), NONE, arguments.get(1, "step") or Const(1))
    return new_iterator(cx, lambda: counting(cx, numbers))


def _paired(cx: Host, parts: list[Series], combine: Callable[[list[Value]], Value]) -> Series:
    def pair(values: list[Value]) -> Value:
        cx.charge(1)  # a `zip` of `zip`s may ask one source any number of times
        combined = combine([present(value) for value in values])
        return (
            PossiblyUnbound(combined) if any(type(value) is PossiblyUnbound for value in values) else combined
        )

    lengths = [part.length for part in parts if part.length is not None]
    listed_parts = [part for part in parts if part.distinct]
    length = min(lengths) if lengths and all(p.length is not None or not p.distinct for p in parts) else None
    distinct = max((part.distinct for part in parts), default=0)
    # Sequences of objects end together, or one object would be visited twice.
    distinct = min([distinct, *lengths, *(part.distinct for part in listed_parts if not part.repeats)])
    fixed = min((part.fixed for part in listed_parts), default=min((part.fixed for part in parts), default=0))
    return Series(
        lambda index: pair([part.at(index) for part in parts]),
        lambda index: pair([part.beyond(index) for part in parts]),
        distinct,
        length,
        fixed,
        all(part.repeats for part in parts),
    )


@function("zip")
def _zip(cx: Host, arguments: Arguments) -> Value:
    if arguments.more_positional is not None:  # `zip(*rows)` turns rows into columns
        rows = arguments.items()
        parts = [cx.series(present(row)) for row in rows.values]
        columns = _paired(
            cx, parts, lambda values: Tuple(Items(tuple(values), False, min(rows.fixed, len(values))))
        )
        return new_iterator(cx, lambda: columns)
    sources = [cx.series(source) for source in arguments.positional]
    if not sources:
        return iterator_over(cx, NO_ITEMS)
    return new_iterator(cx, lambda: _paired(cx, sources, lambda values: Tuple.of(*values)))


@function("enumerate")
def _enumerate(cx: Host, arguments: Arguments) -> Value:
    source, first = required(arguments, 0, "iterable"), arguments.get(1, "start") or Const(0)
    items = cx.series(source)
    if type(source) is Iterator and source.label == "parameters":
        use_up(cx, source)
    numbers = counting(cx, Range(first, NONE, Const(1)))

    def numbered(item: Value, number: Value) -> Value:
        return (
            PossiblyUnbound(Tuple.of(number, item.value))
            if type(item) is PossiblyUnbound
            else Tuple.of(number, item)
        )

    def at(index: int) -> Value:
        return numbered(
            items.at(index),
            numbers.at(index) if index < items.fixed else numbers.beyond(min(index, items.fixed)),
        )

    return new_iterator(
        cx,
        lambda: items._replace(
            at=at, beyond=lambda i: numbered(items.beyond(i), numbers.beyond(min(i, items.fixed)))
        ),
    )


@function("map")
def _map(cx: Host, arguments: Arguments) -> Value:
    action, sources = required(arguments, 0), arguments.positional[1:]

    def start() -> Series:
        rows = _paired(cx, [cx.series(source) for source in sources], lambda values: Tuple.of(*values))
        return listed(cx, collected(mapped(rows, lambda row: invoke(cx, action, *items_of(cx, row).values))))

    return new_iterator(cx, start)


@function("filter")
def _filter(cx: Host, arguments: Arguments) -> Value:
    test, source = given(required(arguments, 0)), required(arguments, 1)

    def start() -> Series:
        items, kept = items_of(cx, source), []
        for item in items.values:
            passes = cx.truth(present(item) if test is None else invoke(cx, test, present(item)))
            if passes is not False:
                kept.append(item if passes else PossiblyUnbound(item))
        result = Items.of(kept, items.closed)
        return listed(cx, result if items.exact else result._replace(fixed=0))

    return new_iterator(cx, start)


def _chained(cx: Host, sources: Items) -> Value:
    def start() -> Series:
        joined = NO_ITEMS
        for source in sources.values:
            items = items_of(cx, present(source))
            joined = bounded(cx, joined.plus(doubtful(items) if type(source) is PossiblyUnbound else items))
        return listed(cx, joined._replace(closed=joined.closed and sources.closed))

    return new_iterator(cx, start)


FUNCTIONS["itertools.chain"] = lambda cx, arguments: _chained(cx, arguments.items())
FUNCTIONS["itertools.chain.from_iterable"] = lambda cx, args: _chained(cx, items_of(cx, required(args, 0)))


@function("itertools.cycle")
def _cycle(cx: Host, arguments: Arguments) -> Value:
    source = cx.series(required(arguments, 0))
    return new_iterator(cx, lambda: stream(lambda: present(source.beyond(0))))


@function("itertools.islice")
def _islice(cx: Host, arguments: Arguments) -> Value:
    source = cx.series(required(arguments, 0))
    if not source.distinct:
        return new_iterator(cx, lambda: stream(lambda: source.beyond(0)))
    return iterator_over(cx, doubtful(collected(source)))


@function("itertools.repeat")
def _repeat(cx: Host, arguments: Arguments) -> Value:
    value = required(arguments, 0, "object")
    return new_iterator(cx, lambda: stream(lambda: value, as_int(arguments.get(1, "times"))))


@function("itertools.product")
def _product(cx: Host, arguments: Arguments) -> Value:
    if arguments.open or arguments.keywords:
        raise NotModelled
    factors = [items_of(cx, source) for source in arguments.positional]
    return new_iterator(cx, lambda: stream(lambda: Tuple.of(*(some_item(cx, factor) for factor in factors))))


@function("reversed")
def _reversed(cx: Host, arguments: Arguments) -> Value:
    source = required(arguments, 0)
    if type(source) is Range and (length := counting(cx, source).length) is not None and length > 8:
        return new_iterator(cx, lambda: stream(lambda: counter(cx, None)))
    return iterator_over(cx, sliced(items_of(cx, source), Slice(NONE, NONE, Const(-1))))


@function("iter")
def _iter(cx: Host, arguments: Arguments) -> Value:
    source = required(arguments, 0)
    return source if type(source) is Iterator else new_iterator(cx, lambda: cx.series(source))


@function("next", "generator.__next__")
def _next(cx: Host, arguments: Arguments) -> Value:
    source, default = required(arguments, 0), arguments.get(1)
    if type(source) is Iterator:
        item, certain = advance(cx, source)
    else:
        item, certain = present(cx.series(source).beyond(0)), False
    return item if certain or default is None else Joiner(cx).values(item, default)


def _folded(cx: Host, items: Items, start: Value, combine: Callable[[Value, Value], Value]) -> Value:
    def added(total: Value, item: Value) -> Value:
        if type(item) is not PossiblyUnbound:
            return combine(total, item)
        return cx.alternatives([lambda: combine(total, present(item)), lambda: total])

    total = start
    for item in items.values:
        total = added(total, item)
    if not items.closed and isinstance(total, Const):
        return unknown(cx, kind=kind_of(total) or Kind.PLAIN)
    return total


@function("sum")
def _sum(cx: Host, arguments: Arguments) -> Value:
    items = items_of(cx, required(arguments, 0))
    return _folded(cx, items, arguments.get(1, "start") or Const(0), lambda a, b: cx.operate("add", a, b))


@function("math.prod")
def _prod(cx: Host, arguments: Arguments) -> Value:
    return _folded(cx, items_of(cx, required(arguments, 0)), Const(1), lambda a, b: cx.operate("mul", a, b))


@function("functools.reduce")
def _reduce(cx: Host, arguments: Arguments) -> Value:
    action, items, start = required(arguments, 0), items_of(cx, required(arguments, 1)), arguments.get(2)
    if start is None:
        if not items.values:
            raise NotModelled
        start, items = (
            present(items.values[0]),
            Items.of(items.values[1:] or items.values[: not items.closed], items.closed),
        )
    return _folded(cx, items, start, lambda a, b: invoke(cx, action, a, b))


def _truths(cx: Host, arguments: Arguments, weaken: Callable[[Tri, Tri], Tri]) -> list[Tri]:
    items = items_of(cx, required(arguments, 0))
    truths = [
        weaken(cx.truth(v.value), None) if type(v) is PossiblyUnbound else cx.truth(v) for v in items.values
    ]
    return truths if items.closed else [*truths, None]


FUNCTIONS["any"] = lambda cx, arguments: boolean(cx, any_of(_truths(cx, arguments, both)))
FUNCTIONS["all"] = lambda cx, arguments: boolean(cx, all_of(_truths(cx, arguments, either)))


def _register_extreme(name: str, pick: Callable[[list[float]], float]) -> None:
    @function(name)
    def extreme(cx: Host, arguments: Arguments) -> Value:
        items = items_of(cx, required(arguments, 0)) if len(arguments.positional) == 1 else arguments.items()
        numbers = [
            v.value for v in items.values if isinstance(v, Const) and kind_of(v) in (Kind.INT, Kind.FLOAT)
        ]
        if numbers and items.exact and len(numbers) == len(items.values) and not arguments.keywords:
            return Const(pick(numbers))
        joined = join_all(cx, [*items.values, *filter(None, [arguments.keywords.get("default")])])
        if joined is None or (isinstance(joined, Const) and not items.closed):
            return unknown(cx, kind=Kind.PLAIN)
        return joined


_register_extreme("min", min)
_register_extreme("max", max)
