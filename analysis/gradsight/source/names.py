"""Which global names a piece of code binds and reads, and how to keep a cell's own names apart."""

from __future__ import annotations

import ast
import itertools
import keyword
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gradsight.source.code import Code

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Use(NamedTuple):
    name: str
    node: Any
    binds: bool
    deferred: bool  # it stands in a function, which may run after other cells


class _Scope(NamedTuple):
    uses: list[Use]
    inner: list[tuple[Any, frozenset[str]]]  # definitions, with the comprehension variables around them
    declared_global: set[str]


def global_uses(body: Sequence[ast.stmt]) -> list[Use]:
    top = _scan(body, deferred=False)
    uses = top.uses
    pending = [(node, hidden, False) for node, hidden in top.inner]
    while pending:
        node, outer, deferred = pending.pop()
        is_function = isinstance(node, _FUNCTIONS)
        scope = _scan(node.body if isinstance(node.body, list) else [node.body], deferred or is_function)
        own = {use.name for use in scope.uses if use.binds}
        if is_function:
            own |= {part.arg for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)}
        local = (outer | own) - scope.declared_global
        uses += [use for use in scope.uses if use.name not in local]
        visible = local if is_function else outer  # a method does not see the names of its class
        pending += [(inner, visible | hidden, deferred or is_function) for inner, hidden in scope.inner]
    return uses


def _scan(body: Iterable[ast.AST], deferred: bool) -> _Scope:
    scope = _Scope([], [], set())
    pending = [(node, frozenset[str]()) for node in body]
    while pending:
        node, hidden = pending.pop()
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, _COMPREHENSIONS):
            targets = (name for loop in node.generators for name in ast.walk(loop.target))
            first = node.generators[0]
            pending.append((first.iter, hidden))
            children = [*(child for child in children if child is not first), *first.ifs]
            hidden |= {name.id for name in targets if isinstance(name, ast.Name)}
        elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            scope.inner.append((node, hidden))
            inside = set(node.body) if isinstance(node.body, list) else {node.body}
            children = [child for child in children if child not in inside]
        elif isinstance(node, ast.ExceptHandler) and node.name:
            hidden |= {node.name}  # it is deleted when the handler ends
        elif isinstance(node, ast.Global):
            scope.declared_global.update(node.names)
        if (name := _name_of(node)) and name not in hidden:
            binds = not isinstance(node, ast.Name) or isinstance(node.ctx, ast.Store)
            scope.uses.append(Use(name, node, binds, deferred))
        pending += [(child, hidden) for child in children]
    return scope


def _name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return name
        case ast.ClassDef(name=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.MatchAs(name=capture) | ast.MatchStar(name=capture) | ast.MatchMapping(rest=capture):
            return capture
    return None


def bound_names(body: Sequence[ast.stmt]) -> set[str]:
    return {use.name for use in global_uses(body) if use.binds}


def words_in(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", "\n".join(lines)))


def rename(code: Code, uses: Sequence[Use], taken: set[str]) -> None:
    """Renames a variable to a free name of the same length, so that no column moves.

    Does nothing if a use cannot be renamed, as in `import os`.
    """
    name = uses[0].name
    places = [place for use in uses if (place := _place(code, use))]
    fresh = next((other for other in _spellings(name) if other not in taken), None)
    if fresh is not None and len(places) == len(uses):
        taken.add(fresh)
        for row, start in places:
            code.overwrite(row, start, start + len(fresh), fresh)


def _place(code: Code, use: Use) -> tuple[int, int] | None:
    """The row and byte offset of the name."""
    node, name = use.node, use.name.encode()
    if isinstance(node, ast.Name) or getattr(node, "asname", None):
        row, start = node.end_lineno - 1, node.end_col_offset - len(name)
    elif isinstance(node, ast.stmt):
        row = node.lineno - 1
        header = re.match(rb"\s*(?:async\s+)?(?:def|class)\s+", code.lines[row].encode())
        start = header.end() if header else -1
    else:
        return None
    return (row, start) if start >= 0 and code.lines[row].encode().startswith(name, start) else None


def _spellings(name: str) -> Iterator[str]:
    stem = name if name.isascii() else "_" * len(name.encode())
    for width in range(1, min(len(stem), 3) + 1):
        for ending in itertools.product(string.digits + string.ascii_letters, repeat=width):
            other = stem[:-width] + "".join(ending)
            if other.isidentifier() and not keyword.iskeyword(other):
                yield other
