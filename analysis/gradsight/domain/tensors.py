"""Tensors: objects with identity, a current graph node and a `.grad`."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import Final, NamedTuple

from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.points import ProgramPoint
from gradsight.domain.values import Choice, Instance, Value
from gradsight.trace.gradients import GradState
from gradsight.trace.tri import Tri

NODE: Final = "node"
META: Final = "meta"
GRAD: Final = "grad"
GRAD_VALUE: Final = "grad value"  # the tensor that `.grad` gives, with the time from which it does
RETAINS: Final = "retains"
HOOKS: Final = "hooks"
WRITTEN: Final = "written"  # of a storage: a Stamp of the last in-place write
REBASED: Final = "rebased"  # of a base: a Stamp of the last change of node that its views share

_MAY_BE_ONE: Final = frozenset({None, 1})


class Meta(NamedTuple):
    dtype: str | None  # "floating" or "integer" when only the kind is known
    shape: tuple[int | None, ...] | None
    contiguous: Tri
    device: Value | None

    @property
    def scalar(self) -> Tri:
        """Whether it has exactly one element."""
        if self.shape is None:
            return None
        if not _MAY_BE_ONE.issuperset(self.shape):
            return False
        return None if None in self.shape else True


UNKNOWN_META: Final = Meta(None, None, None, None)


Grad = GradState[ProgramPoint]
NO_GRAD_YET: Final = Grad()
UNKNOWN_GRAD: Final[Grad] = GradState.unknown()


class ViewKind(Enum):
    PLAIN = "plain"
    ONE_OF_MANY = "one of many"  # from `chunk`, `split` or `unbind`
    HOOKED = "hooked"  # made for a module's full backward hook
    UNTRACKED = "untracked"  # made while gradients were off


class View(NamedTuple):
    base: Tensor
    certain: bool
    kind: ViewKind
    at: ProgramPoint


class Storage(Cell):
    """Stands for the version counter that a tensor shares with its views and detached aliases."""

    __slots__ = ("data_of", "grad_of")

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.slots = {}
        self.grad_of: Tensor | None = None
        self.data_of: Tensor | None = None  # reached through `.data` or `.detach()`


class Tensor(Cell, Value):
    __slots__ = (
        "choice",
        "created",
        "escaped",
        "holder",
        "inference",
        "is_group",
        "is_parameter",
        "mirrors",
        "name",
        "optimizers",
        "options",
        "outlives",
        "parts",
        "storage",
        "view",
        "width",
    )

    def __init__(self, epoch: int, node: Node, meta: Meta, storage: Storage | None = None) -> None:
        self.epoch = epoch
        self.slots = {NODE: node, META: meta}
        node.owner = self
        node.scalar = meta.scalar
        self.created = node
        self.storage = storage or Storage(epoch)
        self.view: View | None = None
        self.is_parameter: Tri = False
        self.inference: Tri = node.at.mode.inference
        self.is_group = False  # it stands for all the parameters of a module that is not followed
        self.parts: tuple[Tensor, ...] = ()  # of such a group: those of the children, once they are used
        # A join is a tensor of its own: writes to it are exact, and weak for its options, and back.
        self.options: tuple[Tensor, ...] = ()
        self.width = 1  # how many tensors it may be
        self.mirrors: tuple[Tensor, ...] = ()
        self.choice: Choice | None = None
        # Annotations: see `Heap.annotate`.
        self.name: str | None = None
        self.holder: Instance | None = None  # the module that first registered it
        self.optimizers: tuple[Instance, ...] = ()
        self.escaped = False
        self.outlives = False

    @property
    def node(self) -> Node:
        node: Node = self.slots[NODE]
        return node

    @property
    def meta(self) -> Meta:
        meta: Meta = self.slots[META]
        return meta

    def candidates(self) -> list[Tensor]:
        """Itself, and every tensor that it may be."""
        found = {self: None}
        pending = list(self.options)
        while pending:
            tensor = pending.pop()
            if tensor not in found:
                found[tensor] = None
                pending += tensor.options
        return list(found)

    def all_parts(self) -> list[Tensor]:
        return [group for part in self.parts for group in (part, *part.all_parts())]

    def relatives(self) -> list[Tensor]:
        """The other tensors that may be this same object."""
        if not self.options and not self.mirrors:
            return []
        pending = self.candidates()
        found = dict.fromkeys(pending)
        while pending:
            for mirror in pending.pop().mirrors:
                if mirror not in found:
                    found[mirror] = None
                    pending.append(mirror)
        del found[self]
        return list(found)

    def holders(self) -> Iterator[Instance]:
        """The module that registered it, and those around that one."""
        holder, seen = self.holder, set()
        while holder is not None and holder not in seen:
            seen.add(holder)
            yield holder
            holder = holder.holder

    @property
    def full_name(self) -> str:
        """Such as `model.encoder.0.weight`."""
        parts = [self.name or "tensor", *(holder.name or holder.cls.name for holder in self.holders())]
        return ".".join(reversed(parts))

    def __repr__(self) -> str:
        return f"<Tensor {self.name} {self.node}>"


def owner_of(node: Node) -> Tensor | None:
    return node.owner if isinstance(node.owner, Tensor) else None
