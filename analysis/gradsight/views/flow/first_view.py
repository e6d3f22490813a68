"""Chooses what the picture shows at first: it folds repeated blocks, and opens the groups around problems."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from itertools import groupby, takewhile
from typing import Final

from gradsight.results.flow import State
from gradsight.views.flow.diagram import Cluster, Diagram, Part, Vertex

_MOST_BOXES: Final = 40  # in the first view
_MOST_OUTLINE_BOXES: Final = 20  # up to here, a healthy model is opened just to show its outline
_MOST_PARTS: Final = 24  # in one group, before its unremarkable runs are folded
_MOST_KEPT: Final = 12  # boxes with a problem that are never folded away
_SHORTEST_RUN: Final = 3


def _first_use(part: Part) -> tuple[bool, int]:
    """Parameters are made long before they are used, so they count only where nothing else does."""
    return min((vertex.parameter is not None, vertex.time) for vertex in part.vertices())


def _highlights(diagram: Diagram) -> Iterator[tuple[Vertex, ...]]:
    """What the reader should see, most urgent first. A place that is in twelve blocks counts once."""
    vertices = list(diagram.root.vertices())
    found: dict[Hashable, tuple[Vertex, ...]] = {}
    for vertex in vertices:
        for finding in vertex.alarms:
            found.setdefault(finding, (vertex,))
    for vertex in vertices:
        if vertex.state is State.UNREACHED:
            found.setdefault(vertex.span, (vertex,))
    for link in diagram.links:
        if link.cut:
            found.setdefault(link.cut, (link.source, link.target))
    yield from found.values()


def _groups_to_open(highlight: tuple[Vertex, ...]) -> list[Cluster]:
    """Outermost first. A group whose parameters are all in one state says as much when it is closed."""
    if len(highlight) > 1:
        return [outer for outer in highlight[0].around() if outer in highlight[1].around()]
    vertex = highlight[0]

    def is_mixed(cluster: Cluster) -> bool:
        if vertex.parameter is None:
            return not cluster.is_layer
        trouble = vertex.state, vertex.alarms
        others = (other for other in cluster.vertices() if other.parameter is not None)
        return cluster.parent is None or any((other.state, other.alarms) != trouble for other in others)

    return list(takewhile(is_mixed, vertex.around()))


def _fold(cluster: Cluster, run: list[Part], kind: str) -> None:
    label = f"{run[0].label} … {run[-1].label}"
    folded = Cluster(label=label, span=run[0].span, kind=kind, is_run=True, parent=cluster)
    folded.id = f"{run[0].id}…"
    start = cluster.parts.index(run[0])
    cluster.parts[start : start + len(run)] = [folded]
    for part in run:
        folded.add(part)


def _runs(cluster: Cluster, key_of: Callable[[Part], Hashable]) -> list[list[Part]]:
    """The stretches of neighbours that have the same key, unless that is false."""
    stretches = (list(parts) for key, parts in groupby(cluster.parts, key_of) if key)
    return [run for run in stretches if _SHORTEST_RUN <= len(run) < len(cluster.parts)]


def _fold_repeats(cluster: Cluster, notable: set[Part]) -> None:
    def key_of(part: Part) -> Hashable:
        if not isinstance(part, Cluster) or part in notable or not part.label.isdecimal():
            return None
        return part.kind, frozenset(vertex.state for vertex in part.vertices() if vertex.parameter)

    for run in _runs(cluster, key_of):
        assert isinstance(run[0], Cluster)
        _fold(cluster, run, f"{len(run)} \N{MULTIPLICATION SIGN} {run[0].kind or 'module'}")


def _fold_crowd(cluster: Cluster, notable: set[Part], needed: set[Part]) -> None:
    """Folds runs until the group is small enough: data preparation first, boxes with a problem last."""

    def is_data(part: Part) -> bool:
        return isinstance(part, Vertex) and part.state is State.UNTRACKED and part not in needed

    def is_plain_step(part: Part) -> bool:
        return isinstance(part, Vertex) and part.parameter is None and part not in notable

    rounds: list[tuple[Callable[[Part], bool], int]] = [
        (is_data, _MOST_PARTS),
        (is_plain_step, _MOST_PARTS),
        (lambda part: part not in notable, _MOST_PARTS),
        (lambda part: part not in needed, _MOST_BOXES),
    ]
    for may_fold, most in rounds:
        for run in sorted(_runs(cluster, may_fold), key=len, reverse=True):
            if (excess := len(cluster.parts) - most) > 0:
                earliest = run if may_fold is is_data else run[: max(excess + 1, _SHORTEST_RUN)]
                _fold(cluster, earliest, f"{len(earliest)} steps")


def _boxes(cluster: Cluster) -> int:
    return sum(_boxes(part) if isinstance(part, Cluster) and part.is_open else 1 for part in cluster.parts)


def _open_within(root: Cluster, way: list[Cluster], most: int) -> None:
    for cluster in way:
        if not cluster.is_open:
            if _boxes(root) + len(cluster.parts) - 1 > most:
                return
            cluster.is_open = True


def order_parts(root: Cluster) -> None:
    for cluster in root.clusters():
        cluster.parts.sort(key=_first_use)


def choose_first_view(diagram: Diagram) -> None:
    root, highlights = diagram.root, list(_highlights(diagram))
    needed: set[Part] = {diagram.target, *diagram.target.around()}
    notable = needed.union(*((vertex, *vertex.around()) for highlight in highlights for vertex in highlight))
    alarming = [
        highlight[0]
        for highlight in highlights
        if highlight[0].alarms or highlight[0].state is State.UNREACHED
    ]
    needed.update(part for vertex in alarming[:_MOST_KEPT] for part in (vertex, *vertex.around()))
    for cluster in list(root.clusters()):
        _fold_repeats(cluster, notable)
        _fold_crowd(cluster, notable, needed)
    for cluster in diagram.target.around():
        cluster.is_open = True
    for highlight in highlights:
        _open_within(root, _groups_to_open(highlight), _MOST_BOXES)
    closed = [part for part in root.parts if isinstance(part, Cluster) and not part.is_run]
    for model in closed:
        is_mixed = len({vertex.state for vertex in model.vertices() if vertex.parameter}) > 1
        if not model.is_layer and (is_mixed or (len(closed) == 1 and not highlights)):
            _open_within(root, [model], _MOST_OUTLINE_BOXES)
