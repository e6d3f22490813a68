"""Names: looking them up, binding them, and running the modules that they come from."""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final

from gradsight.domain.events import EventLog
from gradsight.domain.heap import ABSENT
from gradsight.domain.joins import Joiner
from gradsight.domain.points import Frame, Mode
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    Class,
    Const,
    Deferred,
    External,
    PossiblyUnbound,
    Scope,
    Tuple,
    Union,
    Unknown,
    Value,
    external,
    module_of,
)
from gradsight.interp.budget import Budget
from gradsight.interp.context import Activation, Context
from gradsight.interp.module_outline import (
    binds_by_name,
    defines_subclass_hook,
    may_define,
    outline_of,
)
from gradsight.interp.registries import note_code_left_out, open_registries, open_registry
from gradsight.interp.traits import is_plain_table
from gradsight.interp.truth import resolved
from gradsight.resolve.modules import FoundModule
from gradsight.semantics.dispatch import is_modelled, stands_for_source
from gradsight.semantics.host import MODE, Module, as_str, unknown
from gradsight.semantics.names import canonical
from gradsight.source.errors import UnreadableSource
from gradsight.source.file import SourceFile
from gradsight.source.usage import usage_of

MOST_STARS: Final = 24  # searching more would load a whole library for one name
NEED_A_LOOK: Final = frozenset({PossiblyUnbound, Union, Tensor, Unknown})
_LARGEST_EAGER_TABLE: Final = 24  # nodes of its syntax tree
_LARGEST_IMPORTED_TABLE: Final = 300  # likewise; only a program builds a larger one
_IMPORT_STEPS: Final = 20_000
_STEPS_OF_ALL_IMPORTS: Final = 100_000
_DEEPEST_IMPORT: Final = 1 << 16  # each nested import halves the heap's epoch


def module_scope(cx: Context, file: SourceFile, name: str) -> Scope:
    scope = cx.program.modules[file.path] = Scope(cx.heap.epoch, file, None)
    scope.slots.update(__name__=Const(name), __file__=Const(file.path))
    folder, base = os.path.split(file.path)
    if base == "__init__.py":
        scope.slots.update(__package__=Const(name), __path__=Tuple.of(Const(folder)))
    elif "." in name:
        scope.slots["__package__"] = Const(name.rpartition(".")[0])
    return scope


def as_if_at_import(cx: Context, file: SourceFile, action: Callable[[], object]) -> None:
    """Runs part of a module as if that had happened before anything else, and so on every path."""
    heap, world, policy = cx.heap, cx.world.slots, cx.program.policy
    saved = cx.activation, cx.site, cx.path_condition, cx.loop, cx.catching, cx.handlers, cx.budget
    epoch, position, mode = heap.epoch, len(heap.trail), world[MODE]
    annotated, without_torch = len(heap.annotations), policy.steps_without_torch
    log, import_steps = cx.log, policy.import_steps
    if file.is_installed:  # its definitions are not events of the program
        cx.log = EventLog(log.path)
    heap.epoch //= 2  # older than every snapshot that is waiting
    scope = cx.program.modules[file.path]
    cx.activation = Activation(
        scope, Frame(""), watched=cx.observer is not None and cx.observer.watches(file)
    )
    cx.path_condition, cx.loop, cx.catching, world[MODE] = None, None, False, Mode()
    cx.handlers, cx.budget = (), Budget(_IMPORT_STEPS)
    try:
        action()
    finally:
        policy.import_steps += cx.budget.spent + cx.budget.wasted
        if file.is_installed:
            cx.log, policy.import_steps = log, import_steps
        policy.steps_without_torch = without_torch  # those are for the code that the program calls
        cx.activation, cx.site, cx.path_condition, cx.loop, cx.catching, cx.handlers, cx.budget = saved
        heap.epoch = epoch
        del heap.trail[position:], heap.annotations[annotated:]
        if world[MODE].enabled:
            world[MODE] = mode


def _is_registration(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Name())):
            return True
    return False


def _run_installed_module(cx: Context, scope: Scope, module: str) -> None:
    """Only what is used runs, so each table that other code fills may hold more."""
    outline = outline_of(scope.file, False)
    modelled = {name for name in outline.waiting if stands_for_source(f"{module}.{name}")}
    scope.slots.update({name: external(f"{module}.{name}") for name in modelled})
    scope.waiting = {name: deferred for name, deferred in outline.waiting.items() if name not in modelled}
    cx.run([statement for statement in outline.eager if not _is_registration(statement)])
    open_registries(cx, scope)


def _is_subclass(statement: ast.stmt) -> bool:
    return type(statement) is ast.ClassDef and bool(statement.bases or statement.keywords)


def _take(scope: Scope, deferred: Deferred) -> list[str]:
    """Its names wait no longer. Gives those that did."""
    return [name for name in deferred.names if scope.waiting and scope.waiting.pop(name, None)]


def _run_module(cx: Context, scope: Scope) -> None:
    outline = outline_of(scope.file, cx.program.policy.is_program or cx.activation.watched)
    scope.waiting = dict(outline.waiting)
    cx.run(outline.eager)
    if not cx.program.policy.is_program:
        note_code_left_out(cx)
    elif cx.program.has_subclass_hooks or defines_subclass_hook(scope.file):
        cx.program.has_subclass_hooks = True  # so defining a class may register it
        for name, (statements, _) in outline.waiting.items():
            if name in scope.waiting and any(map(_is_subclass, statements)):
                _take(scope, scope.waiting[name])
                cx.run(statements)
    if cx.program.left_code_out:
        open_registries(cx, scope)


def _is_long_table(file: SourceFile, statement: ast.stmt, most_nodes: int) -> bool:
    is_long = type(statement) is ast.Assign and usage_of(file, statement).size > most_nodes
    return is_long and is_plain_table(file, statement)


def run_top_level(cx: Context) -> None:
    """Of the entry file. In a library, a long table of settings is built only if it is used."""
    scope, body = cx.activation.scope, cx.activation.scope.file.tree.body
    can_wait = not (cx.program.policy.is_program or cx.activation.watched)
    if tables := [s for s in body if can_wait and _is_long_table(scope.file, s, _LARGEST_EAGER_TABLE)]:
        waiting, are_tables = outline_of(scope.file, False).waiting, set(tables).issuperset
        scope.waiting = {name: one for name, one in waiting.items() if are_tables(one.statements)}
        later = {statement for deferred in scope.waiting.values() for statement in deferred.statements}
        body = [statement for statement in body if statement not in later]
    cx.run(body)


def _run_waiting(cx: Context, scope: Scope, deferred: Deferred) -> None:
    names = _take(scope, deferred)
    assigned_since = {name: scope.slots[name] for name in deferred.names if name in scope.slots}
    as_if_at_import(cx, scope.file, lambda: cx.run(deferred.statements))
    is_incomplete = cx.program.left_code_out and scope.file is not cx.program.policy.entry
    if is_incomplete or scope.file.is_installed:
        for name in names:
            open_registry(cx, scope, name)
    scope.slots.update(assigned_since)


def _define_now(cx: Context, scope: Scope, name: str) -> None:
    assert scope.waiting is not None
    deferred, policy = scope.waiting[name], cx.program.policy
    statement = deferred.statements[0] if len(deferred.statements) == 1 else None
    builds_tables = policy.is_program or scope.file is policy.entry
    if isinstance(statement, ast.ImportFrom):
        alias = next(alias for alias in statement.names if (alias.asname or alias.name) == name)
        del scope.waiting[name]
        bind_alias(cx, scope, statement, alias)
    elif statement and not builds_tables and _is_long_table(scope.file, statement, _LARGEST_IMPORTED_TABLE):
        del scope.waiting[name]
        scope.slots[name] = unknown(cx, f"`{name}` is too long a table to build for each file of a package")
    elif can_import(cx):
        _run_waiting(cx, scope, deferred)


def can_import(cx: Context) -> bool:
    return cx.heap.epoch >= _DEEPEST_IMPORT


def scope_of(cx: Context, found: FoundModule) -> Scope | None:
    """Runs the module when it is first needed."""
    if found.path is None or not can_import(cx):
        return None
    if found.path not in cx.program.modules:
        if cx.program.policy.import_steps > _STEPS_OF_ALL_IMPORTS:
            return None
        try:
            file = (cx.installed if found.is_installed else cx.program.sources).read(found.path)
        except UnreadableSource:
            return None
        scope = module_scope(cx, file, found.name)
        scope.epoch = 0
        run = partial(_run_installed_module, module=found.name) if file.is_installed else _run_module
        as_if_at_import(cx, file, partial(run, cx, scope))
    return cx.program.modules[found.path]


def _in_scope(cx: Context, scope: Scope, name: str, seen: set[Scope] | None = None) -> Value | None:
    if scope.waiting and name in scope.waiting and name not in scope.slots:
        _define_now(cx, scope, name)
    value: Value | None = scope.slots.get(name)
    if value is not None and type(value) is not PossiblyUnbound:
        return value
    imported = scope.imports[name]() if scope.imports and name in scope.imports else None
    if value is None and type(imported) is External and scope.parent is None:
        scope.slots[name] = imported  # only a short cut, so it needs no journal
    if value is not None:
        return value.value if imported is None else Joiner(cx).values(imported, value.value)
    return imported or (_from_stars(cx, scope, name, seen or set()) if scope.stars else None)


def _may_define(cx: Context, module: FoundModule, name: str) -> bool:
    """The tree decides. A file that does not even spell the name is spared the parse."""
    sources = cx.program.sources
    try:
        if module.is_installed:
            return module.path is not None and may_define(cx.installed.read(module.path), name)
        path = module.path
        return path is not None and sources.may_bind(path, name) and may_define(sources.read(path), name)
    except UnreadableSource:
        return False


def has_too_many_stars(cx: Context, scope: Scope) -> bool:
    return len(scope.stars) > MOST_STARS * (4 if cx.program.policy.is_program else 1)


def _from_stars(cx: Context, scope: Scope, name: str, seen: set[Scope]) -> Value | None:
    seen.add(scope)
    if has_too_many_stars(cx, scope):
        return None
    for star in reversed(scope.stars):
        if type(star) is External:
            if is_modelled(canonical(f"{star.name}.{name}")) and not hasattr(builtins, name):
                return cx.load(star, name)
        elif type(star) is Module and not name.startswith("_") and _may_define(cx, star.found, name):
            source = scope_of(cx, star.found)
            if source is not None and source not in seen and (value := _in_scope(cx, source, name, seen)):
                return value
    return None


def load_name(cx: Context, name: str) -> Value:
    scope: Scope | None = cx.activation.scope
    while scope is not None:
        value: Value | None = scope.slots.get(name)
        if value is None or type(value) is PossiblyUnbound:
            value = (
                _in_scope(cx, scope, name) if value or scope.imports or scope.waiting or scope.stars else None
            )
        if value is not None:
            if cx.name_reads is not None and scope is not cx.activation.scope:
                cx.name_reads.variables[scope, name] = value
            if type(value) is Tensor or type(value) is Union:
                return value if value.choice is None else resolved(cx, value)
            return (type(value) is Unknown and value.module is not None and module_of(value)) or value
        scope = scope.parent
    if hasattr(builtins, name) and (name == "__import__" or not name.startswith("__")):
        return external(name)
    return unknown(cx, f"`{name}` is not defined in any code that was read")


def eval_name(cx: Context, node: ast.Name) -> Value:
    return load_name(cx, node.id)


def store_name(cx: Context, name: str, value: Value) -> None:
    scope = cx.activation.scope
    if scope.outer_names is not None:
        scope = scope.outer_names.get(name, scope)
    cx.heap.write(scope, name, value)


def declare_outer(cx: Context, node: ast.Global | ast.Nonlocal) -> bool:
    scope = cx.activation.scope
    for name in node.names:
        owner = scope.parent or scope
        while owner.parent is not None and (type(node) is ast.Global or name not in owner.slots):
            owner = owner.parent
        scope.outer_names = {**(scope.outer_names or {}), name: owner}
    return True


def _must_run_for_submodule(cx: Context, package: FoundModule, name: str) -> bool:
    """Outside a program, a package's `__init__.py` matters only if it gives the name another meaning."""
    if cx.program.policy.is_program or package.is_installed or package.path in cx.program.modules:
        return True
    try:
        return package.path is not None and binds_by_name(cx.program.sources.read(package.path), name)
    except UnreadableSource:
        return False


def module_attribute(cx: Context, module: Module, name: str) -> Value:
    child = cx.program.resolver.submodule(module.found, name)
    if child is not None and not _must_run_for_submodule(cx, module.found, name):
        return Module(child)
    scope = scope_of(cx, module.found)
    # A submodule spares the search through a package's star imports, which would load them all.
    if scope is not None and (child is None or scope.binds(name)):
        if (value := _in_scope(cx, scope, name)) is not None:
            if cx.name_reads is not None:
                cx.name_reads.variables[scope, name] = value
            return value
    return (
        Module(child)
        if child
        else unknown(cx, f"`{module.found.name}.{name}` is not defined in any code that was read")
    )


def _in_same_package(cx: Context, name: str, level: int, importer: Scope) -> FoundModule | None:
    """Of an installed module's import. Other packages are entered as they are from the user's code."""
    own = as_str(importer.slots.get("__package__") or importer.slots["__name__"]) or ""
    parts = own.split(".")
    dotted = ".".join([*parts[: len(parts) - level + 1], *filter(None, [name])]) if level else name
    return cx.installed.module(dotted) if dotted.partition(".")[0] == parts[0] else None


def imported_module(cx: Context, name: str, level: int, importer: str) -> Value:
    scope = cx.program.modules.get(importer)
    if scope is not None and scope.file.is_model:
        found = _in_same_package(cx, name, level, scope) if scope.file.is_installed else None
    else:
        found = cx.program.resolver.resolve(name, level, importer)
    if found is not None:
        return Module(found)
    return (
        unknown(cx, f"the module `{'.' * level}{name}` was not found") if level else external(canonical(name))
    )


@dataclass(slots=True)
class _Import:
    """An imported name, which is resolved when it is first used."""

    cx: Context
    load: Callable[[], Value]
    other: Callable[[], Value | None] | None  # what another branch has bound to the name
    found: Value | None = None
    is_resolving: bool = False  # there is an import cycle, or a package imports its own submodule

    def __call__(self) -> Value | None:
        if self.found is None and not self.is_resolving:
            self.is_resolving = True
            try:
                earlier, loaded = self.other() if self.other else None, self.load()
                self.found = loaded if earlier is None else Joiner(self.cx).values(earlier, loaded)
            finally:
                self.is_resolving = False
        return self.found


def bind_import(cx: Context, scope: Scope, name: str, load: Callable[[], Value]) -> None:
    if scope.imports is None:
        scope.imports = {}
    scope.imports[name] = _Import(
        cx, load, scope.imports.get(name) if cx.path_condition is not None else None
    )
    if name in scope.slots:
        cx.heap.write(scope, name, ABSENT)


def _imported_member(cx: Context, scope: Scope, node: ast.ImportFrom, name: str) -> Value:
    script = cx.program.modules[cx.program.policy.entry.path]
    if scope.parent is not None and scope.file is script.file and not node.level:
        # A script may import from itself, so that pickles name its classes by the file.
        is_own = os.path.basename(scope.file.path) == f"{node.module}.py"
        if is_own and type(found := script.slots.get(name)) is Class:
            return found
    return cx.load(imported_module(cx, node.module or "", node.level, scope.file.path), name)


def bind_alias(cx: Context, scope: Scope, node: ast.ImportFrom, alias: ast.alias) -> None:
    bind_import(cx, scope, alias.asname or alias.name, partial(_imported_member, cx, scope, node, alias.name))
