"""Which statements of an imported module can wait until a name that they define is used.

The outline is found once for all the files that import the module, and each of them runs only what it uses.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable
from typing import NamedTuple

from gradsight.domain.values import Deferred
from gradsight.source.file import SourceFile, cached_on_file
from gradsight.source.usage import own_nodes

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Outline(NamedTuple):
    waiting: dict[str, Deferred]  # by each name that they define
    eager: list[ast.stmt]


class _Effects(NamedTuple):
    """Of one statement of the top level."""

    bound: list[str]
    filled: set[str]  # the names whose objects it changes
    does_more: bool


def _inner_statements(statement: ast.stmt) -> list[ast.stmt]:
    inner = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.stmt)]
    return inner + [part for handler in getattr(statement, "handlers", ()) for part in handler.body]


def bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _Definition):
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


def _owner_of(place: ast.expr) -> str:
    """`table` in `table[key].size`. It is empty where that is no name."""
    while isinstance(place, ast.Attribute | ast.Subscript):
        place = place.value
    return getattr(place, "id", "")


def _changed_places(statement: ast.stmt) -> list[ast.expr] | None:
    """Where it stores, or the method that it calls for its effect. None if it may do more."""
    match statement:
        case ast.Assign(targets=targets) | ast.Delete(targets=targets):
            return [part for target in targets for part in getattr(target, "elts", [target])]
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
            return [target]
        case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
            return [method]
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return None if names[0].name == "*" else []
        case ast.If() | ast.Try() | ast.For():
            inner = list(map(_changed_places, _inner_statements(statement)))
            return None if None in inner else [place for places in inner for place in places or ()]
        case ast.Expr(value=ast.Constant()) | ast.Pass() | ast.Raise() | ast.Break() | ast.Continue():
            return []
    return [] if isinstance(statement, _Definition) else None


def _effects(statement: ast.stmt, is_program: bool) -> _Effects:
    bound = bound_names(statement)
    if is_program:  # all that it does on import counts, and a decorator may register its definition
        return _Effects(
            bound, set(), not isinstance(statement, _Definition) or bool(statement.decorator_list)
        )
    if isinstance(statement, ast.Import | ast.ImportFrom):
        # A plain module may be imported for what it does.
        in_package = type(statement) is ast.ImportFrom and (
            statement.level or "." in (statement.module or "")
        )
        return _Effects(bound, set(), not in_package or bound == ["*"])
    places = _changed_places(statement)
    filled = {_owner_of(place) for place in places or () if type(place) is not ast.Name}
    return _Effects(bound, filled, places is None)


def _imported_names(statements: Iterable[ast.stmt]) -> set[str]:
    names: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            names.update(bound_names(statement))
        elif not isinstance(statement, _Definition):
            names |= _imported_names(_inner_statements(statement))
    return names


def _names_read(node: ast.AST) -> set[str]:
    return {part.id for part in own_nodes(node) if type(part) is ast.Name}


def _ties(body: list[ast.stmt], effects: list[_Effects], own: set[str]) -> list[set[str]]:
    """For each statement, the names whose statements have to run in order with it."""
    ties = [{*effect.bound, *effect.filled & own} for effect in effects]
    writers: dict[str, list[int]] = {}
    for index, names in enumerate(ties):
        for name in names:
            writers.setdefault(name, []).append(index)
    changing = [name for name, indices in writers.items() if len(indices) > 1]
    if not changing:
        return ties
    reads = [_names_read(statement) & own for statement in body]
    # What is put into an object may as well go into those that it was made from.
    filled = list({name for effect in effects for name in effect.filled & own})
    for name in filled:
        for index in writers[name]:
            ties[index] |= reads[index]
            filled += reads[index].difference(filled)
    for index, names in enumerate(reads):
        ties[index] |= {name for name in names if writers[name][-1] > index}
        if names and effects[index].does_more:  # the file's functions may read any name
            ties[index] |= {name for name in changing if writers[name][0] < index < writers[name][-1]}
    return ties


def _groups(ties: list[set[str]]) -> list[list[int]]:
    """Of the statements that are tied to one another, directly or not."""
    tied: dict[str, list[int]] = {}
    for index, names in enumerate(ties):
        for name in names:
            tied.setdefault(name, []).append(index)
    groups, left = [], set(range(len(ties)))
    while left:
        group = [left.pop()]
        for index in group:
            found = left.intersection(other for name in ties[index] for other in tied.pop(name, ()))
            group += found
            left -= found
        groups.append(sorted(group))
    return sorted(groups)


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
    body = file.tree.body
    effects = [_effects(statement, is_program) for statement in body]
    own = set() if is_program else _top_level_names(file) - _imported_names(body)
    waiting, eager = {}, []
    for group in _groups(_ties(body, effects, own)):
        if any(effects[index].does_more or not effects[index].filled <= own for index in group):
            eager += group
        else:
            names = tuple(dict.fromkeys(name for index in group for name in effects[index].bound))
            waiting.update(dict.fromkeys(names, Deferred([body[index] for index in group], names)))
    return Outline(waiting, [body[index] for index in sorted(eager)])


@cached_on_file
def methods_that_can_wait(file: SourceFile) -> set[ast.stmt]:
    """Those whose decorators can run when the method is first used, as they rest on nothing in the class."""
    found: set[ast.stmt] = set()
    for cls in (statement for statement in file.tree.body if type(statement) is ast.ClassDef):
        members = {name for statement in cls.body for name in bound_names(statement)}
        used = {s: set().union(*map(_names_read, getattr(s, "decorator_list", [s]))) for s in cls.body}
        used_in_class = set().union(*used.values())
        for method in (statement for statement in cls.body if type(statement) is ast.FunctionDef):
            is_needed = method.name.startswith("__") or method.name in used_in_class
            is_cheap = all(hasattr(builtins, name) for name in used[method])
            if not (is_needed or is_cheap or used[method] & members):
                found.add(method)
    return found


@cached_on_file
def _top_level_names(file: SourceFile) -> set[str]:
    return {name for statement in file.tree.body for name in bound_names(statement)}


def binds_by_name(file: SourceFile, name: str) -> bool:
    return name in _top_level_names(file)


def may_define(file: SourceFile, name: str) -> bool:
    return not _top_level_names(file).isdisjoint((name, "*"))
