"""Divides a script into its outline and the bodies of its functions, and tells which lines hold code."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterable
from typing import Any, Final, NamedTuple

from gradsight.source.reads import BODY, Body, Read

_FUNCTIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS: Final = (*_FUNCTIONS, ast.ClassDef)
_BLOCKS: Final = ("body", "handlers", "cases", "orelse", "finalbody")
_BLOCKS_OF: Final = {  # each kind of compound statement or clause
    kind: blocks
    for kind in (*ast.stmt.__subclasses__(), ast.ExceptHandler, ast.match_case)
    if (blocks := [name for name in _BLOCKS if name in getattr(kind, "_fields", ())])
}


def _statements(block: list[Any], is_closed: Callable[[Any], bool]) -> list[Any]:
    """With the clauses of `try` and `match`, and without those inside a closed one."""
    pending = list(block)
    for node in pending:
        if type(node) in _BLOCKS_OF and not is_closed(node):
            for name in _BLOCKS_OF[type(node)]:
                pending.extend(getattr(node, name))
    return pending


def own_statements(owner: Any) -> list[ast.stmt]:
    """Those of a tree or a function at any depth, but not those of the functions in it."""
    found = _statements(owner.body, lambda node: type(node) in _FUNCTIONS)
    return [node for node in found if isinstance(node, ast.stmt)]


def has_run(node: Any, executed: Container[ast.AST]) -> bool:
    """Whether it is a function that was called. That does not rest on its body, so this is no read."""
    return type(node) in _FUNCTIONS and list.__getitem__(node.body, 0) in executed


def _starts_line(node: ast.stmt, lines: list[str]) -> bool:
    return not lines[node.lineno - 1][: node.col_offset].strip()


def _docstring(definition: Any) -> Any:
    match definition.body[:1]:
        case [ast.Expr(value=ast.Constant(value=str())) as found]:
            return found
    return None


def divide(path: str, tree: ast.Module, lines: list[str]) -> dict[ast.AST, int]:
    """Numbers the tree and the definitions outside functions, and makes their bodies report their reads.

    Their docstrings are emptied, so that nothing can depend on the words in them.
    """
    found = (node for node in own_statements(tree) if type(node) in DEFINITIONS)
    numbers: dict[Any, int] = {node: number for number, node in enumerate((tree, *found))}
    for definition, number in numbers.items():
        if docstring := _docstring(definition):
            docstring.value.value = ""
        if type(definition) in _FUNCTIONS and _starts_line(definition.body[0], lines):
            definition.body = Body(definition.body, Read(path, BODY, number))
    return numbers


def _last_line(node: ast.AST) -> int:
    return getattr(node, "end_lineno", 0) or max(map(_last_line, ast.iter_child_nodes(node)), default=0)


def _is_layout(line: str) -> bool:
    """Whether it is blank or a comment, unless it lies in a string."""
    return line.lstrip()[:1] in "#"


def _inner_lines(node: Any, lines: list[str]) -> range:
    """Those of a compound statement's header after the first; of a definition, only if one may be layout."""
    if type(node) is ast.If or type(node) is ast.While:
        return range(node.lineno + 1, _last_line(node.test) + 1)
    if type(node) is ast.match_case:
        return range(node.pattern.lineno + 1, _last_line(node.guard or node.pattern) + 1)
    first = node.lineno
    if isinstance(node, DEFINITIONS):
        first = node.decorator_list[0].lineno if node.decorator_list else first
        if not any(map(_is_layout, lines[first : node.body[0].lineno])):
            return range(0)
    fields = (held for name, held in ast.iter_fields(node) if name not in _BLOCKS)
    parts = (one for held in fields for one in (held if type(held) is list else [held]))
    return range(
        first + 1, max((_last_line(one) for one in parts if isinstance(one, ast.AST)), default=0) + 1
    )


def _up_to_comment(node: ast.stmt, lines: list[str]) -> str | None:
    """The statement's last line up to its end, unless more code follows there."""
    line = lines[_last_line(node) - 1].encode()
    code, rest = line[: node.end_col_offset], line[node.end_col_offset :]
    return code.decode() if _is_layout(rest.decode()) else None


class CodeLines(NamedTuple):
    """The outline or a body, without the comments, blank lines and docstrings between its statements."""

    texts: dict[int, str]  # of each line that is left, up to a comment that follows a simple statement
    inner: set[int]  # lines that continue a statement, and are kept whatever they hold
    text: str  # all of it, with a mark for each docstring


def code_lines(owner: Any, numbers: Iterable[int], lines: list[str]) -> CodeLines:
    """Of the tree or of a function, which has the lines with these numbers."""
    texts = {number: line for number in numbers if (line := lines[number - 1]).lstrip()[:1] not in "#"}
    inner: set[int] = set()
    commented, docstrings = [], [_docstring(owner)]
    for node in _statements(owner.body, lambda node: type(getattr(node, "body", None)) is Body):
        if type(node) in _BLOCKS_OF:
            inner.update(_inner_lines(node, lines))
            if type(node) is ast.ClassDef and type(owner) is ast.Module:
                docstrings.append(_docstring(node))
            continue
        if node.lineno != node.end_lineno:
            inner.update(range(node.lineno + 1, node.end_lineno + 1))
        if "#" in lines[node.end_lineno - 1]:
            commented.append(node)
    texts.update({number: lines[number - 1] for number in inner})
    for node in commented:
        texts[node.end_lineno] = _up_to_comment(node, lines) or texts[node.end_lineno]
    marks = {}
    for node in filter(None, docstrings):
        if _starts_line(node, lines) and _up_to_comment(node, lines):
            marks[node.lineno] = f'{" " * node.col_offset}""'
            for number in range(node.lineno, node.end_lineno + 1):
                del texts[number]
    return CodeLines(texts, inner, "\n".join([text for _, text in sorted((texts | marks).items())]))
