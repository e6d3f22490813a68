"""`with`, `try` and `match`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Final

from gradsight.domain.joins import Joiner
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import NONE, Const, Instance, Iterator, Kind, List, Tuple, Union, Unknown, Value
from gradsight.interp.branches import Condition, branch, condition
from gradsight.interp.context import Context, Exit, site_of
from gradsight.interp.endings import ANY_ERROR
from gradsight.interp.paths import enter_condition, gather, with_cleanup
from gradsight.interp.scopes import store_name
from gradsight.semantics.host import MODE, PathEnded, invoke_method, mode_of, unknown
from gradsight.semantics.python.functions import GENERATED_MANAGER, SUPPRESS
from gradsight.semantics.python.typetests import is_instance
from gradsight.source.usage import last_name
from gradsight.trace.tri import Tri, all_of, any_of, both

_EXPECTING_ERRORS: Final = frozenset({"raises", "assertRaises", "assertRaisesRegex", "assert_raises"})
# Handlers for these say nothing about the errors that gradient bugs raise.
_UNRELATED: Final = frozenset(
    "KeyboardInterrupt StopIteration ImportError ModuleNotFoundError OSError IOError FileNotFoundError "
    "KeyError IndexError EOFError OutOfMemoryError ZeroDivisionError SystemExit".split()
)


def _catching(cx: Context, expects_error: bool, handlers: tuple[str, ...], body: Callable[[], bool]) -> bool:
    activation = cx.activation
    outer, activation.handlers = (cx.catching, cx.handlers, activation.handlers), handlers
    cx.catching, cx.handlers = cx.catching or expects_error, cx.handlers + handlers
    try:
        return body()
    finally:
        cx.catching, cx.handlers, activation.handlers = outer


def _with_generator(cx: Context, generator: Iterator, body: Callable[[Value], bool]) -> bool:
    """The body of the `with` runs where the generator yields."""
    activation, mode = cx.activation, mode_of(cx)
    outcomes = []

    def restore_mode() -> bool:
        cx.heap.write(cx.world, MODE, mode)
        return True

    def at_yield(value: Value) -> None:
        inner, cx.activation = cx.activation, activation
        try:
            outcomes.append(body(value))
        finally:
            cx.activation = inner

    def run() -> bool:
        assert generator.drive is not None
        generator.drive(at_yield)
        return any(outcomes) if outcomes else body(unknown(cx))

    pending = activation.pending
    return with_cleanup(cx, run, lambda: activation.pending == pending or restore_mode())


def run_with(cx: Context, node: ast.With | ast.AsyncWith, index: int = 0) -> bool:
    if index == len(node.items):
        return cx.run(node.body)
    item = node.items[index]
    manager, site = cx.eval(item.context_expr), site_of(cx, item.context_expr)
    called = item.context_expr.func if type(item.context_expr) is ast.Call else None
    expects_error = last_name(called) in _EXPECTING_ERRORS or (
        type(manager) is Instance and manager.is_a(SUPPRESS)
    )

    def body(entered: Value) -> bool:
        if item.optional_vars is not None:
            cx.assign(item.optional_vars, entered)
        if not expects_error:
            return run_with(cx, node, index + 1)
        pending = cx.activation.pending
        alive = _catching(cx, True, (ANY_ERROR,), lambda: run_with(cx, node, index + 1))
        return alive or cx.activation.pending == pending  # the manager swallows the error

    if type(manager) is Instance and manager.is_a(GENERATED_MANAGER) and manager.slots["gen"].drive:
        return _with_generator(cx, manager.slots["gen"], body)
    cx.site, mode = site, mode_of(cx)
    followed = type(manager) is Instance or type(manager) is Union
    if type(manager) is Unknown and manager.kind is Kind.ANY:
        inside = mode._replace(assumed=True, enabled=mode.enabled or None, autocast=mode.autocast or None)
        cx.heap.write(cx.world, MODE, inside)
    entered = invoke_method(cx, manager, "__enter__") if followed else manager

    def leave() -> bool:
        cx.site = site
        try:
            if followed:
                invoke_method(cx, manager, "__exit__", NONE, NONE, NONE)
        except PathEnded:
            return False
        if type(manager) is Union or (type(manager) is Unknown and manager.kind is Kind.ANY):
            cx.heap.write(cx.world, MODE, mode)
        return True

    return with_cleanup(cx, lambda: body(entered), leave)


def _caught_by(handler: ast.ExceptHandler) -> list[str]:
    kinds = handler.type.elts if type(handler.type) is ast.Tuple else [handler.type]
    return [last_name(kind) or "BaseException" for kind in kinds]


def _expects_error(handler: ast.ExceptHandler) -> bool:
    if type(handler.body[-1]) is ast.Raise or any(type(s) is ast.If for s in handler.body):
        return False  # it looks at the error and lets most through
    return not _UNRELATED.issuperset(_caught_by(handler))


def _run_handled(cx: Context, node: ast.Try) -> bool:
    if not node.handlers:
        return cx.run(node.body)
    heap, path_condition = cx.heap, cx.path_condition
    start = heap.snapshot()
    swallowed = tuple(
        name for h in node.handlers if type(h.body[-1]) is not ast.Raise for name in _caught_by(h)
    )
    alive = _catching(cx, any(map(_expects_error, node.handlers)), swallowed, lambda: cx.run(node.body))
    tried = heap.snapshot()
    ends = [Exit(heap.snapshot(), NONE)] if alive and cx.run(node.orelse) else []
    after, ending = cx.path_condition, cx.log.ending
    # The error may come anywhere in the body, though a lone statement has then not done its work.
    heap.restore(start if len(node.body) == 1 and type(node.body[0]) in (ast.Assign, ast.Return) else tried)
    Joiner(cx).states(start)
    raised = heap.snapshot()
    for handler in node.handlers:
        heap.restore(raised)
        cx.site, cx.path_condition = site_of(cx, handler.body[0]), path_condition
        enter_condition(cx)
        if handler.name:
            store_name(cx, handler.name, unknown(cx, kind=Kind.PLAIN))
        if cx.run(handler.body):
            ends.append(Exit(heap.snapshot(), NONE))
    cx.path_condition, cx.log.ending = after, ending
    return gather(cx, ends, None) is not None


def run_try(cx: Context, node: ast.Try) -> bool:
    if not node.finalbody:
        return _run_handled(cx, node)
    return with_cleanup(cx, lambda: _run_handled(cx, node), lambda: cx.run(node.finalbody))


def _matches(cx: Context, pattern: ast.pattern, subject: Value) -> Tri:
    """Binds the pattern's names, and tells whether it fits."""
    match pattern:
        case ast.MatchValue():
            return cx.truth(cx.operate("eq", subject, cx.eval(pattern.value)))
        case ast.MatchSingleton():
            return cx.truth(cx.operate("is", subject, Const(pattern.value)))
        case ast.MatchOr():
            return any_of([_matches(cx, option, subject) for option in pattern.patterns])
        case ast.MatchAs():
            if pattern.name:
                store_name(cx, pattern.name, subject)
            return True if pattern.pattern is None else _matches(cx, pattern.pattern, subject)
        case ast.MatchClass() if not pattern.patterns:
            fits = is_instance(subject, cx.eval(pattern.cls))
            parts = zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)
            return fits is not False and both(
                fits, all_of([_matches(cx, p, cx.load(subject, a)) for a, p in parts])
            )
        case ast.MatchSequence() | ast.MatchMapping() if isinstance(subject, Const | Tensor):
            return False
        case ast.MatchSequence() if isinstance(subject, Tuple | List) and subject.items.exact:
            if not any(type(part) is ast.MatchStar for part in pattern.patterns):
                pairs = zip(pattern.patterns, subject.items.values, strict=False)
                same_length = len(pattern.patterns) == len(subject.items.values)
                return same_length and all_of([_matches(cx, part, value) for part, value in pairs])
    for part in ast.walk(pattern):
        if name := getattr(part, "name", None) or getattr(part, "rest", None):
            store_name(cx, name, unknown(cx, "it is bound by a pattern that is not followed"))
    return None


def run_match(cx: Context, node: ast.Match) -> bool:
    subject = cx.eval(node.subject)

    def from_case(index: int) -> bool:
        if index == len(node.cases):
            return True
        case = node.cases[index]
        fits = _matches(cx, case.pattern, subject)
        if fits is not False and case.guard is not None:
            fits = both(fits, condition(cx, case.guard).truth)
        return branch(cx, Condition(fits), lambda: cx.run(case.body), lambda: from_case(index + 1))

    return from_case(0)
