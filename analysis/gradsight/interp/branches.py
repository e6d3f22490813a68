"""Conditions, and the statements and expressions that branch on them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NamedTuple

from gradsight.domain.events import Discarded, Ending
from gradsight.domain.heap import Cell
from gradsight.domain.joins import Joiner
from gradsight.domain.values import TRUE, Const, Instance, Kind, Union, Unknown, Value, present
from gradsight.interp.context import Context, site_of
from gradsight.interp.paths import alternatives, enter_condition, settle
from gradsight.interp.truth import assume, negation, truth
from gradsight.semantics.autograd.modes import SWITCH
from gradsight.semantics.dispatch import names_a_module
from gradsight.semantics.host import PathEnded
from gradsight.semantics.nn.registration import IS_MODULE
from gradsight.semantics.python.typetests import is_instance
from gradsight.trace.events import EndingKind
from gradsight.trace.tri import Tri, negate

Learn = tuple[Callable[[], None], ...]


class Condition(NamedTuple):
    truth: Tri
    value: Value | None = None  # a symbol that is true exactly when the condition is
    if_true: Learn = ()
    if_false: Learn = ()


def learn(facts: Learn) -> None:
    for fact in facts:
        fact()


def _place(cx: Context, node: ast.expr) -> tuple[Cell, str] | None:
    """The slot that a name, or an attribute of a name, stands for."""
    scope = cx.activation.scope
    if type(node) is ast.Name:
        return (scope, node.id) if node.id in scope.slots else None
    if type(node) is ast.Attribute and type(node.value) is ast.Name:
        owner = scope.slots.get(node.value.id)
        return (owner, node.attr) if type(owner) is Instance and node.attr in owner.slots else None
    return None


def _narrowing(cx: Context, subject: ast.expr, test: Callable[[Value], Tri]) -> tuple[Learn, Learn]:
    place = _place(cx, subject)
    value = present(place[0].slots[place[1]]) if place else None
    if place is None or type(value) is not Union:
        return (), ()

    def keep(outcome: bool) -> None:
        options = tuple(option for option in value.options if test(option) is not (not outcome))
        if options and len(options) < len(value.options):
            cx.heap.write(*place, options[0] if len(options) == 1 else Union(options))

    return (lambda: keep(True),), (lambda: keep(False),)


def _learning_module(cx: Context, subject: ast.expr, wanted: ast.expr) -> Learn:
    place = _place(cx, subject)
    value = place[0].slots[place[1]] if place else None
    if type(value) is not Unknown or not isinstance(wanted, ast.Attribute | ast.Name):
        return ()
    return (lambda: cx.heap.write(value, IS_MODULE, TRUE),) if names_a_module(cx.eval(wanted)) else ()


def _narrowings(cx: Context, node: ast.expr) -> tuple[Learn, Learn]:
    if type(node) is ast.Compare:
        operator, other = type(node.ops[0]), node.comparators[0]
        if len(node.ops) > 1 or type(other) is not ast.Constant:
            return (), ()

        def equal(option: Value) -> Tri:
            if isinstance(option, Const):
                return bool(option.value == other.value)
            return (
                None
                if type(option) is Unknown and (other.value is not None or option.kind is Kind.ANY)
                else False
            )

        yes, no = _narrowing(cx, node.left, equal)
        return (
            (yes, no)
            if operator in (ast.Is, ast.Eq)
            else (no, yes)
            if operator in (ast.IsNot, ast.NotEq)
            else ((), ())
        )
    if type(node) is ast.Call:
        if type(node.func) is ast.Name and node.func.id == "isinstance" and len(node.args) == 2:
            yes, no = _narrowing(cx, node.args[0], lambda option: is_instance(option, cx.eval(node.args[1])))
            return (*yes, *_learning_module(cx, *node.args)), no
        return (), ()
    return _narrowing(cx, node, lambda option: truth(cx, option))


def condition(cx: Context, node: ast.expr) -> Condition:
    if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
        inner = condition(cx, node.operand)
        opposite = None if inner.value is None else negation(cx, inner.value)
        return Condition(negate(inner.truth), opposite, inner.if_false, inner.if_true)
    if type(node) is ast.BoolOp:
        return _compound(cx, node.values, type(node.op) is ast.And)
    value = cx.eval(node)
    known = truth(cx, value)
    if known is not None:
        return Condition(known)
    yes, no = _narrowings(cx, node)
    return Condition(
        None, value, (lambda: assume(cx, value, True), *yes), (lambda: assume(cx, value, False), *no)
    )


def _compound(cx: Context, operands: list[ast.expr], is_and: bool) -> Condition:
    undecided: list[Condition] = []
    start, path_condition, outcome = None, cx.path_condition, is_and
    for index, operand in enumerate(operands):
        try:
            part = condition(cx, operand)
        except PathEnded:
            if start is None:
                raise
            part = Condition(not is_and)
        if part.truth is None:
            undecided.append(part)
            if index + 1 < len(operands):
                start = start or cx.heap.snapshot()
                enter_condition(cx)
                learn(part.if_true if is_and else part.if_false)
        elif part.truth is not is_and:
            outcome = not is_and
            break
    cx.path_condition = path_condition
    if start is not None:
        Joiner(cx).states(start)
    if outcome is not is_and or not undecided:
        return Condition(outcome)
    if len(undecided) == 1:
        return undecided[0]
    if is_and:
        return Condition(None, None, tuple(fact for part in undecided for fact in part.if_true), ())
    return Condition(None, None, (), tuple(fact for part in undecided for fact in part.if_false))


def branch(
    cx: Context, test: Condition, when_true: Callable[[], bool], when_false: Callable[[], bool]
) -> bool:
    if test.truth is not None:
        return when_true() if test.truth else when_false()
    heap, outer, site, pending = cx.heap, cx.path_condition, cx.site, cx.activation.pending
    start, began = heap.snapshot(), cx.clock
    enter_condition(cx)
    path_condition = cx.path_condition
    learn(test.if_true)
    first = heap.snapshot() if when_true() else None
    heap.restore(start)
    cx.path_condition = path_condition
    learn(test.if_false)
    second = when_false()
    cx.site = site
    # After an early exit, all that follows depends on the condition too.
    cx.path_condition = path_condition if cx.activation.pending > pending else outer
    if first is not None and second:
        Joiner(cx, test.value, range(began + 1, cx.clock + 1)).states(first)
    elif first is not None:
        heap.restore(first)
    settle(cx, start, pending)
    return second or first is not None


def run_if(cx: Context, node: ast.If) -> bool:
    test = condition(cx, node.test)
    cx.site = site_of(cx, node)
    return branch(cx, test, lambda: cx.run(node.body), lambda: cx.run(node.orelse))


def run_assert(cx: Context, node: ast.Assert) -> bool:
    test = condition(cx, node.test)
    learn(test.if_true)
    if test.truth is not False or cx.path_condition is None:
        return True
    cx.site = site_of(cx, node)
    cx.log.ending = Ending(cx.now(), EndingKind.ASSERT, "AssertionError")
    return False


def _choose(
    cx: Context, test: Condition, when_true: Callable[[], Value], when_false: Callable[[], Value]
) -> Value:
    if test.truth is not None:
        return when_true() if test.truth else when_false()

    def path(facts: Learn, evaluate: Callable[[], Value]) -> Value:
        learn(facts)
        return evaluate()

    return alternatives(
        cx, [lambda: path(test.if_true, when_true), lambda: path(test.if_false, when_false)], test.value
    )


def eval_conditional(cx: Context, node: ast.IfExp) -> Value:
    test = condition(cx, node.test)
    cx.site = site_of(cx, node)
    return _choose(cx, test, lambda: cx.eval(node.body), lambda: cx.eval(node.orelse))


def note_dropped_mode(cx: Context, node: ast.expr, value: Value) -> None:
    if type(value) is Instance and type(node) is ast.Call and SWITCH in value.slots:
        if value.slots[SWITCH].label in ("no_grad", "inference_mode"):
            cx.site = site_of(cx, node)
            cx.log.add(Discarded(cx.now(), "mode"))


def _kept(cx: Context, value: Value, true: bool) -> Value:
    """The value, given how its test came out."""
    if type(value) is not Union:
        return value
    options = tuple(option for option in value.options if truth(cx, option) is not (not true))
    return options[0] if len(options) == 1 else Union(options or value.options)


def eval_boolean(cx: Context, node: ast.BoolOp, start: int = 0) -> Value:
    is_and, operand = type(node.op) is ast.And, node.values[start]
    value = cx.eval(operand)
    if start == len(node.values) - 1:
        return value
    known = truth(cx, value)
    if is_and:
        note_dropped_mode(cx, operand, value)
    test = Condition(known, value, (lambda: assume(cx, value, True),), (lambda: assume(cx, value, False),))
    rest, own = (lambda: eval_boolean(cx, node, start + 1)), (lambda: _kept(cx, value, not is_and))
    return _choose(cx, test, rest, own) if is_and else _choose(cx, test, own, rest)
