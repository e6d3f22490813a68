"""Picks the nodes that deserve a box, and folds the others into the edges between them.

The passes of a loop and the calls of one module fall on the same boxes, so the edges may form cycles.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from gradsight.results.explanations import EntryKind
from gradsight.results.flow import EdgeKind
from gradsight.rules.syntax import Code
from gradsight.rules.wording import allocation_site, mode_name
from gradsight.source.spans import Span
from gradsight.trace.graph import Cut, Node, Object, Origin, Tensor
from gradsight.trace.labels import short_name
from gradsight.trace.options import option_assumptions
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace
from gradsight.trace.tri import either
from gradsight.views.flow.diagram import Cluster, CutLabel, Diagram, Link, Vertex
from gradsight.views.flow.names import (
    Name,
    Names,
    helper_calls,
    layer_of,
    module_frame,
    module_of,
    trainable_of,
)
from gradsight.views.flow.states import GradientStates, NodeState
from gradsight.views.flow.subjects import Subject, excerpt


class _Feed(NamedTuple):
    """A box that a value comes from, and the first cut on the way."""

    source: Vertex
    cut: CutLabel | None


class _Trail(NamedTuple):
    """The nearest boxes that a value comes from, and the places of the operations since."""

    feeds: dict[_Feed, bool]  # whether it is so on every path
    spans: tuple[Span, ...] = ()


def _cut_label(node: Node, source: Node, live: bool | None) -> CutLabel | None:
    if live is not False or source.requires_grad is False or _is_same_tensor(node, source):
        return None
    mode = node.at.mode
    if node.cut is Cut.MODE or (node.cut is None and mode.records is False):
        return CutLabel(mode_name(mode).replace("`", ""), mode.span or node.at.span)
    return CutLabel("untracked" if node.origin is Origin.UNKNOWN else short_name(node.label), node.at.span)


def _is_same_tensor(node: Node, source: Node) -> bool:
    return node.origin in (Origin.FLAG, Origin.UNKNOWN) and node.owner is source.owner is not None


def _carries_values(node: Node, source: Node, live: bool | None) -> bool:
    """Whether to draw the edge. The `w` of `x.type_as(w)` and the initial values of weights are left out."""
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


class _Builder:
    def __init__(self, reach: GradientStates, trace: Trace, code: Code) -> None:
        self.reach, self.code = reach, code
        self.order = sorted(ancestry(reach.roots, _carries_values), key=lambda node: node.at.time)
        self.names = Names(trace, set(self.order), reach.time)
        self.root = Cluster(label="", is_open=True)
        self.clusters: dict[Object, Cluster] = {}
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

    def cluster(self, module: Object | None) -> Cluster:
        if module is None:
            return self.root
        if module not in self.clusters:
            kind = "" if module.cls.name == "Module" else module.cls.name
            label, span = self.names.of_module(module)
            cluster = self.clusters[module] = Cluster(label=excerpt(label), span=span, kind=kind)
            outer = self.cluster(module.holder)
            # Two modules may have registered each other.
            (self.root if cluster in (outer, *outer.around()) else outer).add(cluster)
        return self.clusters[module]

    def vertex(
        self, key: Hashable, label: str, span: Span, home: Cluster, of: NodeState, time: int
    ) -> Vertex:
        key = key, home, of.state
        if key not in self.vertices:
            self.vertices[key] = Vertex(
                label=excerpt(label),
                span=span,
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
        span, home = allocation_site(tensor), self.cluster(tensor.holder)
        name = None if tensor.holder else name or self.names.of_node(tensor.created)
        label, span = (name.text, name.span) if name else (tensor.name or self.code.text(span), span)
        state = self.reach.of_trainable(tensor, self.states[tensor])
        shown = "all parameters" if tensor.is_group else label
        vertex = self.vertex(tensor, shown, span, home, state, tensor.created.at.time)
        path = [outer.label for outer in vertex.around()[1:]]
        vertex.parameter = vertex.parameter or ".".join([*path, excerpt(label)])
        return vertex

    def named(self, node: Node, name: Name) -> Vertex:
        state = self.reach.of_value(node)
        is_grad_leaf = bool(node.is_leaf and node.requires_grad) and node.cut is not Cut.MODE
        is_parameter = is_grad_leaf and node.origin is not Origin.JOIN
        # Leaves that one backward fills are several parameters, even if a loop gives them all one name.
        is_distinct = is_parameter and state.reached is not False
        key = name.span, name.text, helper_calls(name.frame), node.owner if is_distinct else None
        vertex = self.vertex(
            key, name.text, name.span, self.cluster(module_of(name.frame)), state, node.at.time
        )
        if is_parameter:
            vertex.parameter = vertex.label
        return vertex

    def trail_to(self, node: Node) -> _Trail:
        """The trails of the node's inputs, extended by its own operation."""
        branches = []
        spans = {node.at.span: None}
        for source, live in node.edges():
            if _carries_values(node, source, live):
                cut, trail = _cut_label(node, source, live), self.trails[source]
                spans.update(dict.fromkeys(trail.spans))
                branches.append(
                    {
                        _Feed(feed.source, feed.cut or cut): certain and live is not None
                        for feed, certain in trail.feeds.items()
                    }
                )
        combine = all if node.origin is Origin.JOIN else any
        feeds = {feed: combine(b.get(feed) for b in branches) for branch in branches for feed in branch}
        return _Trail(feeds, tuple(spans))

    def end_at(self, vertex: Vertex, trail: _Trail, defers_mode: Span | None = None) -> _Trail:
        """Draws the trail's edges, and starts a new one. A cut made by `defers_mode` is drawn later."""
        vertex.covers.update(trail.spans)
        pending = None
        for (source, cut), certain in trail.feeds.items():
            if cut and defers_mode and cut.span == defers_mode:
                pending, cut = cut, None
            link = Link(source, vertex, cut)
            if source is not vertex and self.links.get(link) is not EdgeKind.MUST:
                self.links[link] = EdgeKind.CUT if cut else EdgeKind.MUST if certain else EdgeKind.MAY
        return _Trail({_Feed(vertex, pending): True})

    def box_name(self, node: Node, trail: _Trail) -> Name | None:
        """None for a value that is folded away."""
        name, merges = self.names.of_node(node), len(trail.feeds) > 1
        is_grad_leaf = node.is_leaf and node.requires_grad and node.cut is not Cut.MODE
        if name is not None and (not name.is_reused or merges or is_grad_leaf):
            return name
        is_input = not node.inputs and node in self.inputs
        starts_unknown = (
            node.origin is Origin.UNKNOWN
            and node.requires_grad is None
            and all(source.requires_grad is not None for source in node.inputs)
        )
        is_own_leaf = is_grad_leaf and node.origin is not Origin.JOIN
        if is_input or starts_unknown or is_own_leaf or (merges and node in self.outputs):
            text = "output" if node.origin is Origin.JOIN else self.code.text(node.at.span)
            return name or Name(text, node.at.span, node.at.frame, False)
        return None

    def visit(self, node: Node, forced: Name | None) -> _Trail:
        trail = self.trail_to(node)
        if tensor := trainable_of(node):
            return self.end_at(self.trainable(tensor, self.names.of_node(node)), trail)
        if layer := layer_of(node):
            home = self.cluster(layer)
            home.is_layer = layer.cls.span is None
            call = self.vertex("call", "forward", node.at.span, home, self.reach.of_value(node), node.at.time)
            trail = self.end_at(call, trail, node.at.mode.span if _is_deep_in_no_grad(node, None) else None)
        if name := forced or self.box_name(node, trail):
            defers = forced is None and _is_deep_in_no_grad(node, name)
            return self.end_at(self.named(node, name), trail, node.at.mode.span if defers else None)
        return trail


def _superseded(order: list[Node]) -> set[Node]:
    """The nodes that only a new flag follows: `x` and `x.requires_grad_()` share one box."""
    used = {source for node in order if node.origin is not Origin.FLAG for source in node.inputs}
    return {source for node in order if node.origin is Origin.FLAG for source in node.inputs} - used


def _assumptions(trace: Trace, entry: EntryKind) -> tuple[str, ...]:
    if entry is EntryKind.NO_CALLER:
        return ("no caller is known, so gradients are taken to be on",)
    if entry is EntryKind.OTHER_OPTIONS:
        return ("the options are not the defaults",)
    return option_assumptions(trace.options_tested) if trace.options_tested else ()


def build_diagram(subject: Subject, trace: Trace, code: Code, entry: EntryKind) -> Diagram:
    builder = _Builder(GradientStates(subject, trace), trace, code)
    roots = builder.reach.roots
    superseded = _superseded(builder.order).difference(roots)
    for node in builder.order:
        if node in superseded:
            builder.trails[node] = builder.trail_to(node)
        else:
            forced = _root_name(subject, node, builder.names, code) if node in roots else None
            builder.trails[node] = builder.visit(node, forced)
    for tensor in builder.reach.expected:
        if tensor not in builder.states:
            builder.trainable(tensor)
    ends = [feed for root in roots for feed in builder.trails[root].feeds]
    target = ends[0].source
    if len(roots) > 1:
        state = builder.reach.of_value(roots[0])
        target = builder.vertex("roots", code.text(subject.span), subject.span, builder.root, state, 1 << 62)
        builder.end_at(target, _Trail(dict.fromkeys(ends, True)))
    target.covers.add(subject.backwards[0].at.span if subject.backwards else subject.span)
    return Diagram(subject.anchor(code), builder.root, target, builder.links, _assumptions(trace, entry))


def _root_name(subject: Subject, node: Node, names: Names, code: Code) -> Name:
    """A root gets a box whether or not it has a name."""
    name = names.of_node(node)
    if subject.node is not None:
        text = code.text(subject.span)
        is_named_here = name is not None and (name.span == subject.span or name.text == text)
        return name if name and is_named_here else Name(text, subject.span, node.at.frame, False)
    call = subject.backwards[0].at
    span, frame = code.receiver(call.span), call.frame
    if call.by_framework or span == call.span or code.at(span).name == "autograd":  # no root is spelled out
        span, frame = node.at.span, node.at.frame
    return name or Name(code.text(span), span, frame, False)
