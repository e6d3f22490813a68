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


def _tests_on_the_way(site: Site, body: list[ast.stmt]) -> tuple[ast.expr, list[ast.AST]] | None:
    """The receiver of the write, with all that decides whether it runs and what it sets."""
    before: list[ast.AST] = []
    for statement in body:
        found = _write_at(site, statement)
        if isinstance(statement, ast.If):
            inner = _tests_on_the_way(site, statement.body) or _tests_on_the_way(site, statement.orelse)
            found = inner and (inner[0], [statement.test, *inner[1]])
        if found is not None:
            return found[0], [*before, *found[1]]
        if any(isinstance(node, ast.Continue) for node in ast.walk(statement)):
            before.append(statement)
    return None


def lists_afresh(cx: Host) -> bool:
    """Whether the innermost loop itself asks a module for its parameters."""
    match cx.loop.site.node if cx.loop is not None else None:
        case ast.For(iter=ast.Call(func=ast.Attribute(attr="parameters" | "named_parameters"))):
            return True
    return False


def _may_skip_items(loop: ast.For) -> bool:
    leaves = any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))
    is_paired = isinstance(loop.iter, ast.Call) and getattr(loop.iter.func, "id", "") == "zip"
    return leaves or is_paired  # `zip` ends with its shortest argument


def sets_every_parameter(cx: Host) -> bool:
    """A test that is decided for a group holds for all of it. After any other, the two paths are joined."""
    loop = cx.loop.site.node if cx.loop is not None else None
    if not isinstance(loop, ast.For) or (write := _tests_on_the_way(cx.site, loop.body)) is None:
        return False
    receiver, inputs = write
    is_item = isinstance(receiver, ast.Name) and receiver.id in _names([loop.target], ast.Store)
    comprehended = (n.target for part in inputs for n in ast.walk(part) if isinstance(n, ast.comprehension))
    # The item and its name stand for a whole group, while an index differs within it.
    changing: list[ast.AST] = [*loop.body] if lists_afresh(cx) else [loop]
    varying = _names(changing, ast.Store) - _names([*comprehended], ast.Store)
    return is_item and _names(inputs, ast.Load).isdisjoint(varying) and not _may_skip_items(loop)
