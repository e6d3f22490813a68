"""A file's exports: those of its names that may lead to some code. With `WHOLE` among them, any may."""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import NamedTuple

from gradsight.source.file import SourceFile, cached_on_file
from gradsight.source.outline import own_statements
from gradsight.source.usage import statements_of, usage_of
from gradsight.workspace.users import WHOLE


class _Names(NamedTuple):
    imported: list[ast.alias]
    defined: frozenset[str]  # at its top level, other than as constants
    handed: frozenset[str]  # read by statements of its top level that are more than a definition


@cached_on_file
def _names_in(file: SourceFile) -> _Names:
    imports = (one for one, _ in statements_of(file) if isinstance(one, ast.Import | ast.ImportFrom))
    statements, defined, handed = own_statements(file.tree), set(), set[str]()
    members = {member for one in statements if type(one) is ast.ClassDef for member in own_statements(one)}
    for statement in statements:
        match statement:
            case _ if statement in members:
                pass
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                defined.add(statement.name)
            case ast.Assign(value=ast.Constant()) | ast.If() | ast.Try():
                pass
            case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()):
                defined |= usage_of(file, statement).bound
            case _:
                defined |= usage_of(file, statement).bound
                handed.update(usage_of(file, statement).names)
    return _Names([alias for one in imports for alias in one.names], frozenset(defined), frozenset(handed))


@cached_on_file
def _members_read(file: SourceFile, name: str) -> set[str] | None:
    """None if the name is also read as a whole, as by `getattr`."""
    nodes = list(ast.walk(file.tree))
    members = {node.value: node.attr for node in nodes if type(node) is ast.Attribute}
    reads = [node for node in nodes if type(node) is ast.Name and node.id == name]
    return {members[read] for read in reads} if all(read in members for read in reads) else None


def own_exports(file: SourceFile) -> set[str]:
    return {WHOLE, *_names_in(file).defined}


def exports_through(file: SourceFile, taken: Collection[str], module: str, given: set[str]) -> set[str]:
    """If it takes these names, or `*` or the module's own, from a module with the given exports."""
    aliases, defined, handed = _names_in(file)
    used = given - defined if "*" in taken else set()
    bound = set(used)
    for alias in aliases:
        parts = alias.name.split(".")
        if any(part in taken for part in (parts[-1:] if alias.asname else parts)) and parts != ["*"]:
            bound.add(name := alias.asname or parts[0])
            is_module = WHOLE not in given and module == (parts[-1] if alias.asname else parts[0])
            members = _members_read(file, name) if is_module else None
            if members is None or not members.isdisjoint({"__dict__", *given}):
                used.add(name)
    # What its top level hands to others may reach any name that it imports, as a registry's.
    return (bound | defined if used else bound) - {WHOLE} | (set() if used.isdisjoint(handed) else {WHOLE})
