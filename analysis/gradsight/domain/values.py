"""Abstract Python values. They are data: none of them knows the interpreter."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache
from typing import Any, Final, NamedTuple

from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.points import ProgramPoint, Site
from gradsight.source.file import SourceFile
from gradsight.trace.options import Option


class Value:
    __slots__ = ()


class Const(Value):
    """None, Ellipsis, a bool, a number, a string or bytes."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Const) and type(self.value) is type(other.value) and self.value == other.value
        )

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"Const({self.value!r})"


NONE: Final = Const(None)
TRUE: Final = Const(True)
FALSE: Final = Const(False)


class OptionDefault(Const):
    """The default of an option, or text made from defaults, so that facts can say that they rest on it."""

    __slots__ = ("is_verbatim", "options")

    def __init__(self, value: Any, options: tuple[Option, ...], is_verbatim: bool = True) -> None:
        self.value = value
        self.options = options
        self.is_verbatim = is_verbatim  # it is exactly the value of the first option


class Kind(Enum):
    """What is known about an unknown value."""

    ANY = "any"
    BATCH = "batch"  # loaded data: its tensors do not require grad
    PLAIN = "plain"  # neither is nor holds a tensor: an array, a path, a logger
    INT = "int"
    FLOAT = "float"  # or any other number
    BOOL = "bool"
    STR = "str"

    __hash__ = object.__hash__  # that of Enum is written in Python, and slow


SCALAR_KINDS: Final = frozenset({Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.STR})
TRUTH: Final = ("truth",)  # in an unknown's slots: the answer that this path has taken for granted


class Unknown(Cell, Value):
    """A symbol: the same one tested twice gives the same answer. Slots remember its attributes."""

    __slots__ = (
        "attribute",
        "from_caller",
        "inside",
        "is_new",
        "kind",
        "least",
        "module",
        "negates",
        "node",
        "reason",
        "source",
        "tensor",
    )

    def __init__(self, epoch: int, kind: Kind, reason: str = "", node: Node | None = None) -> None:
        self.epoch = epoch
        self.slots = {}
        self.kind = kind
        self.reason = reason
        self.source: Site | None = None  # the expression that first gave it, or the value that it stems from
        self.node = node  # the tensors that it was computed from
        self.least: int | None = None  # a lower bound, of a counter
        self.attribute: tuple[Unknown, str] | None = None  # where it was loaded from
        self.from_caller = False  # it is, or is part of, an argument of an entry point
        self.inside: Value | None = None  # the known object that it is some part of
        self.negates: Value | None = None
        self.tensor: Cell | None = None  # its identity as a Tensor, once it is used as one
        # Likewise as a module. For the result of `x.to(device)` this is `x`, since a module returns itself.
        self.module: Instance | Unknown | None = None
        self.is_new = False  # a call returned it, and only code that is followed has had it since

    def __repr__(self) -> str:
        return f"Unknown({self.kind.value}, {self.reason!r})"


class Choice(NamedTuple):
    """Which value a join has, once a later branch has tested the same condition."""

    condition: Value
    when_true: Value
    when_false: Value
    arms: range = range(0)  # the times at which the two arms of the branch ran


class Union(Value):
    """One of several values. At most one is a tensor, since tensors join into one."""

    __slots__ = ("choice", "options")

    def __init__(self, options: tuple[Value, ...], choice: Choice | None = None) -> None:
        self.options = options
        self.choice = choice


class PossiblyUnbound(Value):
    """In a slot or a sequence: present on some paths only. Never the value of an expression."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value: Value = value.value if type(value) is PossiblyUnbound else value


def module_of(value: Unknown) -> Instance | None:
    """The symbolic module that the value has become."""
    while type(value.module) is Unknown:
        value = value.module
    return value.module if type(value.module) is Instance else None


def present(value: Value) -> Value:
    return value.value if type(value) is PossiblyUnbound else value


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Union else (value,)


class Items(NamedTuple):
    """The contents of a sequence. When it is not closed, each value also stands for more like it."""

    values: tuple[Value, ...]
    closed: bool
    fixed: int  # how many leading values are certainly at their index

    @staticmethod
    def of(values: Iterable[Value], closed: bool = True) -> Items:
        listed = tuple(values)
        for index, value in enumerate(listed):
            if type(value) is PossiblyUnbound:
                return Items(listed, closed, index)
        return Items(listed, closed, len(listed))

    @property
    def exact(self) -> bool:
        return self.closed and self.fixed == len(self.values)

    def plus(self, other: Items) -> Items:
        fixed = self.fixed + other.fixed if self.exact else self.fixed
        return Items(self.values + other.values, self.closed and other.closed, fixed)

    def shuffled(self) -> Items:
        return self if len(self.values) < 2 else self._replace(fixed=0)


NO_ITEMS: Final = Items((), True, 0)


class Tuple(Value):
    """Tuples are walked as trees, so where shared parts would make one huge, those parts become unknown."""

    __slots__ = ("cls", "fields", "items", "size")

    def __init__(self, items: Items, fields: tuple[str, ...] = (), cls: Class | None = None) -> None:
        self.size: int = sum(map(_tuple_size, items.values), 1)
        if self.size > _LARGEST_TUPLE:
            items = items._replace(values=tuple(map(_without_tuples, items.values)))
            self.size = 1 + len(items.values)
        self.items = items
        self.fields = fields
        self.cls = cls

    @staticmethod
    def of(*values: Value) -> Tuple:
        return Tuple(Items(values, True, len(values)))


_LARGEST_TUPLE: Final = 2048


def _tuple_size(value: Value) -> int:
    if type(value) is Tuple:
        return value.size
    if type(value) is Union:
        return sum(map(_tuple_size, value.options))
    return _tuple_size(value.value) if type(value) is PossiblyUnbound else 1


def _without_tuples(value: Value) -> Value:
    if type(value) is PossiblyUnbound:
        return PossiblyUnbound(_without_tuples(value.value))
    if not any(type(option) is Tuple for option in options_of(value)):
        return value
    hidden = Unknown(0, Kind.ANY, "it is part of a tuple that is too large to follow")
    hidden.inside = value
    return hidden


ITEMS: Final = ("items",)


class List(Cell, Value):
    """A list, or with another `kind` a set or a deque."""

    __slots__ = ("created", "kind")

    def __init__(self, epoch: int, items: Items, created: int, kind: str = "list") -> None:
        self.epoch = epoch
        self.slots = {ITEMS: items}
        self.created = created
        self.kind = kind

    @property
    def items(self) -> Items:
        items: Items = self.slots[ITEMS]
        return items


REST: Final = Value()  # the key under which a dict keeps what was stored under unknown keys


class Dict(Cell, Value):
    """Slots are the entries. Keys are constants, tuples of keys, or values with identity."""

    __slots__ = ("factory", "instance")

    def __init__(self, epoch: int, factory: Value | None = None) -> None:
        self.epoch = epoch
        self.slots = {}
        self.factory = factory  # of a defaultdict
        self.instance: Instance | None = None  # of a subclass of `dict`: its class and its attributes


class Series(NamedTuple):
    """What iterating gives. Items are made on demand, so that each pass of a loop gets fresh ones."""

    at: Callable[[int], Value]  # may give a Maybe
    beyond: Callable[[int], Value]  # stands for every item from an index on
    distinct: int  # how many leading items differ in kind, so that each must be visited
    length: int | None  # counting those that may be absent
    fixed: int  # as in Items
    repeats: bool = True  # `beyond` gives a new item, not one of the distinct ones again


class Iterator(Cell, Value):
    """A one-shot iterator, such as a generator or `parameters()`."""

    __slots__ = ("at", "drive", "label", "series", "start")

    def __init__(self, epoch: int, start: Callable[[], Series], at: ProgramPoint, label: str = "") -> None:
        self.epoch = epoch
        self.slots = {}
        self.start = start
        self.series: Series | None = None
        self.drive: Callable[[Callable[[Value], None]], None] | None = None  # runs a generator's body
        self.at = at
        self.label = label


class Range(Value):
    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Value, stop: Value, step: Value) -> None:
        self.start = start
        self.stop = stop
        self.step = step


class Slice(Range):
    __slots__ = ()


class Device(Value):
    __slots__ = ("name",)

    def __init__(self, name: Value) -> None:
        self.name = name  # a string, a choice of strings, or an unknown


class External(Value):
    """Something outside the workspace, by its dotted name. There is one for each name."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"External({self.name})"


@cache
def external(name: str) -> External:
    return External(name)


class Deferred(NamedTuple):
    """Statements of a module that run together, when one of the names that they define is first used."""

    statements: list[ast.stmt]
    names: tuple[str, ...]


class Scope(Cell):
    __slots__ = (
        "born",
        "captured",
        "file",
        "imports",
        "is_class",
        "outer_names",
        "parent",
        "stars",
        "waiting",
    )

    def __init__(self, epoch: int, file: SourceFile, parent: Scope | None, is_class: bool = False) -> None:
        self.epoch = self.born = epoch  # `epoch` changes when its function returns
        self.slots = {}
        self.file = file
        self.parent = parent
        self.is_class = is_class
        self.captured = False
        self.outer_names: dict[str, Scope] | None = None  # declared `global` or `nonlocal`
        self.imports: dict[str, Callable[[], Value | None]] | None = None  # resolved when first used
        self.stars: tuple[Value, ...] = ()  # modules imported with `*`
        self.waiting: dict[str, Deferred] | None = None

    def binds(self, name: str) -> bool:
        return name in self.slots or name in (self.imports or ()) or name in (self.waiting or ())


Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Function(Cell, Value):
    __slots__ = ("defaults", "name", "node", "owner", "scope")

    def __init__(self, epoch: int, node: Definition, scope: Scope, name: str, defaults: dict[str, Value]):
        self.epoch = epoch
        self.slots = {}
        self.node = node
        self.scope = scope
        self.name = name
        self.defaults = defaults
        self.owner: Class | None = None

    @property
    def site(self) -> Site:
        return Site(self.scope.file, self.node)


class Wrapper(Value):
    """A callable that a modelled library made around others, such as a `partial`."""

    __slots__ = ("attributes", "binds", "run", "wrapped")

    def __init__(self, run: Callable[..., Value], wrapped: tuple[Value, ...], binds: bool = True) -> None:
        self.run = run  # takes the host and the arguments
        self.wrapped = wrapped
        self.binds = binds  # as a class attribute it receives `self`
        self.attributes: dict[str, Value] = {}


class Bound(Value):
    __slots__ = ("function", "receiver")

    def __init__(self, function: Value, receiver: Value) -> None:
        self.function = function
        self.receiver = receiver


class Descriptor(Value):
    __slots__ = ("function", "kind", "setter")

    def __init__(self, kind: str, function: Value, setter: Value | None = None) -> None:
        self.kind = kind  # "property", "cached_property", "staticmethod", "classmethod" or "waiting"
        self.function = function  # of a waiting one, it gives the member itself
        self.setter = setter


class Class(Cell, Value):
    """A class of the workspace, or a stand-in whose only ancestors are external."""

    __slots__ = ("ancestors", "fields", "methods", "mro", "name", "open", "site")

    def __init__(self, epoch: int, name: str, bases: tuple[Class | External, ...], is_open: bool) -> None:
        self.epoch = epoch
        self.slots = {}
        self.name = name
        self.mro: tuple[Class | External, ...] = (self, *bases)
        self.ancestors = frozenset(base.name for base in bases if isinstance(base, External))
        self.open = is_open  # some ancestor is not modelled, so any attribute may exist
        self.site: Site | None = None
        self.fields: tuple[str, ...] = ()  # annotated in the body
        self.methods: tuple[Function, ...] = ()  # as written, before decorators


class Instance(Cell, Value):
    """String slots are its attributes; the others hold the state of a modelled library class."""

    __slots__ = ("at", "cls", "escaped", "holder", "marks", "name", "outlives", "source")

    def __init__(self, epoch: int, cls: Class, at: ProgramPoint) -> None:
        self.epoch = epoch
        self.slots = {}
        self.cls = cls
        self.at = at
        self.source: Site | None = None  # of a symbolic object: where it entered the program
        # Annotations: see `Heap.annotate`.
        self.name: str | None = None
        self.holder: Instance | None = None  # the module that first registered it
        self.escaped = False  # code that is not followed has seen it
        self.outlives = False  # code that runs after the analysed entry point can see it
        self.marks: frozenset[str] = frozenset()  # see `add_marks`; such as "called", "eval" or "loaded"

    def is_a(self, name: str) -> bool:
        return name in self.cls.ancestors

    def __repr__(self) -> str:
        return f"<{self.cls.name} instance>"


class Super(Value):
    __slots__ = ("after", "receiver")

    def __init__(self, after: Class, receiver: Value) -> None:
        self.after = after
        self.receiver = receiver
