"""The narrow door through which library models reach the interpreter, and the shape of a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, Protocol

from gradsight.domain.events import EventLog
from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.joins import Machine
from gradsight.domain.points import LoopPass, Mode, Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    FALSE,
    TRUE,
    Const,
    Instance,
    Items,
    Kind,
    List,
    Series,
    Unknown,
    Value,
)
from gradsight.resolve.installed import InstalledTypes
from gradsight.resolve.modules import FoundModule
from gradsight.semantics.run_options import RunOptions
from gradsight.trace.tri import Tri

# Slots of `Host.world`.
MODE: Final = "mode"
DEFAULT_DTYPE: Final = "default dtype"
DEFAULT_DEVICE: Final = "default device"
UNLISTED: Final = "unlisted"  # a Tensor: the gradients of an optimizer that has not been met yet
HIDDEN_BACKWARD: Final = "hidden backward"  # a Stamp: code that is not followed may have run one


class PathEnded(Exception):
    """This path raises or exits, so it gives no value."""


class Module(Value):
    """A module or package of the workspace."""

    __slots__ = ("found",)

    def __init__(self, found: FoundModule) -> None:
        self.found = found


class Arguments:
    __slots__ = ("keywords", "more_are_data", "more_keywords", "more_positional", "positional")

    def __init__(self, positional: Sequence[Value] = (), keywords: dict[str, Value] | None = None) -> None:
        self.positional = list(positional)
        self.keywords = keywords or {}
        self.more_positional: Items | None = None  # from `*` on a sequence of unknown length
        self.more_keywords = False  # from `**` on a mapping with unknown keys
        self.more_are_data = False  # that mapping is a batch, so none of them requires grad

    @property
    def open(self) -> bool:
        return self.more_keywords or self.more_positional is not None

    def get(self, index: int | None, name: str = "") -> Value | None:
        if index is not None and index < len(self.positional):
            return self.positional[index]
        return self.keywords.get(name)

    def with_positional(self, positional: Sequence[Value]) -> Arguments:
        changed = Arguments.__new__(Arguments)  # as most calls of a method make two copies
        changed.positional, changed.keywords = list(positional), self.keywords
        changed.more_positional = self.more_positional
        changed.more_keywords, changed.more_are_data = self.more_keywords, self.more_are_data
        return changed

    def after(self, count: int) -> Arguments:
        return self.with_positional(self.positional[count:])

    def without(self, *names: str) -> Arguments:
        changed = self.after(0)
        changed.keywords = {name: value for name, value in self.keywords.items() if name not in names}
        return changed

    def items(self) -> Items:
        """The positional arguments, as `*args` would receive them."""
        known = Items.of(self.positional)
        return known if self.more_positional is None else known.plus(self.more_positional)

    def values(self) -> list[Value]:
        more = () if self.more_positional is None else self.more_positional.values
        return [*self.positional, *more, *self.keywords.values()]


class Host(Machine, Protocol):
    world: Cell  # the process-wide state
    log: EventLog
    site: Site  # the call or operator being evaluated
    loop: LoopPass | None
    clock: int
    assignment_began: int  # the time at which the assignment being made started to compute its value
    dropped: object  # the expression of the statement being run, if its value is not used
    long_joins: dict[tuple[Value, ...], tuple[object, Value | None]]  # each after the state of its items
    installed: InstalledTypes
    cuda: Value  # what `torch.cuda.is_available()` gives
    options: RunOptions

    def call(self, function: Value, arguments: Arguments) -> Value: ...
    def load(self, owner: Value, name: str) -> Value: ...
    def has(self, owner: Value, name: str) -> Tri: ...
    def store(self, owner: Value, name: str, value: Value) -> None: ...
    def subscript(self, owner: Value, index: Value) -> Value: ...
    def operate(self, operator: str, left: Value, right: Value) -> Value:
        """A binary operator or comparison, by the stem of its special method: "add", "lt"."""

    def truth(self, value: Value) -> Tri: ...
    def series(self, value: Value) -> Series: ...
    def alternatives(self, paths: Sequence[Callable[[], Value]], condition: Value | None = None, /) -> Value:
        """Runs each path from the present state, and joins the states and results."""

    def add_import_path(self, folder: str) -> None: ...
    def follow(self, name: str, arguments: Arguments) -> Value | None:
        """Calls an installed class or function by running its source. None if that tells too little."""

    def with_definition(self, value: Value) -> Value:
        """An installed class in place of its name, if its source can be followed."""

    def load_name(self, name: str) -> Value: ...
    def own_module(self) -> Module:
        """The module whose code is running."""

    def definitions(self, module: Value) -> dict[str, Value]:
        """The public names of a module of the workspace. Any other value has none."""


def mode_of(cx: Host) -> Mode:
    mode: Mode = cx.world.slots[MODE]
    return mode


def unknown(cx: Host, reason: str = "", kind: Kind = Kind.ANY, node: Node | None = None) -> Unknown:
    return Unknown(cx.heap.epoch, kind, reason, node)


def scalar(cx: Host, kind: Kind) -> Unknown:
    return Unknown(cx.heap.epoch, kind)


def counter(cx: Host, least: int | None) -> Unknown:
    value = Unknown(cx.heap.epoch, Kind.INT)
    value.least = least
    return value


def boolean(cx: Host, answer: Tri) -> Value:
    return scalar(cx, Kind.BOOL) if answer is None else TRUE if answer else FALSE


def new_list(cx: Host, items: Items, kind: str = "list") -> List:
    return List(cx.heap.epoch, items, cx.clock, kind)


def add_marks(cx: Host, instance: Instance, *marks: str) -> None:
    if not instance.marks.issuperset(marks):
        cx.heap.annotate(instance, "marks", instance.marks.union(marks))


def mark_escaped(cx: Host, value: Instance | Tensor) -> None:
    """Code that is not followed has seen the object, and may use it at any later time."""
    cx.heap.annotate(value, "escaped", True)


def invoke(cx: Host, function: Value, *positional: Value) -> Value:
    return cx.call(function, Arguments(positional))


def invoke_method(cx: Host, owner: Value, name: str, *positional: Value) -> Value:
    return cx.call(cx.load(owner, name), Arguments(positional))


def flag(cx: Host, arguments: Arguments, index: int | None, name: str, default: Tri) -> Tri:
    """The truth of an optional argument; None counts as not given."""
    value = arguments.get(index, name)
    if value is None:
        hidden = arguments.more_keywords or (index is not None and arguments.more_positional is not None)
        return None if hidden else default
    return default if is_none(value) else cx.truth(value)


def is_none(value: Value | None) -> bool:
    return isinstance(value, Const) and value.value is None


def given(value: Value | None) -> Value | None:
    return None if is_none(value) else value


def as_int(value: Value | None) -> int | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, int) else None


def as_str(value: Value | None) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


def perhaps(cx: Host, happens: Tri, action: Callable[[], object]) -> None:
    """Does the action, or when that is undecided joins doing it with not doing it."""
    if happens:
        action()
    elif happens is None:

        def done() -> Value:
            action()
            return TRUE

        cx.alternatives([done, lambda: TRUE])
