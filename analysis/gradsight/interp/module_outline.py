"""Which statements of an imported module can wait until the name that they define is used."""

from __future__ import annotations

import ast
from collections import Counter
from typing import NamedTuple

from gradsight.source.file import SourceFile, cached_on_file


class Outline(NamedTuple):
    waiting: dict[str, ast.stmt]  # by the name that it defines
    eager: list[ast.stmt]


def _inner_statements(statement: ast.stmt) -> list[ast.stmt]:
    inner = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.stmt)]
    return inner + [part for handler in getattr(statement, "handlers", ()) for part in handler.body]


def bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Assign):
        names = (node for target in statement.targets for node in ast.walk(target))
        return [name.id for name in names if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)]
    if isinstance(statement, ast.Expr):
        return []
    target = getattr(statement, "target", None)
    own = [node.id for node in ast.walk(target) if isinstance(node, ast.Name)] if target else []
    return own + [name for child in _inner_statements(statement) for name in bound_names(child)]


def _only_defines(statement: ast.stmt) -> bool:
    """Whether it binds names and changes nothing else, as a block that tries an optional import does."""
    if isinstance(statement, ast.If | ast.Try):
        return all(map(_only_defines, _inner_statements(statement)))
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return statement.names[0].name != "*"
    return type(statement) is ast.Pass or _can_wait(statement, False)


def _can_wait(statement: ast.stmt, is_program: bool) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return not (statement.decorator_list and is_program)
    if isinstance(statement, ast.ImportFrom):
        # A plain module may be imported for what it does.
        in_package = statement.level > 0 or "." in (statement.module or "")
        return not is_program and in_package and statement.names[0].name != "*"
    if isinstance(statement, ast.Assign):
        return not is_program and len(statement.targets) == 1 and type(statement.targets[0]) is ast.Name
    return not is_program and isinstance(statement, ast.If | ast.Try) and _only_defines(statement)


@cached_on_file
def defines_subclass_hook(file: SourceFile) -> bool:
    """Whether one of its classes has a metaclass or an `__init_subclass__`."""
    return any(
        any(keyword.arg == "metaclass" for keyword in cls.keywords)
        or any(getattr(member, "name", "") == "__init_subclass__" for member in cls.body)
        for cls in file.tree.body
        if type(cls) is ast.ClassDef
    )


@cached_on_file
def outline_of(file: SourceFile, is_program: bool) -> Outline:
    """Only a name that one statement binds can wait, since the order of statements does not matter to it."""
    bound = [(statement, bound_names(statement)) for statement in file.tree.body]
    counts = Counter(name for _, names in bound for name in set(names))
    outline = Outline({}, [])
    for statement, names in bound:
        if _can_wait(statement, is_program) and all(counts[name] == 1 for name in names):
            outline.waiting.update(dict.fromkeys(names, statement))
        else:
            outline.eager.append(statement)
    return outline


@cached_on_file
def _top_level_names(file: SourceFile) -> set[str]:
    return {name for statement in file.tree.body for name in bound_names(statement)}


def binds_by_name(file: SourceFile, name: str) -> bool:
    return name in _top_level_names(file)


def may_define(file: SourceFile, name: str) -> bool:
    return not _top_level_names(file).isdisjoint((name, "*"))
