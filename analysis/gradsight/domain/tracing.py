"""Which gradients a value was computed from."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor, owner_of
from gradsight.trace.graph import Origin
from gradsight.trace.paths import ancestry


def gradient_sources(nodes: Iterable[Node]) -> list[Tensor]:
    """The tensors whose `.grad` went into these values a few steps ago."""
    recent = islice(ancestry(nodes, lambda node, *_: node.origin is not Origin.GRADIENT), 48)
    owners = (owner_of(node.inputs[0]) for node in recent if node.origin is Origin.GRADIENT)
    return [owner for owner in owners if owner is not None]
