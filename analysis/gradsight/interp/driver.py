"""The interpreter's state and its dispatch on syntax. It alone imports all the handlers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, Final

from gradsight.domain.events import EventLog
from gradsight.domain.heap import Cell, Heap
from gradsight.domain.points import Frame, LoopPass, Mode, PathCondition, ProgramPoint, Site
from gradsight.domain.values import FALSE, Const, Kind, Series, Unknown, Value
from gradsight.interp import (
    assignments,
    attributes,
    blocks,
    branches,
    calls,
    comprehensions,
    containers,
    definitions,
    endings,
    expressions,
    imports,
    installed_code,
    loops,
    module_members,
    operators,
    paths,
    scopes,
    statements,
    truth,
)
from gradsight.interp.allowances import check_limits
from gradsight.interp.budget import Budget
from gradsight.interp.context import (
    Activation,
    Context,
    Observer,
    Program,
    Stopped,
    site_of,
)
from gradsight.interp.inlining import InliningPolicy
from gradsight.interp.summaries.inputs import NameReads
from gradsight.resolve.imports import ImportResolver
from gradsight.resolve.installed import InstalledTypes
from gradsight.results.cancellation import Cancelled
from gradsight.results.crashes import reraise
from gradsight.semantics.escapes import havoc_reachable
from gradsight.semantics.host import (
    DEFAULT_DEVICE,
    DEFAULT_DTYPE,
    MODE,
    UNLISTED,
    Arguments,
    Module,
    PathEnded,
)
from gradsight.semantics.optim.unlisted import new_unlisted
from gradsight.semantics.run_options import RunOptions
from gradsight.semantics.tensors.state import CPU
from gradsight.source.file import SourceFile, parse_source
from gradsight.trace.tri import Tri

_FIRST_EPOCH: Final = 1 << 50  # leaves room below for modules that are imported late

_EXPRESSIONS: Final[dict[type[ast.AST], Callable[[Context, Any], Value]]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), expressions.eval_unmodelled),
    ast.Name: scopes.eval_name,
    ast.Constant: expressions.eval_constant,
    ast.Attribute: expressions.eval_attribute,
    ast.Call: calls.eval_call,
    ast.BinOp: expressions.eval_binary,
    ast.UnaryOp: expressions.eval_unary,
    ast.Compare: expressions.eval_comparison,
    ast.Subscript: expressions.eval_subscript,
    ast.Slice: expressions.eval_slice,
    ast.Tuple: expressions.eval_tuple,
    ast.List: expressions.eval_list,
    ast.Set: expressions.eval_set,
    ast.Dict: expressions.eval_dict,
    ast.JoinedStr: expressions.eval_formatted,
    ast.NamedExpr: expressions.eval_named,
    ast.Await: lambda cx, node: cx.eval(node.value),
    ast.BoolOp: branches.eval_boolean,
    ast.IfExp: branches.eval_conditional,
    ast.Lambda: definitions.make_function,
    **dict.fromkeys((ast.Yield, ast.YieldFrom), calls.eval_yield),
    **dict.fromkeys(
        (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), comprehensions.eval_comprehension
    ),
}
_STATEMENTS: Final[dict[type[ast.AST], Callable[[Context, Any], bool]]] = {
    **dict.fromkeys(ast.stmt.__subclasses__(), lambda cx, node: True),
    ast.Expr: statements.run_expression,
    ast.Return: statements.run_return,
    ast.Break: statements.run_break,
    ast.Continue: statements.run_continue,
    ast.Raise: endings.run_raise,
    ast.Assign: assignments.run_assign,
    ast.AnnAssign: assignments.run_annotated,
    ast.AugAssign: assignments.run_augmented,
    ast.Delete: assignments.run_delete,
    ast.If: branches.run_if,
    ast.Assert: branches.run_assert,
    ast.While: loops.run_while,
    ast.Match: blocks.run_match,
    ast.Import: imports.run_import,
    ast.ImportFrom: imports.run_import_from,
    ast.ClassDef: definitions.run_class_definition,
    **dict.fromkeys((ast.For, ast.AsyncFor), loops.run_for),
    **dict.fromkeys((ast.With, ast.AsyncWith), blocks.run_with),
    **dict.fromkeys((ast.Try, getattr(ast, "TryStar", ast.Try)), blocks.run_try),
    **dict.fromkeys((ast.Global, ast.Nonlocal), scopes.declare_outer),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), definitions.run_function_definition),
}


class Interpreter:
    def __init__(
        self,
        file: SourceFile,
        program: Program,
        installed: InstalledTypes,
        observer: Observer | None,
        cancelled: Callable[[], bool] | None,
        cuda: bool,
        options: RunOptions,
    ) -> None:
        self.program, self.installed, self.observer, self.cancelled = program, installed, observer, cancelled
        self.options = options
        self.heap = Heap()
        self.heap.epoch = _FIRST_EPOCH
        self.world = Cell(0)
        self.world.slots.update({MODE: Mode(), DEFAULT_DTYPE: Const("float32"), DEFAULT_DEVICE: CPU})
        self.cuda: Value = Unknown(0, Kind.BOOL) if cuda else FALSE
        self.log = EventLog(file.path)
        self.budget = Budget(0)
        self.clock = self.depth = self.assignment_began = 0
        self.path_condition: PathCondition | None = None
        self.loop: LoopPass | None = None
        self.catching = False
        self.handlers: tuple[str, ...] = ()
        self.name_reads: NameReads | None = None
        self.dropped: object = None
        self.long_joins: dict[tuple[Value, ...], tuple[object, Value | None]] = {}
        self.site = Site(file, ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0))
        watched = observer is not None and observer.watches(file)
        self.activation = Activation(scopes.module_scope(self, file, "__main__"), Frame(""), watched=watched)
        self.world.slots[UNLISTED] = new_unlisted(self)

    def apart(self, installed: InstalledTypes) -> Interpreter:
        file = parse_source("", "pass")
        resolver = ImportResolver(file.path, (), lambda path: False, installed.is_installed)
        policy = InliningPolicy(file, False, self.program.policy.is_program, reports_endings=False)
        program = Program(self.program.sources, resolver, policy, reraise, has_called_installed=True)
        options = RunOptions(self.options.files, (), follows_defaults=False)
        return Interpreter(file, program, installed, None, self.cancelled, False, options)

    def now(self) -> ProgramPoint:
        self.clock += 1
        mode = self.world.slots[MODE]
        fields = (
            self.site,
            self.activation.frame,
            self.clock,
            mode,
            self.path_condition,
            self.loop,
            self.catching,
        )
        return tuple.__new__(ProgramPoint, fields)

    def spend(self) -> None:
        self.budget.spent += 1
        if self.budget.spent >= self.budget.next_check:
            self._check_budget()

    def _check_budget(self) -> None:
        if self.cancelled is not None and self.cancelled():
            raise Cancelled
        check_limits(self)

    def charge(self, steps: int) -> None:
        self.budget.spent += steps
        if self.budget.spent >= self.budget.next_check:
            self._check_budget()

    def eval(self, node: ast.expr) -> Value:
        activation = self.activation
        if not activation.watched:
            # Two in five expressions are a local variable that needs no closer look.
            local: Value | None = activation.scope.slots.get(node.id) if type(node) is ast.Name else None
            if local is not None and type(local) not in scopes.NEED_A_LOOK:
                return local
            return _EXPRESSIONS[type(node)](self, node)
        value = _EXPRESSIONS[type(node)](self, node)
        if self.observer is not None and self.observer.sees_expressions:
            self.observer.see(self, site_of(self, node), value, False)
        return value

    def run(self, body: list[ast.stmt]) -> bool:
        if not body:
            return True
        if self.activation.is_without_torch:
            self.program.policy.steps_without_torch += len(body)
        budget, stop = self.budget, self.program.stop
        heap, world, executed = self.heap, self.world.slots, self.program.executed
        for statement in body:
            epoch, mode, path_condition = heap.epoch, world[MODE], self.path_condition
            executed.add(statement)
            try:
                budget.spent += 1
                if budget.spent >= budget.next_check:
                    self._check_budget()
                alive = _STATEMENTS[type(statement)](self, statement)
            except PathEnded:
                alive = False
            except Exception as error:
                self.path_condition = path_condition
                alive = endings.resumes_after_interruption(self, statement, error, mode)
                if not alive:
                    raise
            if not (alive or endings.resumes_after_ending(self, body, statement, epoch, mode)):
                return False
            if stop is not None and statement is stop.after and stop.is_enough():
                raise Stopped
        return True

    def assign(self, target: ast.expr, value: Value) -> None:
        self.assignment_began = self.clock
        assignments.assign(self, target, value)

    def call(self, function: Value, arguments: Arguments) -> Value:
        return calls.call(self, function, arguments)

    def load(self, owner: Value, name: str) -> Value:
        return attributes.load(self, owner, name)

    def has(self, owner: Value, name: str) -> Tri:
        return attributes.has(self, owner, name)

    def store(self, owner: Value, name: str, value: Value) -> None:
        attributes.store(self, owner, name, value)

    def subscript(self, owner: Value, index: Value) -> Value:
        return containers.subscript(self, owner, index)

    def series(self, value: Value) -> Series:
        return containers.series(self, value)

    def operate(self, operator: str, left: Value, right: Value) -> Value:
        return operators.operate(self, operator, left, right)

    def truth(self, value: Value) -> Tri:
        return truth.truth(self, value)

    def alternatives(self, paths_: Sequence[Callable[[], Value]], condition: Value | None = None, /) -> Value:
        return paths.alternatives(self, paths_, condition)

    def lose_track(self, value: Value) -> None:
        havoc_reachable(self, [value], "it became part of a value that is not followed")

    def add_import_path(self, folder: str) -> None:
        self.program.resolver.add_search_path(folder)

    def follow(self, name: str, arguments: Arguments) -> Value | None:
        return installed_code.follow_name(self, name, arguments)

    def with_definition(self, value: Value) -> Value:
        return installed_code.with_definition(self, value)

    def load_name(self, name: str) -> Value:
        return scopes.load_name(self, name)

    def own_module(self) -> Module:
        return module_members.own_module(self)

    def definitions(self, module: Value) -> dict[str, Value]:
        return module_members.definitions(self, module)
