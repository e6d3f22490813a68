"""Comprehensions and generator expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable

from gradsight.domain.events import Discarded
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NO_ITEMS,
    Dict,
    Items,
    List,
    Scope,
    Series,
    Value,
)
from gradsight.interp.branches import branch, condition
from gradsight.interp.context import Activation, Context, site_of
from gradsight.interp.loops import iterate
from gradsight.semantics.host import mode_of, new_list
from gradsight.semantics.python import dicts
from gradsight.semantics.python.lists import replace_items, with_new
from gradsight.semantics.sequences import (
    listed,
    new_iterator,
)

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def _comprehend(
    cx: Context, node: Comprehension, home: Activation, first: Value, emit: Callable[[], None]
) -> None:
    def clause(index: int, source: Value | None = None) -> bool:
        if index == len(node.generators):
            emit()
            return True
        generator = node.generators[index]

        def filtered(tests: list[ast.expr]) -> bool:
            if not tests:
                return clause(index + 1)
            return branch(cx, condition(cx, tests[0]), lambda: filtered(tests[1:]), lambda: True)

        def body(item: Value) -> bool:
            cx.assign(generator.target, item)
            return filtered(generator.ifs)

        return iterate(
            cx, site_of(cx, generator.iter), generator, node, source or cx.eval(generator.iter), body
        )

    outer, site = cx.activation, cx.site
    scope = Scope(cx.heap.epoch, home.scope.file, home.scope)
    cx.activation = Activation(scope, home.frame, home.function, home.watched)
    try:
        clause(0, first)
    finally:
        cx.activation, cx.site = outer, site
        home.scope.captured |= scope.captured


def eval_comprehension(cx: Context, node: Comprehension) -> Value:
    home, first = cx.activation, cx.eval(node.generators[0].iter)
    cx.site = site_of(cx, node)
    if isinstance(node, ast.DictComp):
        table = Dict(cx.heap.epoch)
        _comprehend(
            cx, node, home, first, lambda: dicts.assign(cx, table, cx.eval(node.key), cx.eval(node.value))
        )
        return table

    def collect() -> List:
        result = new_list(cx, NO_ITEMS, "set" if type(node) is ast.SetComp else "list")

        def emit() -> None:
            value = cx.eval(node.elt)
            replace_items(cx, result, with_new(result, Items((value,), True, 1)))

        _comprehend(cx, node, home, first, emit)
        return result

    if type(node) is not ast.GeneratorExp:
        return collect()
    home.scope.captured = True  # it runs when it is first used
    made = cx.now()

    def start() -> Series:
        series = listed(cx, (collected := collect()).items)
        if made.mode.label == "no_grad" and made.mode.records is False and mode_of(cx).records:
            if any(type(item) is Tensor and item.node.requires_grad for item in collected.items.values):
                cx.log.add(Discarded(made, "deferred"))
        return series

    return new_iterator(cx, start)
