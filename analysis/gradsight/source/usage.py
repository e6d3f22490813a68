"""An index of what a piece of syntax mentions. Comments, strings and layout have no part in it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from gradsight.source.file import SourceFile, cached_on_file, trait

_CLOSURES: Final = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp})


class Usage(NamedTuple):
    """Of one node, with the definitions inside it."""

    names: dict[str, None]  # that it reads, in a fixed order
    bound: set[str]  # that it assigns, deletes or takes as parameters
    outer: dict[str, None]  # that it declares `global` or `nonlocal`
    attributes: set[str]  # of any object, and the keywords of calls
    stores: list[tuple[str, str]]  # ("self", "cache") for `self.cache = …`; the first is "" unless a name
    calls: set[str]  # the last name of each callee: "backward" for `loss.backward()`
    bare_calls: set[str]  # the same, of the calls that have no arguments
    kinds: set[type]  # of its nodes
    closures: list[ast.AST]  # the functions, lambdas and generator expressions inside it
    size: int  # about the number of its nodes

    def mentions(self, name: str) -> bool:
        return name in self.names or name in self.attributes


def last_name(node: ast.expr | None) -> str:
    """`KeyError` in `errors.KeyError(name)`."""
    node = node.func if type(node) is ast.Call else node
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


@cached_on_file
def usage_of(file: SourceFile, root: ast.AST) -> Usage:
    usage = Usage({}, set(), {}, set(), [], set(), set(), set(), [], 0)
    names, bound, attributes = usage.names, usage.bound, usage.attributes
    pending: list[Any] = [root]
    for node in pending:  # three times as fast as `ast.walk`
        kind = type(node)
        if kind is ast.Name:
            if type(node.ctx) is ast.Load:
                names[node.id] = None
            else:
                bound.add(node.id)
        elif kind is ast.Attribute:
            attributes.add(node.attr)
            pending.append(node.value)
            if type(node.ctx) is ast.Store:
                usage.stores.append((getattr(node.value, "id", ""), node.attr))
        elif kind is ast.Call:
            callee = node.func
            name = callee.attr if type(callee) is ast.Attribute else getattr(callee, "id", "")
            usage.calls.add(name)
            if not (node.args or node.keywords):
                usage.bare_calls.add(name)
            pending += (callee, *node.args, *node.keywords)
        elif kind is ast.keyword:
            attributes.add(node.arg or "")
            pending.append(node.value)
        elif kind is ast.arg:
            bound.add(node.arg)
        elif kind is ast.Global or kind is ast.Nonlocal:
            usage.outer.update(dict.fromkeys(node.names))
        elif kind is not ast.Constant and isinstance(node, ast.AST):
            if kind in _CLOSURES and node is not root:
                usage.closures.append(node)
            for field in node._fields:
                if isinstance(child := getattr(node, field, None), list):
                    pending += child
                elif child is not None:
                    pending.append(child)
    usage.kinds.update(map(type, pending))
    return usage._replace(size=len(pending))


@trait
def free_names(file: SourceFile, function: ast.AST) -> list[str]:
    """Those that it reads from outside."""
    usage = usage_of(file, function)
    return [name for name in usage.names if name not in usage.bound or name in usage.outer]


@trait
def outer_names(file: SourceFile, function: ast.AST) -> list[str]:
    return list(usage_of(file, function).outer)


def own_nodes(statement: ast.AST) -> Iterator[ast.AST]:
    """Without the insides of the functions and classes that it defines."""
    pending = [statement]
    for node in pending:
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def parts_of(definition: ast.AST) -> list[ast.AST]:
    """The statements of a file or a class, with those of inner classes, so that each is indexed only once."""
    if not isinstance(definition, ast.Module | ast.ClassDef):
        return [definition]
    return [part for statement in definition.body for part in parts_of(statement)]


@cached_on_file
def statements_of(file: SourceFile) -> list[tuple[ast.stmt, bool]]:
    """Each statement of the file, and whether it is inside a function. Far cheaper than a whole walk."""
    pending: list[tuple[Any, bool]] = [(statement, False) for statement in file.tree.body]
    for node, in_function in pending:
        if hasattr(node, "body") or type(node) is ast.Match:
            inside = in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            for block in ("body", "orelse", "finalbody", "handlers", "cases"):
                pending += [(inner, inside) for inner in getattr(node, block, ())]
    return [found for found in pending if isinstance(found[0], ast.stmt)]
