"""The flow in the making: a mutable tree of boxes and groups, with the links between the boxes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gradsight.results.findings import Finding, Severity
from gradsight.results.flow import EdgeKind, FlowAnchor, State
from gradsight.source.spans import Span
from gradsight.trace.tri import Tri


@dataclass(eq=False, kw_only=True)
class Part:
    label: str
    span: Span | None = None
    parent: Cluster | None = None
    id: str = ""

    def around(self) -> list[Cluster]:
        """From the root inwards."""
        return [*self.parent.around(), self.parent] if self.parent else []

    def vertices(self) -> Iterator[Vertex]:
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Vertex(Part):
    state: State
    detail: str
    reached: Tri
    time: int
    parameter: str | None = None
    covers: set[Span] = field(default_factory=set)  # the operations that are folded into it
    findings: list[Finding] = field(default_factory=list)

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is not Severity.HINT]

    def vertices(self) -> Iterator[Vertex]:
        yield self


@dataclass(eq=False, kw_only=True)
class Cluster(Part):
    kind: str = ""  # "Linear", "12 blocks"
    is_layer: bool = False  # its insides are torch's, not the user's
    is_run: bool = False  # it only folds neighbours away
    is_open: bool = False
    parts: list[Part] = field(default_factory=list)

    def add(self, part: Part) -> None:
        part.parent = self
        self.parts.append(part)

    def vertices(self) -> Iterator[Vertex]:
        for part in self.parts:
            yield from part.vertices()

    def clusters(self) -> Iterator[Cluster]:
        """Itself first."""
        yield self
        for part in self.parts:
            if isinstance(part, Cluster):
                yield from part.clusters()


class CutLabel(NamedTuple):
    reason: str
    span: Span


class Link(NamedTuple):
    source: Vertex
    target: Vertex
    cut: CutLabel | None


@dataclass(slots=True)
class Diagram:
    anchor: FlowAnchor
    root: Cluster
    target: Vertex
    links: dict[Link, EdgeKind]
    assumes: tuple[str, ...] = ()
