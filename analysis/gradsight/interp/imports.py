"""Import statements and `importlib`: which modules run at once, for what they do when they are imported.

A program's imports run in Python's order, up to a limit. Beyond it, and in a package's other files, a module
runs when a name from it is first used, and what it may have registered is unknown.
"""

from __future__ import annotations

import ast
import os
from importlib.util import resolve_name
from typing import Final

from gradsight.domain.values import NONE, List, Tuple, Value
from gradsight.interp.context import Context
from gradsight.interp.registries import note_code_left_out
from gradsight.interp.scopes import MOST_STARS, bind_alias, bind_import, imported_module, scope_of
from gradsight.resolve.modules import FoundModule
from gradsight.semantics.dispatch import call_external
from gradsight.semantics.host import Arguments, Module, as_str, flag
from gradsight.semantics.python.paths import modules_in
from gradsight.semantics.selection import note_selector
from gradsight.source.file import SourceFile, cached_on_file
from gradsight.source.usage import last_name

DYNAMIC_IMPORTS: Final = ("importlib.", "pkgutil.", "runpy.", "imp.", "__import__", "exec")


@cached_on_file
def _type_only_imports(file: SourceFile) -> set[ast.AST]:
    guarded = (s for s in file.tree.body if type(s) is ast.If and last_name(s.test) == "TYPE_CHECKING")
    return {statement for block in guarded for statement in block.body}


@cached_on_file
def _gathers_a_library(file: SourceFile) -> bool:
    stars = [s for s in file.tree.body if type(s) is ast.ImportFrom and s.names[0].name == "*"]
    return len(stars) > MOST_STARS


def _run_now(cx: Context, module: FoundModule) -> bool:
    program, policy = cx.program, cx.program.policy
    if module.path is None or module.path in program.modules:
        return True
    # The entry file's own package would import that file again, before it has defined anything.
    if module.folder is not None and policy.entry.path.startswith(os.path.join(module.folder, "")):
        return False
    scope = scope_of(cx, module) if policy.affords_imports() else None
    if scope is not None:
        policy.count_import(scope.file)
    return scope is not None


def _run_side_effects(cx: Context, name: str, level: int, members: list[str]) -> None:
    """Of the module, of the packages around it, and of the members that are modules themselves."""
    file, resolver = cx.activation.scope.file, cx.program.resolver
    if not cx.program.policy.is_program:
        note_code_left_out(cx)
        return
    parts = name.split(".") if name else []
    steps = range(0 if level else 1, len(parts) + 1)
    chain = [resolver.resolve(".".join(parts[:count]), level, file.path) for count in steps]
    runs = cx.path_condition is None and not _gathers_a_library(file)
    complete = True
    for module in filter(None, chain):
        complete &= runs and _run_now(cx, module)
    if chain and (package := chain[-1]) is not None:
        scope = cx.program.modules.get(package.path or "")
        for member in members:
            is_bound = scope is not None and scope is not cx.activation.scope and member in scope.slots
            if not is_bound and (child := resolver.submodule(package, member)) is not None:
                complete &= runs and _run_now(cx, child)
    if not complete:
        note_code_left_out(cx)


def _import(cx: Context, node: ast.stmt, name: str, level: int, members: list[str]) -> None:
    """A plain module beside a script always runs, whatever the limit."""
    file = cx.activation.scope.file
    if file.is_model:
        return
    if not level and "." not in name:
        module = imported_module(cx, name, 0, file.path)
        if type(module) is Module and module.found.folder is None:
            scope_of(cx, module.found)
            return
    if node not in _type_only_imports(file):
        _run_side_effects(cx, name, level, members)


def run_import(cx: Context, node: ast.Import) -> bool:
    scope = cx.activation.scope
    for alias in node.names:
        _import(cx, node, alias.name, 0, [])
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        module = imported_module(cx, name, 0, scope.file.path)
        bind_import(cx, scope, alias.asname or name, lambda module=module: module)  # type: ignore[misc]
    return True


def run_import_from(cx: Context, node: ast.ImportFrom) -> bool:
    scope, name = cx.activation.scope, node.module or ""
    _import(cx, node, name, node.level, [alias.name for alias in node.names if alias.name != "*"])
    for alias in node.names:
        if alias.name == "*":
            scope.stars += (imported_module(cx, name, node.level, scope.file.path),)
        else:
            bind_alias(cx, scope, node, alias)
    return True


def _requested_module(arguments: Arguments) -> str | None:
    name = as_str(arguments.get(0, "name"))
    try:
        return resolve_name(name, as_str(arguments.get(1, "package"))) if name else None
    except ImportError:  # a relative name, and the package is not known
        return None


def _package_modules(cx: Context, arguments: Arguments) -> Value | None:
    folders = arguments.get(0, "path")
    if len(arguments.values()) > 1 or not isinstance(folders, List | Tuple) or len(folders.items.values) != 1:
        return None
    return modules_in(cx, folders.items.values[0])


def import_dynamically(cx: Context, function: str, arguments: Arguments) -> Value:
    if function == "pkgutil.iter_modules" and (listed := _package_modules(cx, arguments)) is not None:
        return listed
    name = _requested_module(arguments) if function in ("importlib.import_module", "__import__") else None
    if name is None or "level" in arguments.keywords or len(arguments.positional) > 4:
        note_code_left_out(cx)
        return call_external(cx, function, arguments)
    importer = cx.activation.scope.file.path
    if type(module := imported_module(cx, name, 0, importer)) is Module:
        _run_side_effects(cx, name, 0, [])
    note_selector(cx, arguments.get(0, "name") or NONE, module)
    if function == "__import__" and not flag(cx, arguments, 3, "fromlist", False):
        return imported_module(cx, name.partition(".")[0], 0, importer)
    return module
