"""Whether a loop over a model's parameters sets the same flag on every one of them.

One tensor stands for all the parameters of a model that is not followed. A write to it is exact only in
such a loop; after `next(model.parameters())`, a counter or a `break`, it is meant for some of them.
"""

from __future__ import annotations

import ast

from gradsight.domain.points import Site
from gradsight.semantics.host import Host


def _names(nodes: list[ast.AST], context: type[ast.expr_context]) -> set[str]:
    found = (part for node in nodes for part in ast.walk(node))
    return {part.id for part in found if isinstance(part, ast.Name) and isinstance(part.ctx, context)}


def _write_at(site: Site, statement: ast.stmt) -> tuple[ast.expr, list[ast.AST]] | None:
    """The receiver and the values, if the statement is the write at this site."""
    match statement:
        case ast.Assign(targets=[ast.Attribute(value=receiver) as target]) if target is site.node:
            return receiver, [statement.value]
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver)) as call) if call is site.node:
            return receiver, [*call.args, *call.keywords]
    return None


def _may_skip_items(loop: ast.For, before: list[ast.stmt]) -> bool:
    leaves = any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))
    skips = any(isinstance(node, ast.Continue) for statement in before for node in ast.walk(statement))
    is_paired = isinstance(loop.iter, ast.Call) and getattr(loop.iter.func, "id", "") == "zip"
    return leaves or skips or is_paired  # `zip` ends with its shortest argument


def sets_every_parameter(cx: Host) -> bool:
    loop = cx.loop.site.node if cx.loop is not None else None
    if not isinstance(loop, ast.For):
        return False
    for index, statement in enumerate(loop.body):
        if (write := _write_at(cx.site, statement)) is not None:
            receiver, values = write
            is_item = isinstance(receiver, ast.Name) and receiver.id in _names([loop.target], ast.Store)
            is_constant = _names(values, ast.Load).isdisjoint(_names([loop], ast.Store))
            return is_item and is_constant and not _may_skip_items(loop, loop.body[:index])
    return False
