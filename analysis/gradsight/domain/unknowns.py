"""Keeps track of where each unknown value entered the program, so that an unknown fact can name its cause."""

from __future__ import annotations

from gradsight.domain.points import Site
from gradsight.domain.values import Unknown, Value
from gradsight.trace.graph import Origin


def with_source(result: Unknown, site: Site, operand: Value) -> Value:
    """Notes the source of what a call, an attribute or a subscript of `operand` has given at `site`.

    After `model = torch.load(path)`, the source of `model.encoder(x)` is that `torch.load`.
    """
    if result.source is None:
        result.source = (operand.source if type(operand) is Unknown else None) or site
        node = result.node
        if node is not None and node.origin is Origin.UNKNOWN and node.at.site is site:
            node.source = result.source
    return result
