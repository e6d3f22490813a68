"""The autograd graph, extended with dead edges so that every value remembers where it came from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from gradsight.domain.heap import Cell
from gradsight.domain.points import ProgramPoint, Site
from gradsight.trace.graph import Conversion, Cut, Origin, operator_of
from gradsight.trace.tri import Tri

if TYPE_CHECKING:
    from collections.abc import Iterator

FREED: Final = "freed"  # a Stamp in a node's slots
_NEVER: Final = range(0)


class Node(Cell):
    """One state of a tensor. An in-place write or a new flag gives the tensor a new node."""

    __slots__ = (
        "arms",
        "assumption",
        "at",
        "constants",
        "conversion",
        "cut",
        "frees",
        "grad_fn",
        "inputs",
        "is_leaf",
        "label",
        "live",
        "name",
        "origin",
        "owner",
        "requires_grad",
        "saved",
        "scalar",
        "source",
        "zero_gradient",
    )

    def __init__(
        self,
        epoch: int,
        origin: Origin,
        label: str,
        at: ProgramPoint,
        requires_grad: Tri,
        is_leaf: Tri,
        inputs: tuple[Node, ...] = (),
        live: tuple[Tri, ...] | None = None,
    ) -> None:
        self.epoch = epoch
        self.slots = {}
        self.origin = origin
        self.label = label  # "torch.Tensor.mean"
        self.at = at
        self.requires_grad = requires_grad
        self.is_leaf = is_leaf
        self.inputs = inputs
        # Per input: True is a must edge, None a may edge and False a dead one.
        self.live: tuple[Tri, ...] = (False,) * len(inputs) if live is None else live
        self.arms = _NEVER  # of a join: see `Choice.arms`
        self.grad_fn: str | None = None
        self.cut: Cut | None = None
        self.assumption = ""  # what its own flags take for granted
        self.saved: tuple[tuple[Cell, Node], ...] = ()  # storages that backward certainly needs unchanged
        self.frees: Tri = False
        self.zero_gradient = False
        self.conversion: Conversion | None = None
        self.constants: tuple[object, ...] = ()  # the operation's plain numbers, by position or keyword
        self.scalar: Tri = None
        self.source: Site | None = None  # of the unknown value that it stems from
        self.owner: Cell | None = None  # the Tensor
        self.name: str | None = None  # the first target that it was assigned to

    @property
    def operator(self) -> str:
        return operator_of(self.label)

    def repeated(self, epoch: int, at: ProgramPoint, inputs: tuple[Node, ...]) -> Node:
        """The same operation on other inputs. It has saved nothing yet."""
        node = Node(epoch, self.origin, self.label, at, self.requires_grad, self.is_leaf, inputs, self.live)
        node.grad_fn, node.cut, node.frees = self.grad_fn, self.cut, self.frees
        node.assumption = self.assumption
        node.zero_gradient, node.conversion, node.constants = (
            self.zero_gradient,
            self.conversion,
            self.constants,
        )
        node.scalar, node.owner, node.name = self.scalar, self.owner, self.name
        return node

    def edges(self) -> Iterator[tuple[Node, Tri]]:
        return zip(self.inputs, self.live, strict=True)

    def __repr__(self) -> str:
        return f"<{self.origin.value} {self.label} line {self.at.site.node.lineno} {self.requires_grad}>"
