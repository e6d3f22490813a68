"""Assignment, unpacking and `del`."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.domain.events import Accumulation
from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT
from gradsight.domain.joins import join_all
from gradsight.domain.points import Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Dict, Instance, Items, List, Tuple, Union, Value, present
from gradsight.interp.annotations import annotated
from gradsight.interp.attributes import usable_options
from gradsight.interp.containers import store_item
from gradsight.interp.context import Context, site_of
from gradsight.interp.expressions import BINARY_NAMES
from gradsight.interp.operators import operate_in_place
from gradsight.interp.scopes import load_name, store_name
from gradsight.semantics.host import invoke_method, new_list
from gradsight.semantics.python.lists import doubtful
from gradsight.semantics.sequences import collected, item_at
from gradsight.semantics.tensors.state import provenance

_NAMED: Final = (Tensor, Instance)


def _give_name(site: Site, value: Value) -> None:
    target = site.node
    if type(value) is Tensor and value.node.name is None:
        value.node.name = getattr(target, "id", None) or site.text
    if (type(value) is Tensor or type(value) is Instance) and value.name is None:
        value.name = getattr(target, "id", None) or site.text


def _unpacked(cx: Context, value: Value, count: int, star: int | None) -> list[Value]:
    if type(value) is Union:
        value = usable_options(value, "[]")
    if type(value) is Union:
        fitting = [o for o in value.options if star is not None or not _has_other_length(o, count)] or list(
            value.options
        )
        columns = zip(*(_unpacked(cx, option, count, star) for option in fitting), strict=True)
        return [join_all(cx, column) or value for column in columns]
    series = cx.series(value)
    if star is None and not series.distinct:
        return [present(series.at(index)) for index in range(count)]
    items = collected(series)
    if star is None:
        if len(items.values) == count and type(value) is Tuple and items.fixed:
            return [present(item) for item in items.values]
        return [present(item_at(cx, items, index)) for index in range(count)]
    after = count - star - 1
    rest = Items.of(items.values[star : len(items.values) - after]) if items.exact else doubtful(items)
    before = [present(item_at(cx, items, index)) for index in range(star)]
    return [*before, new_list(cx, rest), *(present(item_at(cx, items, index)) for index in range(-after, 0))]


def _has_other_length(value: Value, count: int) -> bool:
    return isinstance(value, Tuple | List) and value.items.exact and len(value.items.values) != count


def assign(cx: Context, target: ast.expr, value: Value) -> None:
    if type(target) is ast.Name and type(value) not in _NAMED and not cx.activation.watched:
        store_name(cx, target.id, value)
    elif type(target) is ast.Name or type(target) is ast.Attribute:
        site = site_of(cx, target)
        if type(target) is ast.Name:
            store_name(cx, target.id, value)
        else:
            assert isinstance(target, ast.Attribute)
            owner = cx.eval(target.value)
            cx.site = site
            cx.store(owner, target.attr, value)
            if target.attr in ("data", "grad"):
                return
        if not cx.activation.scope.file.is_model:
            _give_name(site, value)
        if cx.activation.watched and cx.observer is not None:
            cx.observer.see(cx, site, value, True)
    elif isinstance(target, ast.Tuple | ast.List):
        star = next((index for index, part in enumerate(target.elts) if type(part) is ast.Starred), None)
        for part, item in zip(target.elts, _unpacked(cx, value, len(target.elts), star), strict=True):
            assign(cx, part.value if type(part) is ast.Starred else part, item)
    elif type(target) is ast.Subscript:
        owner, index = cx.eval(target.value), cx.eval(target.slice)
        cx.site = site_of(cx, target)
        store_item(cx, owner, index, value)


def _note_total(cx: Context, item: Node | None, previous: Node | None, result: Value) -> None:
    total = provenance(cx, result)
    if (
        item is not None
        and total is not None
        and item.requires_grad is not False
        and total.requires_grad is not False
    ):
        cx.log.add(Accumulation(cx.now(), item, total, previous))


def _is_same_place(left: ast.expr, right: ast.expr) -> bool:
    if type(left) is ast.Attribute and type(right) is ast.Attribute:
        return left.attr == right.attr and _is_same_place(left.value, right.value)
    if type(left) is ast.Subscript and type(right) is ast.Subscript:
        return _is_same_place(left.value, right.value) and ast.dump(left.slice) == ast.dump(right.slice)
    return type(left) is ast.Name and type(right) is ast.Name and left.id == right.id


def _note_sum(cx: Context, sum_: ast.BinOp, target: ast.expr, total: Node, value: Value) -> None:
    """Of `t = t + x`, and of a moving average such as `t = 0.1 * x + 0.9 * t`."""
    for index, side in enumerate((sum_.left, sum_.right)):
        is_scaled = type(side) is ast.BinOp and type(side.op) is ast.Mult
        factors = (side.left, side.right) if isinstance(side, ast.BinOp) and is_scaled else (side,)
        if any(_is_same_place(factor, target) for factor in factors):
            previous: Node | None = total.inputs[index] if len(total.inputs) > 1 else None
            if previous is not None and is_scaled:
                tracked = (node for node in previous.inputs if node.requires_grad is not False)
                previous = next(tracked, None)
            _note_total(cx, total.inputs[0 if index else -1], previous, value)
            return


def run_assign(cx: Context, node: ast.Assign) -> bool:
    began = cx.clock
    value = cx.eval(node.value)
    cx.assignment_began = began
    if cx.loop is not None and type(sum_ := node.value) is ast.BinOp and type(sum_.op) is ast.Add:
        total, site = provenance(cx, value), site_of(cx, node)
        if total is not None and total.inputs and total.requires_grad is not False:
            cx.site = site
            _note_sum(cx, sum_, node.targets[0], total, value)
    for target in node.targets:
        assign(cx, target, value)
    return True


def run_annotated(cx: Context, node: ast.AnnAssign) -> bool:
    if node.value is not None:
        began = cx.clock
        value = annotated(cx, cx.eval(node.value), node.annotation, cx.activation.scope)
        cx.assignment_began = began
        assign(cx, node.target, value)
    return True


def run_augmented(cx: Context, node: ast.AugAssign) -> bool:
    target, owner, index = node.target, None, None
    if isinstance(target, ast.Subscript):
        owner, index = cx.eval(target.value), cx.eval(target.slice)
        cx.site = site_of(cx, target)
        old = cx.subscript(owner, index)
    elif isinstance(target, ast.Attribute):
        receiver = cx.eval(target.value)
        cx.site = site_of(cx, target)
        old = cx.load(receiver, target.attr)
    else:
        old = load_name(cx, target.id)
    operand = cx.eval(node.value)
    cx.site = site_of(cx, node)
    cx.assignment_began = cx.clock
    item, previous = provenance(cx, operand), provenance(cx, old)
    result = operate_in_place(cx, BINARY_NAMES[type(node.op)], old, operand)
    if cx.loop is not None and type(node.op) is ast.Add:
        _note_total(cx, item, previous, result)
    if owner is None or index is None:
        assign(cx, target, result)
    elif not (
        type(owner) is Tensor and result is old and type(old) is Tensor and old.view and old.view.certain
    ):
        store_item(cx, owner, index, result)  # a view has been written already
    return True


def run_delete(cx: Context, node: ast.Delete) -> bool:
    for target in node.targets:
        if type(target) is ast.Name:
            store_name(cx, target.id, ABSENT)
        elif type(target) is ast.Attribute and type(owner := cx.eval(target.value)) is Instance:
            cx.heap.write(owner, target.attr, ABSENT)
        elif type(target) is ast.Subscript and type(owner := cx.eval(target.value)) in (List, Dict, Instance):
            invoke_method(cx, owner, "__delitem__", cx.eval(target.slice))
    return True
