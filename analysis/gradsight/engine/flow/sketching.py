"""Picks the nodes that deserve a box, and folds the others into the edges between them.

The passes of a loop and the calls of one module fall on the same boxes, so the edges may form cycles.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from gradsight.domain.events import EventLog
from gradsight.domain.graph import Node
from gradsight.domain.points import Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Instance
from gradsight.engine.flow.locating import Subject, excerpt
from gradsight.engine.flow.naming import (
    Name,
    Names,
    helper_calls,
    layer_of,
    module_frame,
    module_of,
    trainable_of,
)
from gradsight.engine.flow.reaching import Reach, Verdict
from gradsight.engine.flow.sketch import Cluster, Link, Severance, Sketch, Vertex
from gradsight.engine.flow.watching import Seen
from gradsight.engine.live import birthplace, mode_name, receiver
from gradsight.results.flow import EdgeKind
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.labels import short_name
from gradsight.trace.paths import ancestry
from gradsight.trace.tri import either


class _Feed(NamedTuple):
    """A box that a value comes from, and the first cut on the way."""

    source: Vertex
    cut: Severance | None


class _Trail(NamedTuple):
    """What lies between a value and the nearest boxes."""

    feeds: dict[_Feed, bool]  # whether it is so on every path
    sites: tuple[Site, ...] = ()


def _severance(node: Node, source: Node, live: bool | None) -> Severance | None:
    if live is not False or source.requires_grad is False or _is_same_tensor(node, source):
        return None
    mode = node.at.mode
    if node.cut is Cut.MODE or (node.cut is None and mode.records is False):
        return Severance(mode_name(mode).replace("`", ""), (mode.site or node.at.site).span)
    return Severance(
        "untracked" if node.origin is Origin.UNKNOWN else short_name(node.label), node.at.site.span
    )


def _is_same_tensor(node: Node, source: Node) -> bool:
    return node.origin in (Origin.FLAG, Origin.UNKNOWN) and node.owner is source.owner is not None


def _carries_values(node: Node, source: Node, live: bool | None) -> bool:
    """Not so for the `w` of `x.type_as(w)`, or for how a module's weights were initialised."""
    if (tensor := trainable_of(node)) and tensor.holder:
        return False
    lends_form = live is False and source.requires_grad and node.origin is Origin.OPERATION
    return not (lends_form and node.cut is None and node.at.mode.records is not False)


def _is_deep_in_no_grad(node: Node, name: Name | None) -> bool:
    """Whether the whole module ran without gradients, so that one cut at its output says it best."""
    if node.at.mode.records is not False:
        return False
    frame = module_frame(name.frame) if name else None
    return name is None or (frame is not None and frame.started >= node.at.mode.since)


class _Sketcher:
    def __init__(self, reach: Reach, seen: Seen) -> None:
        self.reach = reach
        self.order = sorted(ancestry(reach.roots, _carries_values), key=lambda node: node.at.time)
        self.names = Names(seen, set(self.order), reach.time)
        self.root = Cluster(label="", is_open=True)
        self.clusters: dict[Instance, Cluster] = {}
        self.vertices: dict[Hashable, Vertex] = {}
        self.links: dict[Link, EdgeKind] = {}
        self.trails: dict[Node, _Trail] = {}
        self.states: defaultdict[Tensor, list[Node]] = defaultdict(list)
        self.outputs: set[Node] = set()  # the values that leave the module which made them
        self.inputs: set[Node] = set()  # those that are handed to a module from outside any
        for node in self.order:
            if tensor := trainable_of(node):
                self.states[tensor].append(node)
            user = module_of(node.at.frame)
            self.outputs.update(s for s in node.inputs if module_of(s.at.frame) not in (user, None))
            if user or layer_of(node):
                self.inputs.update(s for s in node.inputs if module_of(s.at.frame) is None)

    def cluster(self, module: Instance | None) -> Cluster:
        if module is None:
            return self.root
        if module not in self.clusters:
            kind = "" if module.cls.name == "Module" else module.cls.name
            label, site = self.names.of_module(module)
            cluster = self.clusters[module] = Cluster(label=excerpt(label), span=site.span, kind=kind)
            outer = self.cluster(module.holder)
            # Two modules may have registered each other.
            (self.root if cluster in (outer, *outer.around()) else outer).add(cluster)
        return self.clusters[module]

    def vertex(self, key: Hashable, label: str, site: Site, home: Cluster, of: Verdict, time: int) -> Vertex:
        key = key, home, of.state
        if key not in self.vertices:
            self.vertices[key] = Vertex(
                label=excerpt(label),
                span=site.span,
                state=of.state,
                detail=of.detail,
                reached=False,
                time=time,
            )
            home.add(self.vertices[key])
        vertex = self.vertices[key]
        vertex.reached = either(vertex.reached, of.reached)
        return vertex

    def trainable(self, tensor: Tensor, name: Name | None = None) -> Vertex:
        site, home = birthplace(tensor), self.cluster(tensor.holder)
        name = None if tensor.holder else name or self.names.of_node(tensor.created)
        label, site = (name.text, name.site) if name else (tensor.name or site.text, site)
        verdict = self.reach.of_trainable(tensor, self.states[tensor])
        shown = "all parameters" if tensor.summary else label
        vertex = self.vertex(tensor, shown, site, home, verdict, tensor.created.at.time)
        path = [outer.label for outer in vertex.around()[1:]]
        vertex.parameter = vertex.parameter or ".".join([*path, excerpt(label)])
        return vertex

    def named(self, node: Node, name: Name) -> Vertex:
        verdict = self.reach.of_value(node)
        is_grad_leaf = bool(node.is_leaf and node.requires_grad) and node.cut is not Cut.MODE
        is_parameter = is_grad_leaf and node.origin is not Origin.JOIN
        # Leaves that one backward fills are several parameters, even if a loop gives them all one name.
        is_distinct = is_parameter and verdict.reached is not False
        key = name.site, name.text, helper_calls(name.frame), node.owner if is_distinct else None
        vertex = self.vertex(
            key, name.text, name.site, self.cluster(module_of(name.frame)), verdict, node.at.time
        )
        if is_parameter:
            vertex.parameter = vertex.label
        return vertex

    def trail_to(self, node: Node) -> _Trail:
        """Through the node's own operation."""
        branches = []
        sites = {node.at.site: None}
        for source, live in node.edges():
            if _carries_values(node, source, live):
                cut, trail = _severance(node, source, live), self.trails[source]
                sites.update(dict.fromkeys(trail.sites))
                branches.append(
                    {
                        _Feed(feed.source, feed.cut or cut): certain and live is not None
                        for feed, certain in trail.feeds.items()
                    }
                )
        combine = all if node.origin is Origin.JOIN else any
        feeds = {feed: combine(b.get(feed) for b in branches) for branch in branches for feed in branch}
        return _Trail(feeds, tuple(sites))

    def end_at(self, vertex: Vertex, trail: _Trail, defers_mode: Site | None = None) -> _Trail:
        """Draws the trail's edges, and starts a new one. A cut made by `defers_mode` is drawn later."""
        vertex.covers.update(site.span for site in trail.sites)
        pending = None
        for (source, cut), certain in trail.feeds.items():
            if cut and defers_mode and cut.span == defers_mode.span:
                pending, cut = cut, None
            link = Link(source, vertex, cut)
            if source is not vertex and self.links.get(link) is not EdgeKind.MUST:
                self.links[link] = EdgeKind.CUT if cut else EdgeKind.MUST if certain else EdgeKind.MAY
        return _Trail({_Feed(vertex, pending): True})

    def box_name(self, node: Node, trail: _Trail) -> Name | None:
        """None for a value that is folded away."""
        name, merges = self.names.of_node(node), len(trail.feeds) > 1
        is_grad_leaf = node.is_leaf and node.requires_grad and node.cut is not Cut.MODE
        if name is not None and (not name.is_scratch or merges or is_grad_leaf):
            return name
        is_input = not node.inputs and node in self.inputs
        starts_unknown = (
            node.origin is Origin.UNKNOWN
            and node.requires_grad is None
            and all(source.requires_grad is not None for source in node.inputs)
        )
        is_own_leaf = is_grad_leaf and node.origin is not Origin.JOIN
        if is_input or starts_unknown or is_own_leaf or (merges and node in self.outputs):
            text = "output" if node.origin is Origin.JOIN else node.at.site.text
            return name or Name(text, node.at.site, node.at.frame, False)
        return None

    def visit(self, node: Node, forced: Name | None) -> _Trail:
        trail = self.trail_to(node)
        if tensor := trainable_of(node):
            return self.end_at(self.trainable(tensor, self.names.of_node(node)), trail)
        if layer := layer_of(node):
            home = self.cluster(layer)
            home.is_layer = layer.cls.site is None
            call = self.vertex("call", "forward", node.at.site, home, self.reach.of_value(node), node.at.time)
            trail = self.end_at(call, trail, node.at.mode.site if _is_deep_in_no_grad(node, None) else None)
        if name := forced or self.box_name(node, trail):
            defers = forced is None and _is_deep_in_no_grad(node, name)
            return self.end_at(self.named(node, name), trail, node.at.mode.site if defers else None)
        return trail


def _superseded(order: list[Node]) -> set[Node]:
    """`x.requires_grad_()` makes a second node for `x`, and the reader knows of only one."""
    used = {source for node in order if node.origin is not Origin.FLAG for source in node.inputs}
    return {source for node in order if node.origin is Origin.FLAG for source in node.inputs} - used


def sketch_flow(subject: Subject, log: EventLog, seen: Seen) -> Sketch:
    sketcher = _Sketcher(Reach(subject, log), seen)
    roots = sketcher.reach.roots
    superseded = _superseded(sketcher.order).difference(roots)
    for node in sketcher.order:
        if node in superseded:
            sketcher.trails[node] = sketcher.trail_to(node)
        else:
            forced = _root_name(subject, node, sketcher.names) if node in roots else None
            sketcher.trails[node] = sketcher.visit(node, forced)
    for tensor in sketcher.reach.expected:
        if tensor not in sketcher.states:
            sketcher.trainable(tensor)
    ends = [feed for root in roots for feed in sketcher.trails[root].feeds]
    target = ends[0].source
    if len(roots) > 1:
        verdict = sketcher.reach.of_value(roots[0])
        target = sketcher.vertex("roots", subject.site.text, subject.site, sketcher.root, verdict, 1 << 62)
        sketcher.end_at(target, _Trail(dict.fromkeys(ends, True)))
    target.covers.add(subject.site.span)
    return Sketch(subject.place, sketcher.root, target, sketcher.links)


def _root_name(subject: Subject, node: Node, names: Names) -> Name:
    """A root gets a box whether or not it has a name."""
    name = names.of_node(node)
    if subject.node is not None:
        is_named_here = name is not None and (name.site == subject.site or name.text == subject.site.text)
        return name if name and is_named_here else Name(subject.site.text, subject.site, node.at.frame, False)
    site, frame = receiver(subject.site), subject.backwards[0].at.frame
    if site == subject.site or site.text.endswith("autograd"):  # the call does not spell out its root
        site, frame = node.at.site, node.at.frame
    return name or Name(site.text, site, frame, False)
