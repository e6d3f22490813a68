"""Statements that do not complete: going on after them, and noting the code that they leave unchecked.

A program that certainly fails is far less likely than a fact that the analysis lacks. So a statement that
certainly raises, or that cannot be analysed, counts as code that is not followed, and the run goes on.
"""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Iterator, Sequence
from typing import Final

from gradsight.domain.events import Ending, NotFollowed
from gradsight.domain.points import Mode, Site
from gradsight.domain.values import Dict, Instance
from gradsight.interp.budget import OutOfSteps
from gradsight.interp.context import Context, site_of
from gradsight.interp.registries import note_code_left_out
from gradsight.interp.scopes import load_name, store_name
from gradsight.interp.traits import uses_torch
from gradsight.semantics.escapes import havoc
from gradsight.semantics.host import MODE, unknown
from gradsight.semantics.optim.unlisted import havoc_unlisted
from gradsight.semantics.python.builtins import exit_kind
from gradsight.source.file import SourceFile, cached_on_file
from gradsight.source.usage import last_name, own_nodes
from gradsight.trace.events import EndingKind

ANY_ERROR: Final = "*"  # among the handlers: a block that expects whatever is raised in it
_BROAD_HANDLERS: Final = frozenset({"Exception", "BaseException"})
_FAREWELLS: Final = frozenset({"print", "exit", "quit", "_exit"})
_MOST_INNER_RESUMPTIONS: Final = 4  # of one entry point; later ones give up a whole top-level statement
_MOST_RESUMPTIONS: Final = 8
_REASON: Final = "it is used by a statement that could not be followed to its end"


def run_raise(cx: Context, node: ast.Raise) -> bool:
    error, kind = last_name(node.exc), EndingKind.RAISE
    if error == "SystemExit":
        given = node.exc.args if type(node.exc) is ast.Call else []
        kind = exit_kind(cx, cx.eval(given[0]) if given else None)
    cx.site = site_of(cx, node)
    cx.log.ending = Ending(cx.now(), kind, error)
    return False


def _may_catch(handler: str, error: str) -> bool:
    caught, raised = getattr(builtins, handler, None), getattr(builtins, error, None)
    if isinstance(raised, type):
        return handler == ANY_ERROR or (isinstance(caught, type) and issubclass(raised, caught))
    return caught not in (KeyboardInterrupt, SystemExit)


@cached_on_file
def _is_worth_checking(file: SourceFile, statement: ast.stmt) -> bool:
    """Not so a `return None` or a parting message, which often follow an exit."""
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        if type(node) is ast.Call and last_name(node) in _FAREWELLS:
            pending += node.args
        elif isinstance(node, ast.Call | ast.Attribute | ast.AugAssign):
            return True
        elif type(node) is not ast.Raise:
            pending += ast.iter_child_nodes(node)
    return False


def _can_return(statement: ast.stmt) -> bool:
    return any(type(node) is ast.Return for node in own_nodes(statement))


def _havoc(cx: Context, statement: ast.stmt, mode: Mode) -> None:
    """Forgets all that the statement might have changed if it had run to its end."""
    cx.site = site_of(cx, statement)
    cx.heap.write(cx.world, MODE, mode)
    names = dict.fromkeys(node.id for node in ast.walk(statement) if type(node) is ast.Name)
    havoc(cx, [load_name(cx, name) for name in names], _REASON)
    havoc_unlisted(cx)
    note_code_left_out(cx)
    for node in own_nodes(statement):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            store_name(cx, node.name, unknown(cx, _REASON))
        elif type(getattr(node, "ctx", None)) is not ast.Store:
            continue
        elif type(node) is ast.Name:
            store_name(cx, node.id, unknown(cx, _REASON))
        elif isinstance(node, ast.Attribute | ast.Subscript) and type(node.value) is ast.Name:
            owner = load_name(cx, node.value.id)
            if type(owner) is Instance or type(owner) is Dict:
                for key in [node.attr] if isinstance(node, ast.Attribute) else list(owner.slots):
                    if type(owner) is Dict or type(node) is ast.Attribute:
                        cx.heap.write(owner, key, unknown(cx, _REASON))


def _branches_of(statement: ast.stmt) -> Iterator[ast.stmt]:
    if type(statement) is ast.If:
        for inner in (*statement.body, *statement.orelse):
            yield inner
            yield from _branches_of(inner)


def _note_skipped(cx: Context, ending: Ending, statements: Sequence[ast.stmt]) -> None:
    if statements and cx.program.policy.reports_endings and not cx.activation.scope.file.is_model:
        skipped = cx.log.dead_ends.setdefault(ending.at.site, (ending, {}))[1]
        skipped.update(dict.fromkeys(site_of(cx, statement) for statement in statements))


def resumes_after_ending(
    cx: Context, body: list[ast.stmt], statement: ast.stmt, epoch: int, mode: Mode
) -> bool:
    """Of a statement that no path has come out of. The heap's epoch and the mode are those at its start."""
    activation, ending = cx.activation, cx.log.ending
    exits = (activation.returns, activation.breaks, activation.continues)
    if ending is None or any(waiting and waiting[-1].state.epoch > epoch for waiting in exits):
        return False
    handlers = {name for name in cx.handlers if ending.error and _may_catch(name, ending.error)}
    if not handlers <= _BROAD_HANDLERS:
        return False  # the program expects this error
    file = activation.scope.file
    rest = [later for later in body[body.index(statement) + 1 :] if _is_worth_checking(file, later)]
    # With the options' defaults a program may well refuse to run; the run without them gets further.
    is_certain = ending.at.path_condition is None and not (cx.options.follows_defaults and cx.log.options)
    is_doubtful = is_certain and ending.kind.is_failure
    if is_doubtful:
        _note_skipped(cx, ending, [s for s in _branches_of(statement) if _is_worth_checking(file, s)])
    is_outright = ending.at.site.node is (statement.value if type(statement) is ast.Expr else statement)
    if is_outright and ending.kind is not EndingKind.UNREACHED_BREAK:
        is_doubtful = False  # the code after it is dead by the syntax alone
    if rest and is_doubtful and not handlers and not _can_return(statement):
        _havoc(cx, statement, mode)
        return True
    _note_skipped(cx, ending, rest)
    return False


def note_interruption(cx: Context, error: Exception, site: Site) -> None:
    """The analysis has given up on some code, so it may have missed any event."""
    cx.log.partial = True
    if isinstance(error, OutOfSteps | RecursionError):
        kind = EndingKind.OUT_OF_STEPS if isinstance(error, OutOfSteps) else EndingKind.TOO_DEEP
        if cx.log.interruption is None and cx.program.policy.reports_endings:
            cx.log.interruption = Ending(cx.now()._replace(site=site), kind)
    else:
        place = f"{os.path.basename(site.file.path)}:{site.node.lineno}"
        cx.program.on_crash(f"the analysis of {place}", error)


def resumes_after_interruption(cx: Context, statement: ast.stmt, error: Exception, mode: Mode) -> bool:
    """Gives up the innermost statement that runs only once, if there have not been too many such."""
    budget, scope = cx.budget, cx.activation.scope
    is_top_level = scope.parent is None and statement in scope.file.tree.body
    most = _MOST_RESUMPTIONS if is_top_level else _MOST_INNER_RESUMPTIONS
    if cx.loop is not None or budget.resumptions >= most or _can_return(statement):
        return False
    note_interruption(cx, error, site_of(cx, statement))
    budget.resume()
    _havoc(cx, statement, mode)
    return True


def report_endings(cx: Context) -> None:
    """At the end of an entry point, when it is known which code no other path has reached either."""
    log, program = cx.log, cx.program
    if not (log.interruption or log.dead_ends):
        return
    if not any(uses_torch(scope.file) for scope in program.modules.values()):
        return
    if log.interruption is not None:
        log.add(NotFollowed(log.interruption.at, log.interruption.kind, None))
    for ending, skipped in log.dead_ends.values():
        unchecked = [site for site in skipped if site.node not in program.executed]
        if unchecked:
            first = next((site for site in unchecked if site.file.path == log.path), unchecked[0])
            log.add(NotFollowed(ending.at, ending.kind, first))
