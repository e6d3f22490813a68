"""Helpers of the views that still read the interpreter's objects."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Final, TypeVar

from gradsight.domain.events import Backward, Event, EventLog
from gradsight.domain.graph import Node
from gradsight.domain.points import Mode, Site
from gradsight.domain.tensors import Tensor, owner_of
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.labels import short_name
from gradsight.trace.paths import alternatives

_CUTS: Final = {
    Cut.DETACH: "{} gives a tensor with no history",
    Cut.DATA: "{} gives the values without their history",
    Cut.NUMBER: "{} gives a Python number, which has no history",
    Cut.ARRAY: "{} gives a numpy array, which has no history",
    Cut.COPY: "{} copies the values and drops their history",
    Cut.DISCRETE: "{} is not differentiable",
    Cut.SAMPLE: "{} draws values with no history",
    Cut.GRADIENT: "{} without `create_graph=True` gives a gradient with no history",
    Cut.CHECKPOINT: "a reentrant {} tracks nothing when none of its inputs requires grad",
}


def receiver(site: Site) -> Site:
    """The `x` of `x.grad` or `x.backward()`."""
    node = site.node.func if isinstance(site.node, ast.Call) else site.node
    return site.at(node.value) if isinstance(node, ast.Attribute) else site


def operator_name(node: Node) -> str:
    return node.label if " " in node.label else f"`{short_name(node.label)}`"


def mode_name(mode: Mode) -> str:
    if mode.label in ("framework", "backward", "checkpoint", "Function.forward"):
        return {"framework": "a hook that runs without gradients", "backward": "a backward pass"}.get(
            mode.label, f"`{mode.label}`"
        )
    return f"`{mode.label}(False)`" if mode.label == "set_grad_enabled" else f"`{mode.label or 'no_grad'}`"


def cut_reason(node: Node) -> str:
    if node.cut is Cut.MODE or node.cut is None:
        return f"{operator_name(node)} runs under {mode_name(node.at.mode)}, so it is not recorded"
    return _CUTS[node.cut].format(operator_name(node))


def maker(node: Node) -> Node:
    """The operation behind a node, looking through joins."""
    if node.origin is not Origin.JOIN:
        return node
    options = alternatives(node)
    return next((option for option in options if option.requires_grad and not option.is_leaf), options[0])


def birthplace(tensor: Tensor) -> Site:
    return maker(tensor.created).at.site


T = TypeVar("T")
E = TypeVar("E", bound=Event)


def derived(compute: Callable[[EventLog], T]) -> Callable[[EventLog], T]:
    """Computes once for each entry point."""

    @wraps(compute)
    def cached(log: EventLog) -> T:
        if compute not in log.derived:
            log.derived[compute] = compute(log)
        return log.derived[compute]  # type: ignore[return-value]

    return cached


def by_site(events: Iterable[E]) -> list[list[E]]:
    """Each list holds all the executions of one place."""
    groups: dict[Site, list[E]] = {}
    for event in events:
        groups.setdefault(event.at.site, []).append(event)
    return list(groups.values())


@derived
def reached_nodes(log: EventLog) -> set[Node]:
    return {node for backward in log.of(Backward) for node in backward.reach}


@derived
def reached_tensors(log: EventLog) -> set[Tensor]:
    """Those that some backward may reach."""
    return {tensor for node in reached_nodes(log) if (tensor := owner_of(node))}
