"""What the handlers of syntax see of the interpreter. It imports none of them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol, cast

from gradsight.domain.heap import Snapshot
from gradsight.domain.points import Frame, PathCondition, Site
from gradsight.domain.values import Class, Function, Scope, Value
from gradsight.interp.budget import Budget
from gradsight.interp.inlining import InliningPolicy
from gradsight.interp.summaries.inputs import NameReads
from gradsight.interp.summaries.summary import CallHistory
from gradsight.resolve.imports import ImportResolver
from gradsight.resolve.installed import InstalledTypes
from gradsight.results.crashes import CrashHandler
from gradsight.semantics.host import Host
from gradsight.source.file import Located, SourceFile
from gradsight.source.store import SourceStore
from gradsight.trace.tri import Tri


class Exit(NamedTuple):
    """A path that left by `return`, `break` or `continue`, waiting to be joined with the others."""

    state: Snapshot
    value: Value


@dataclass(slots=True)
class Activation:
    scope: Scope
    frame: Frame
    function: Function | None = None
    watched: bool = False  # its file is being explained
    returns: list[Exit] = field(default_factory=list)
    breaks: list[Exit] = field(default_factory=list)
    continues: list[Exit] = field(default_factory=list)
    on_yield: Callable[[Value], None] | None = None
    is_without_torch: bool = False  # a function of a file that never uses it
    handlers: tuple[str, ...] = ()  # the exceptions that its own innermost `try` catches

    @property
    def pending(self) -> int:
        return len(self.returns) + len(self.breaks) + len(self.continues)


class Observer(Protocol):
    """Is shown the values in the files that are being explained."""

    sees_expressions: bool
    needs_every_pass: bool  # so no forward pass is repeated from a recording

    def watches(self, file: SourceFile, part: Located | None = None) -> bool: ...
    def see(self, cx: Host, site: Site, value: Value, is_target: bool) -> None: ...
    def discard_since(self, time: int) -> None:
        """Drops what it saw in a call that has been abandoned."""


class Stop(NamedTuple):
    """Ends the top level early, after a statement that runs only once, if enough is known by then."""

    after: ast.stmt
    is_enough: Callable[[], bool]


class Stopped(BaseException):
    """The run has come to its `Stop`. Not an `Exception`, so that it is not taken for a crash."""


class LoopOutcome(NamedTuple):
    """What a loop came to in a run with as many passes as it needed."""

    executed: set[ast.AST]
    variables: dict[str, Tri]  # whether each that it assigns holds a tensor that requires grad
    carriers: set[object]  # the other places in which it left such a tensor


@dataclass(slots=True)
class LoopHistory:
    """What the earlier runs of one loop have shown, so that a later one can do with fewer passes."""

    varying: set[str] = field(default_factory=set)  # the variables whose values or lists its passes changed
    moves_only_data: bool = True
    outcomes: dict[tuple[Site | None, ...], list[LoopOutcome]] = field(default_factory=dict)  # by call stack


@dataclass(slots=True)
class Program:
    """What the entry points of one file share."""

    sources: SourceStore
    resolver: ImportResolver
    policy: InliningPolicy
    on_crash: CrashHandler
    stop: Stop | None = None
    left_code_out: bool = False  # some import or call of the workspace's code was not followed
    has_subclass_hooks: bool = False
    has_called_installed: bool = False  # other than from a stored summary
    modules: dict[str, Scope] = field(default_factory=dict)
    reached: dict[ast.AST, None] = field(default_factory=dict)  # definitions, in the order of first calls
    executed: set[ast.AST] = field(default_factory=set)  # statements
    defined: dict[ast.AST, tuple[Function | Class, Value]] = field(default_factory=dict)  # with decorators
    symbols: dict[tuple[str, Value, Value], Value] = field(default_factory=dict)
    loops: dict[tuple[ast.AST, bool | None, int | None], LoopHistory] = field(default_factory=dict)
    parameter_paths: dict[object, dict[int, frozenset[ast.AST]]] = field(default_factory=dict)
    calls: dict[Function, CallHistory] = field(default_factory=dict)


class Context(Host, Protocol):
    activation: Activation
    program: Program
    budget: Budget
    observer: Observer | None
    path_condition: PathCondition | None
    catching: bool
    handlers: tuple[str, ...]  # the names of the exceptions that enclosing blocks catch
    depth: int
    name_reads: NameReads | None  # from outer scopes, while a call is being recorded

    def eval(self, node: ast.expr) -> Value: ...
    def run(self, body: list[ast.stmt]) -> bool:
        """Whether some path reaches the end of the statements."""

    def assign(self, target: ast.expr, value: Value) -> None: ...
    def spend(self) -> None: ...
    def apart(self, installed: InstalledTypes) -> Context:
        """Another interpreter, which knows nothing of the workspace."""


PLACE: Final = ("place",)  # in the scope of a model's function: the user's code that stands for all of it


def site_of(cx: Context, node: ast.expr | ast.stmt) -> Site:
    scope = cx.activation.scope
    if not scope.file.is_model:
        return tuple.__new__(Site, (scope.file, node))  # twice as fast as the constructor
    while scope.file.is_model and scope.parent is not None:
        if PLACE in scope.slots:
            return cast(Site, scope.slots[PLACE])
        scope = scope.parent
    if scope.file.is_installed:  # its top level, which runs when the user's code first needs it
        return cx.site
    return Site(scope.file, node)
