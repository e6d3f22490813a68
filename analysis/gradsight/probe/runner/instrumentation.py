"""Rewrites the user's syntax trees to call the probe. Line numbers stay as they are."""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Iterator
from typing import Any

from gradsight.recorder.syntax import called_name

from .protocol import STATEMENT, Watchpoint

HOOKS = "__gradsight__"  # the builtin through which instrumented code reaches the run

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_TRAINING_WORDS = frozenset({"backward", "optim", "parameters", "step", "zero_grad", "no_grad", "grad", "nn"})
# numba's decorators compile bytecode, in which they would not know the hooks.
_COMPILERS = frozenset({"jit", "njit", "vectorize", "guvectorize", "cfunc", "stencil"})
_DEEPEST_GUARD = 6  # Python allows 20 nested blocks


def _position(node: Any) -> list[int]:
    return [node.lineno, node.col_offset, node.end_lineno, node.end_col_offset]


def _parsed(template: str, at: ast.AST) -> Any:
    """A statement, placed at the start of `at`."""
    statement = ast.parse(template).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
        vars(node).update(end_lineno=vars(at)["lineno"], end_col_offset=vars(at)["col_offset"])
    return statement


def _hook(name: str, at: ast.AST, *args: ast.expr) -> ast.Call:
    call: ast.Call = _parsed(f"{HOOKS}.{name}()", at).value
    call.args = list(args)
    return call


def _loaded(target: Any) -> Any:
    duplicate = copy.deepcopy(target)
    duplicate.ctx = ast.Load()
    return duplicate


def assigned_targets(statement: ast.AST) -> Iterator[Any]:
    """The names, attributes and items that the statement itself assigns."""
    waiting: list[Any] = list(getattr(statement, "targets", []))
    if isinstance(statement, (ast.AugAssign, ast.For)) or (
        isinstance(statement, ast.AnnAssign) and statement.value
    ):
        waiting = [statement.target]
    while waiting and not isinstance(statement, ast.Delete):
        target = waiting.pop(0)
        if isinstance(target, (ast.Tuple, ast.List)):
            waiting += target.elts
        elif isinstance(target, ast.Starred):
            waiting.append(target.value)
        else:
            yield target


class _Instrumenter(ast.NodeTransformer):
    """Inserts the calls of the watchpoints and of the loop limiter."""

    def __init__(self, watchpoints: list[tuple[int, Watchpoint]], shows_values: bool) -> None:
        self._shows_values = shows_values
        self._watchpoints: dict[tuple[Any, ...], list[int]] = {}
        for index, watchpoint in watchpoints:
            self._watchpoints.setdefault(
                (watchpoint["kind"] == STATEMENT, *watchpoint["position"]), []
            ).append(index)

    def _at(self, node: ast.AST) -> list[int]:
        return self._watchpoints.get((isinstance(node, ast.stmt), *_position(node)), [])

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt):
            return self._statement(node)
        result: Any = self.generic_visit(node)
        if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            for index in self._at(node):
                result = _hook(f"watches[{index}].see", node, result)
        return result

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, _FUNCTIONS) and any(
            called_name(one) in _COMPILERS for one in node.decorator_list
        ):
            return [node]
        looks = [_look(index, target) for target in assigned_targets(node) for index in self._at(target)]
        looks += _showing(list(assigned_targets(node))) if self._shows_values else []
        self.generic_visit(node)
        if isinstance(node, _FUNCTIONS) and self._shows_values:
            start = int(ast.get_docstring(node) is not None)
            node.body[start:start] = _showing(
                [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
            )
        result: list[ast.stmt] = [node, *looks]
        if isinstance(node, ast.For):
            node.iter = _hook("loop", node.iter, node.iter)
            node.body[:0] = looks
            result = [node]
        elif isinstance(node, ast.While) and not node.orelse:
            loop = _parsed(f"for __pass__ in {HOOKS}.loop():\n if not None: break", node)
            loop.body[0].test.operand = node.test
            loop.body += node.body
            result = [ast.copy_location(loop, node)]
        for index in self._at(node):
            counted = _parsed(f"with {HOOKS}.watches[{index}]: pass", node)
            counted.body = result
            result = [counted]
        return result


def _look(index: int, target: Any) -> ast.stmt:
    statement = _parsed(f"{HOOKS}.watches[{index}].see()", target)
    statement.value.args = [_loaded(target)]
    if isinstance(target, ast.Attribute):
        statement.value.args += [_loaded(target.value), _parsed(repr(target.attr), target).value]
    return statement  # type: ignore[no-any-return]


def _dotted(target: Any) -> str:
    """Such as `self.head.weight`; empty for a target that a call or an index leads to."""
    if isinstance(target, ast.Attribute):
        return (owner := _dotted(target.value)) and f"{owner}.{target.attr}"
    return str(getattr(target, "id", None) or getattr(target, "arg", ""))


def _place(target: Any) -> tuple[Any, ...]:
    line, column, end_line, end_column = _position(target)
    if isinstance(target, ast.arg):  # without its annotation
        end_line, end_column = line, column + len(target.arg.encode())
    return _dotted(target), line, column, end_line, end_column


def _showing(targets: list[Any]) -> list[ast.stmt]:
    """The call of `Assignments.assigned` for a statement's targets or a function's parameters."""
    targets = [target for target in targets if _dotted(target)]
    if not targets:
        return []
    places = tuple(map(_place, targets))
    values = ", ".join(_dotted(target).rpartition(".")[0] or _dotted(target) for target in targets)
    return [_parsed(f"{HOOKS}.assigned({isinstance(targets[0], ast.arg)}, {places}, {values})", targets[0])]


class _Slicer(ast.NodeTransformer):
    """Lets a statement be skipped when it cannot run here, and lets calls take placeholder arguments.

    Only the functions that take part in training get guards. Any other fails as a whole, so a loader
    without its files gives one placeholder rather than an object that is half built.
    """

    def __init__(self, tree: ast.Module, lines: set[int]) -> None:
        functions = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
        words = {function: _words(function) for function in functions}
        self._guarded = {
            function
            for function in functions
            if words[function] & _TRAINING_WORDS
            or any(function.lineno <= line <= (function.end_lineno or 0) for line in lines)
        }
        while True:
            names = {function.name for function in self._guarded}
            callers = {function for function in functions if words[function] & names} - self._guarded
            if not callers:
                break
            self._guarded |= callers
        self._active, self._depth = True, 0

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        if HOOKS not in _words(node.func) or isinstance(node.func, ast.Call):
            node.func = _hook("adapt", node.func, node.func)
        return node

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        unset = _recovery(node) if isinstance(node, ast.If) else []
        outer = self._active, self._depth
        if isinstance(node, _FUNCTIONS):
            self._active, self._depth = node in self._guarded, 0
        elif isinstance(node, ast.Try) and any(
            _words(handler.type or handler) != {"KeyboardInterrupt"} for handler in node.handlers
        ):
            self._active = False  # the program has its own answer to errors here
        else:
            self._depth += 1
        self.generic_visit(node)
        self._active, self._depth = outer
        if not (self._active and self._depth < _DEEPEST_GUARD and _can_fail(node)):
            return node
        # A placeholder may have led past every branch that would have set a name.
        return [_guard(node), *(_parsed(line, node) for line in unset)]


def _words(node: ast.AST) -> set[str]:
    parts = [part for part in ast.walk(node) if isinstance(part, (ast.Name, ast.Attribute))]
    return {part.id if isinstance(part, ast.Name) else part.attr for part in parts}


def _can_fail(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.module != "__future__"
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    return not isinstance(node, (ast.Global, ast.Nonlocal, ast.Pass, ast.Break, ast.Continue))


def _guard(node: ast.stmt) -> ast.stmt:
    guard = _parsed(f"try: pass\nexcept Exception:\n if not {HOOKS}.skip(): raise", node)
    guard.body = [node]
    guard.handlers[0].body += [_parsed(line, node) for line in _recovery(node)]
    return guard  # type: ignore[no-any-return]


def _recovery(node: ast.stmt) -> list[str]:
    """Statements that assign placeholders to whatever the skipped statement would have assigned."""
    if isinstance(node, ast.Return):
        return [f"return {HOOKS}.placeholder()"]
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        names = [(alias.asname or alias.name).partition(".")[0] for alias in node.names]
        # `import torch.missing` must not take `torch` away.
        return [f"{name} = {HOOKS}.placeholder({name!r}, locals())" for name in names if name != "*"]
    if isinstance(node, (ast.ClassDef, *_FUNCTIONS)):
        return [f"{node.name} = {HOOKS}.placeholder()"]
    if isinstance(node, ast.AugAssign):
        return []
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        simple = [t for t in assigned_targets(node) if isinstance(getattr(t, "value", t), ast.Name)]
        return [
            f"{ast.unparse(t)} = {HOOKS}.placeholder()" for t in simple if not isinstance(t, ast.Subscript)
        ]
    stored = [target for part in ast.walk(node) for target in assigned_targets(part)]
    unbound = {part.id for part in stored if isinstance(part, ast.Name)} - set(dir(builtins))
    return [f"try: {name}\nexcept NameError: {name} = {HOOKS}.placeholder()" for name in sorted(unbound)]


def instrument(
    tree: ast.Module,
    watchpoints: list[tuple[int, Watchpoint]],
    slice_lines: set[int] | None,
    shows_values: bool,
) -> ast.Module:
    """`slice_lines` are those that matter to a slice; None for a run of the whole program."""
    _Instrumenter(watchpoints, shows_values).visit(tree)
    if slice_lines is not None:
        _Slicer(tree, slice_lines).visit(tree)
    return ast.fix_missing_locations(tree)
