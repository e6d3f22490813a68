"""Spells torch's names the way a file imports them, and picks new names."""

from __future__ import annotations

import ast
from itertools import count

from gradsight.rules.editing.budget import cached_in_search
from gradsight.rules.editing.expressions import Edits
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_before


def _imports(near: SyntaxNode) -> dict[str, str]:
    """What each visible name stands for."""
    bound = {}
    for scope in (SyntaxNode.top(near.source), near.scope):
        for syntax in scope.walk((ast.Import, ast.ImportFrom)):
            if scope.is_a(ast.Module) and near.scope.is_a(ast.Module) and near.precedes(syntax):
                continue
            for alias in syntax.node.names:
                if syntax.is_a(ast.ImportFrom):
                    bound[alias.asname or alias.name] = (
                        f"{'.' * syntax.node.level}{syntax.node.module}.{alias.name}"
                    )
                else:
                    top = alias.name.partition(".")[0]
                    bound[alias.asname or top] = alias.name if alias.asname else top
    return bound


def spell(near: SyntaxNode, dotted: str) -> tuple[str, Edits]:
    """The shortest way to write a name such as `torch.nn.Parameter`, and any import that it needs."""
    ways = [
        local + dotted.removeprefix(origin)
        for local, origin in _imports(near).items()
        if f"{dotted}.".startswith(f"{origin}.")
    ]
    if ways:
        return min(ways, key=len), []
    block = list(SyntaxNode.top(near.source).children())
    if near.source.is_marimo:  # its cells do not see the names of the file's top level
        block = next((cell.parts("body") for cell in block if cell.contains(near)), [])
    for statement in block:
        is_docstring = statement.is_a(ast.Expr) and statement.part("value").is_a(ast.Constant)
        if not is_docstring and getattr(statement.node, "module", None) != "__future__":
            return dotted, insert_before(statement, f"import {dotted.partition('.')[0]}")
    return dotted, None


def imported_name(syntax: SyntaxNode) -> str:
    """`torch.nn.functional.relu` for `F.relu`; empty unless the dotted name starts from an import."""
    if syntax.is_a(ast.Attribute):
        outer = imported_name(syntax.part("value"))
        return outer and f"{outer}.{syntax.name}"
    return _imports(syntax).get(syntax.name, "") if syntax.is_a(ast.Name) else ""


def imported_names(near: SyntaxNode) -> list[str]:
    return list(_imports(near).values())


def is_imported(syntax: SyntaxNode) -> bool:
    return bool(imported_name(syntax))


@cached_in_search
def _names_in(tree: ast.Module) -> set[str | None]:
    return {getattr(node, field, None) for node in ast.walk(tree) for field in ("id", "attr", "arg", "name")}


def fresh_name(near: SyntaxNode, wanted: str) -> str:
    """One that the file uses neither as a variable nor as an attribute."""
    taken = _names_in(near.source.tree)
    options = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
    return next(name for name in options if name not in taken)
