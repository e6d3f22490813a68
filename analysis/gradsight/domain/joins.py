"""Merges the values and states of two paths."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any, Final, Protocol, TypeGuard

from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT, Heap, Snapshot
from gradsight.domain.points import Mode, ProgramPoint, TimeRange
from gradsight.domain.tensors import GRAD, NO_GRAD_YET, RETAINS, Grad, Meta, Tensor
from gradsight.domain.values import (
    Bound,
    Choice,
    Const,
    Device,
    Items,
    Kind,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.trace.graph import Origin, is_floating
from gradsight.trace.tri import agreed

MOST_OPTIONS: Final = 8
MOST_MIRRORS: Final = 24
WIDEST_JOIN: Final = 16
_LONGEST_EXACT_TABLE: Final = 48
_REFERENCES: Final = (Value, Items)
_SCALARS: Final = (Const, Unknown)
_NOTHING_KNOWN: Final = Unknown(0, Kind.ANY)


class Machine(Protocol):
    heap: Heap

    def now(self) -> ProgramPoint: ...
    def charge(self, steps: int) -> None:
        """Counts work that grows with the state, not with the program's text, against the budget.

        Like any step, it may find that the run is cancelled or has to give up.
        """

    def lose_track(self, value: Value) -> None:
        """The value lives on inside an unknown one."""


def _same(left: Any, right: Any) -> Any:
    return left if left == right else None


def kind_of(value: Value) -> Kind | None:
    """The kind of a scalar or an unknown."""
    if type(value) is Unknown:
        return value.kind
    return _CONSTANT_KINDS.get(type(value.value)) if isinstance(value, Const) else None


_CONSTANT_KINDS: Final = {int: Kind.INT, float: Kind.FLOAT, bool: Kind.BOOL, str: Kind.STR}
_NUMBERS: Final = (Kind.INT, Kind.FLOAT)


def lower_bound(value: Value) -> int | None:
    if isinstance(value, Const):
        return value.value if type(value.value) is int else None
    return value.least if type(value) is Unknown else None


def join_meta(left: Meta, right: Meta) -> Meta:
    if left == right:
        return left
    dtype = _same(left.dtype, right.dtype)
    if dtype is None and (floating := _same(is_floating(left.dtype), is_floating(right.dtype))) is not None:
        dtype = "floating" if floating else None if "bool" in (left.dtype, right.dtype) else "integer"
    shape = None
    if left.shape is not None and right.shape is not None and len(left.shape) == len(right.shape):
        shape = tuple(map(_same, left.shape, right.shape))
    return Meta(dtype, shape, _same(left.contiguous, right.contiguous), _same(left.device, right.device))


def _join_stamps(left: TimeRange | None, right: TimeRange | None) -> TimeRange:
    if left is None or right is None:
        only = left or right
        assert only is not None
        return only._replace(earliest=0)
    newer = left if left.latest >= right.latest else right
    return newer._replace(earliest=min(left.earliest, right.earliest))


def _join_modes(left: Mode, right: Mode) -> Mode:
    off = left if left.records is not True else right
    return off._replace(
        enabled=_same(left.enabled, right.enabled),
        inference=_same(left.inference, right.inference),
        autocast=_same(left.autocast, right.autocast),
        assumed=left.assumed or right.assumed,
    )


def parameter_in(item: Value) -> Tensor | None:
    """The parameter that an item of `parameters()` or `named_parameters()` stands for."""
    value = present(item)
    if type(value) is Tuple and len(value.items.values) == 2 and kind_of(value.items.values[0]) is Kind.STR:
        value = value.items.values[1]
    return value if type(value) is Tensor and value.is_parameter else None


def add_mirror(option: Tensor, join: Tensor) -> None:
    if len(option.mirrors) >= MOST_MIRRORS:
        option.mirrors = option.mirrors[:8] + option.mirrors[-8:]  # those between were temporaries
    option.mirrors += (join,)


class Joiner:
    """One join. It remembers pairs, so that two names for one tensor still are afterwards."""

    def __init__(self, machine: Machine, condition: Value | None = None, arms: range = range(0)) -> None:
        self.machine = machine
        self.condition = condition  # true on the left
        self.arms = arms  # a leaf that was made at such a time exists on one side only
        self.joined: dict[tuple[Value, Value], Value] = {}
        self._grads: dict[tuple[int, int], tuple[Grad, Grad, Grad]] = {}  # by the identities of two

    def states(self, left: Snapshot) -> None:
        """Merges an earlier state into the present one."""
        heap = self.machine.heap
        self.machine.charge((len(heap.trail) - left.position) // 64)
        references = []
        for (cell, key), old in heap.changes(left).items():
            new = cell.slots.get(key, ABSENT)
            if isinstance(old, _REFERENCES) or isinstance(new, _REFERENCES):
                references.append((cell, key, old, new))
            else:
                heap.write(cell, key, self._state(key, old, new))
        # Last, because the join of two tensors starts from their own merged states.
        for cell, key, old, new in references:
            heap.write(cell, key, self.slots(old, new))

    def _state(self, key: object, left: Any, right: Any) -> Any:
        if key == GRAD:
            return self._grad(
                NO_GRAD_YET if left is ABSENT else left, NO_GRAD_YET if right is ABSENT else right
            )
        sample = right if left is ABSENT else left
        if isinstance(sample, TimeRange):
            return _join_stamps(*(None if side is ABSENT else side for side in (left, right)))
        if left is ABSENT or right is ABSENT or left is None or right is None:
            return None
        if isinstance(sample, Node):
            node = self.nodes(left, right)
            node.owner = left.owner
            return node
        if isinstance(sample, Meta):
            return join_meta(left, right)
        return _join_modes(left, right) if isinstance(sample, Mode) else _same(left, right)

    def _grad(self, left: Grad, right: Grad) -> Grad:
        """A model's parameters mostly share one state, and go on sharing it."""
        pair = id(left), id(right)
        if pair not in self._grads:
            self._grads[pair] = left, right, left.join(right)
        return self._grads[pair][2]

    def slots(self, left: Any, right: Any) -> Any:
        if isinstance(left, Items) or isinstance(right, Items):
            return self.items(*(Items.of(()) if side is ABSENT else side for side in (left, right)))
        if left is ABSENT or right is ABSENT:
            return PossiblyUnbound(right if left is ABSENT else left)
        if type(left) is PossiblyUnbound or type(right) is PossiblyUnbound:
            return PossiblyUnbound(self.values(present(left), present(right)))
        return self.values(left, right)

    def values(self, left: Value, right: Value) -> Value:
        if left is right or (isinstance(left, Const) and left == right):
            return right
        pair = left, right
        if pair not in self.joined:
            self.joined[pair] = self._merged(left, right) or self._either(left, right)
        return self.joined[pair]

    def _choice(self, left: Value, right: Value) -> Choice | None:
        return None if self.condition is None else Choice(self.condition, left, right, self.arms)

    def _merged(self, left: Value, right: Value) -> Value | None:
        """A single value that covers both, where there is one."""
        if left is right or (isinstance(left, Const) and left == right):
            return right
        if type(left) is Tensor and type(right) is Tensor:
            return self.tensors(left, right)
        if isinstance(left, _SCALARS):
            return self._scalars(left, right) if isinstance(right, _SCALARS) else None
        if type(left) is Tuple and type(right) is Tuple:
            if len(left.items.values) != len(right.items.values) and left.items.closed and right.items.closed:
                return None
            return Tuple(
                self.items(left.items, right.items), _same(left.fields, right.fields) or (), left.cls
            )
        if type(left) is Device and type(right) is Device:
            return Device(self.values(left.name, right.name))
        if type(left) is Bound and type(right) is Bound:
            return right if left.function is right.function and left.receiver is right.receiver else None
        return None

    def _scalars(self, left: Value, right: Value) -> Value | None:
        kinds = kind_of(left), kind_of(right)
        if None in kinds:
            return None
        unknowns = [side for side in (left, right) if type(side) is Unknown]
        if kinds[0] in _NUMBERS and kinds[1] in _NUMBERS:
            kind = _same(*kinds) or Kind.FLOAT
        elif len(unknowns) == 2:
            kind = _same(*kinds) or (Kind.ANY if Kind.ANY in kinds else None)
            kind = kind or (Kind.BATCH if Kind.BATCH in kinds else Kind.PLAIN)
        else:
            return None
        first, last = (unknowns[0], unknowns[-1]) if unknowns else (_NOTHING_KNOWN, _NOTHING_KNOWN)
        reason = first.reason or last.reason
        merged = Unknown(self.machine.heap.epoch, kind, reason)
        merged.source, merged.inside = first.source or last.source, first.inside or last.inside
        merged.from_caller = first.from_caller or last.from_caller
        bounds = lower_bound(left), lower_bound(right)
        if bounds[0] is not None and bounds[1] is not None:
            merged.least = min(bounds[0], bounds[1])
        nodes = [n for side in unknowns if (n := side.tensor.slots["node"] if side.tensor else side.node)]
        if len(nodes) == 2:
            merged.node = self.nodes(*nodes)
        elif nodes and kind in (Kind.ANY, Kind.BATCH):
            at, flag = self.machine.now(), None if kind is Kind.ANY or nodes[0].requires_grad else False
            live = (False if nodes[0].requires_grad is False else None,)
            leaf = None if flag is None else True
            merged.node = Node(merged.epoch, Origin.UNKNOWN, reason, at, flag, leaf, (nodes[0],), live)
            merged.node.source = merged.source
        elif nodes:
            merged.node = nodes[0]
        return merged

    def _either(self, left: Value, right: Value) -> Value:
        options = list(options_of(left))
        unguarded = self if self.condition is None else Joiner(self.machine)
        for option in options_of(right):
            for index, known in enumerate(options):
                if (merged := unguarded._merged(known, option)) is not None:
                    options[index] = merged
                    break
            else:
                options.append(option)
        if len(options) == 1:
            return options[0]
        if len(options) <= MOST_OPTIONS:
            return Union(tuple(options), self._choice(left, right))
        if all(kind_of(option) is Kind.STR for option in options):
            return Unknown(self.machine.heap.epoch, Kind.STR)
        for option in options:
            self.machine.lose_track(option)
        return Unknown(self.machine.heap.epoch, Kind.ANY, "it is one of too many values")

    def items(self, left: Items, right: Items) -> Items:
        if left is right:
            return left
        shared = 0
        for a, b in zip(left.values, right.values, strict=False):
            if a is not b:
                break
            shared += 1
        values = list(left.values[:shared])
        tails = left.values[shared:], right.values[shared:]
        fixed = min(left.fixed, right.fixed)
        # Parameters keep their identity, since an optimizer will ask for each.
        if any(map(parameter_in, tails[0] + tails[1])):
            sides = [{parameter_in(v) or present(v): v for v in tail} for tail in tails]
            for key, value in (sides[0] | sides[1]).items():
                everywhere = all(key in side and type(side[key]) is not PossiblyUnbound for side in sides)
                values.append(value if everywhere else PossiblyUnbound(value))
            fixed = min(fixed, shared)
        else:
            paired = min(map(len, tails))
            values += [self.slots(a, b) for a, b in zip(*tails, strict=False)]
            values += [PossiblyUnbound(v) for v in tails[0][paired:] + tails[1][paired:]]
        return Items(tuple(values), left.closed and right.closed, fixed)

    def nodes(self, left: Node, right: Node) -> Node:
        if left is right:
            return left
        node = Node(
            self.machine.heap.epoch,
            Origin.JOIN,
            "",
            self.machine.now(),
            _same(left.requires_grad, right.requires_grad),
            _same(left.is_leaf, right.is_leaf),
            (left, right),
            (left.requires_grad, right.requires_grad),
        )
        node.grad_fn = _same(left.grad_fn, right.grad_fn)
        node.scalar = _same(left.scalar, right.scalar)
        node.arms = self.arms
        return node

    def tensors(self, left: Tensor, right: Tensor) -> Tensor:
        shared = left.storage if left.storage is right.storage else None
        node = self.nodes(left.node, right.node)
        joined = Tensor(self.machine.heap.epoch, node, join_meta(left.meta, right.meta), shared)
        joined.options = (left, right)
        joined.choice = self._choice(left, right)
        joined.is_parameter = _same(left.is_parameter, right.is_parameter)
        joined.inference = _same(left.inference, right.inference)
        joined.escaped = left.escaped or right.escaped
        joined.name, joined.holder = left.name or right.name, left.holder or right.holder
        joined.optimizers = tuple(dict.fromkeys(left.optimizers + right.optimizers))
        if view := left.view or right.view:
            joined.view = view._replace(certain=False)
        if GRAD in left.slots or GRAD in right.slots:
            joined.slots[GRAD] = left.slots.get(GRAD, NO_GRAD_YET).join(right.slots.get(GRAD, NO_GRAD_YET))
        if RETAINS in left.slots or RETAINS in right.slots:
            joined.slots[RETAINS] = _same(left.slots.get(RETAINS, False), right.slots.get(RETAINS, False))
        joined.width = left.width + right.width
        if joined.width > WIDEST_JOIN:
            # Following writes to so many would cost more than it tells, so their gradients are given up.
            for option in joined.candidates():
                if option.node.requires_grad is not False and option.node.is_leaf is not False:
                    self.machine.heap.annotate(option, "escaped", True)
            joined.options, joined.width = (), 1
        for option in joined.options:
            add_mirror(option, joined)
        return joined


def _outline(value: Value) -> object:
    """Equal for constants of one type, and for tuples of such."""
    if type(value) is Const:
        return type(value.value)
    if type(value) is Tuple and value.items.exact and not value.fields:
        return tuple(map(_outline, value.items.values))
    return value


def _blurred(machine: Machine, value: Value) -> Value:
    if type(value) is Const and (kind := kind_of(value)) is not None:
        return Unknown(machine.heap.epoch, kind)
    if type(value) is Tuple and value.items.exact and not value.fields:
        return Tuple.of(*(_blurred(machine, item) for item in value.items.values))
    return value


def _one_of_many(machine: Machine, tensors: list[Tensor]) -> Tensor:
    """In one step, as a loop may index a model's parameters once for each. Their gradients are given up."""
    nodes = tuple([tensor.node for tensor in tensors])
    live = tuple([node.requires_grad for node in nodes])
    epoch, is_leaf = machine.heap.epoch, agreed(node.is_leaf for node in nodes)
    node = Node(epoch, Origin.JOIN, "", machine.now(), agreed(live), is_leaf, nodes, live)
    node.grad_fn = agreed(one.grad_fn for one in nodes)
    joined = Tensor(epoch, node, reduce(join_meta, dict.fromkeys(tensor.meta for tensor in tensors)))
    joined.is_parameter = agreed(tensor.is_parameter for tensor in tensors)
    joined.inference = agreed(tensor.inference for tensor in tensors)
    joined.name, joined.holder = tensors[0].name, tensors[0].holder
    joined.escaped = joined.is_parameter is not False or any(tensor.escaped for tensor in tensors)
    joined.optimizers = tuple(dict.fromkeys(one for tensor in tensors for one in tensor.optimizers))
    for tensor in tensors:
        if not tensor.escaped and tensor.node.requires_grad is not False:
            machine.heap.annotate(tensor, "escaped", True)
    return joined


def _is_plain_parameter(value: Value) -> TypeGuard[Tensor]:
    return type(value) is Tensor and value.is_parameter is True and not value.options


def _is_plain_data(value: Value) -> TypeGuard[Tensor]:
    """Such as the copies of a model's parameters in a moving average."""
    return (
        type(value) is Tensor and value.node.requires_grad is False and not (value.is_parameter or value.view)
    )


def join_all(machine: Machine, values: Iterable[Value]) -> Value | None:
    listed = list(map(present, values))
    if len(listed) > _LONGEST_EXACT_TABLE:
        listed = [_blurred(machine, value) for value in {_outline(v): v for v in listed}.values()]
        for is_alike in (_is_plain_parameter, _is_plain_data):
            if len(alike := [value for value in listed if is_alike(value)]) > _LONGEST_EXACT_TABLE:
                listed = [_one_of_many(machine, alike), *(value for value in listed if not is_alike(value))]
    joiner = Joiner(machine)
    result: Value | None = None
    for value in listed:
        result = value if result is None else joiner.values(result, value)
    return result
