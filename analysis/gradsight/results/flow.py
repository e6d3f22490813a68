"""The gradient flow to one tensor, as plain data: the terminal and the editor's panel only draw it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from gradsight.results.findings import Finding
from gradsight.source.spans import Span
from gradsight.trace.tri import Tri


class State(str, Enum):
    LEAF = "leaf"  # will get `.grad`
    NON_LEAF = "non-leaf"
    FROZEN = "frozen"
    UNTRACKED = "untracked"  # data, and what is computed after a cut
    UNKNOWN = "unknown"
    UNREACHED = "unreached"  # a leaf that is meant to be trained, and that no backward reaches
    IDLE = "idle"  # a leaf that gets no gradient from here, as a generator in the critic's step


class EdgeKind(str, Enum):
    MUST = "must"  # the value flows along it, and a gradient flows back if the source is tracked
    MAY = "may"
    CUT = "cut"


@dataclass(frozen=True, slots=True, kw_only=True)
class Box:
    id: str  # made of names rather than lines, so that it survives edits
    label: str
    detail: str  # the state in words
    state: State
    parent: str | None  # the group that holds it
    span: Span | None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class FlowNode(Box):
    """A tensor. Unnamed intermediates are folded into the edges."""

    parameter: str | None = None  # the full name of a parameter or another trainable leaf
    reached: Tri = None  # whether a gradient arrives from the target


@dataclass(frozen=True, slots=True, kw_only=True)
class Group(Box):
    """A module, or a run of repeated blocks or plain steps. Its findings are on its nodes."""

    open: bool = False  # in the first view
    is_module: bool = True  # False for a run, which only folds neighbours away


@dataclass(frozen=True, slots=True)
class Edge:
    """Points the way that values go: from the inputs towards the target."""

    source: str
    target: str
    kind: EdgeKind
    reason: str = ""  # of a cut: "argmax", ".item()", "no_grad"
    span: Span | None = None  # of a cut


@dataclass(frozen=True, slots=True)
class Flow:
    title: str  # "loss.backward()"
    summary: str  # "6 parameters: 4 reached, 2 frozen"
    span: Span  # the call or the tensor that was asked for
    target: str  # the node that the flow leads to
    nodes: tuple[FlowNode, ...]
    groups: tuple[Group, ...]  # a parent comes before its children
    edges: tuple[Edge, ...]
    assumes: tuple[str, ...] = ()  # what it takes for granted


@dataclass(frozen=True, slots=True, order=True)
class FlowAnchor:
    """A `backward()` call or a tensor, for which a flow can be asked."""

    span: Span
    text: str
    is_backward: bool


class NoFlow(Exception):
    """There is no tensor at the place. The message lists some of the `anchors` that have one."""

    def __init__(self, message: str, anchors: tuple[FlowAnchor, ...] = ()) -> None:
        super().__init__(message)
        self.anchors = anchors


@dataclass(frozen=True, slots=True)
class Query:
    """With no line it means the last `backward()` of the file, or of the cell."""

    path: str  # absolute
    cell: int = 0
    line: int | None = None
    column: int | None = None
