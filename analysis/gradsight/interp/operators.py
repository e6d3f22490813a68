"""Arithmetic and comparisons."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Final

from gradsight.domain.graph import Node
from gradsight.domain.joins import kind_of, lower_bound
from gradsight.domain.sizes import is_too_large
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    SCALAR_KINDS,
    Class,
    Const,
    Device,
    Dict,
    External,
    Instance,
    Kind,
    List,
    Tuple,
    Union,
    Unknown,
    Value,
)
from gradsight.interp.attributes import class_member, note_crash, usable_options
from gradsight.interp.context import Context
from gradsight.interp.paths import for_each_option
from gradsight.interp.truth import note_tested, truth
from gradsight.semantics.dispatch import is_modelled
from gradsight.semantics.escapes import havoc, opaque_result
from gradsight.semantics.host import (
    Arguments,
    as_int,
    boolean,
    invoke_method,
    is_none,
    mode_of,
    scalar,
    unknown,
)
from gradsight.semantics.operators.predict import knows
from gradsight.semantics.python.folding import folded, from_python
from gradsight.semantics.python.lists import doubtful, repeated, same_kind
from gradsight.semantics.sequences import items_of, part_of
from gradsight.semantics.tensors.applying import apply_operator
from gradsight.semantics.tensors.devices import same_device
from gradsight.semantics.tensors.state import as_tensor, may_be_tensor, provenance
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import Tri, all_of, any_of, both, negate

COMPARISONS: Final = {
    "lt": "gt",
    "le": "ge",
    "gt": "lt",
    "ge": "le",
    "eq": "eq",
    "ne": "ne",
}  # with their mirror
_FOLDS: Final[dict[str, Callable[[Any, Any], Any]]] = {
    name: getattr(operator, f"__{name}__")
    for name in (*COMPARISONS, *"add sub mul truediv floordiv mod pow and or xor lshift rshift".split())
}


def _as_operand(cx: Context, value: Value) -> Value:
    """An unknown that is known to be a tensor acts as one."""
    if type(value) is Unknown and may_be_tensor(value):
        if value.node is not None and value.node.requires_grad:
            return as_tensor(cx, value)
        if isinstance(value.tensor, Tensor) and (
            value.kind is Kind.BATCH or value.tensor.node is not value.tensor.created
        ):
            return value.tensor
    return value


def _fold(cx: Context, name: str, left: Const, right: Const) -> Value | None:
    a, b = left.value, right.value
    numbers = isinstance(a, int | float) and isinstance(b, int | float)
    # These could take any amount of time or memory.
    if name in ("pow", "lshift") and not (numbers and abs(b) <= 64):
        return None
    if not numbers and (
        name == "mod" or (name == "mul" and max(abs(v) if type(v) is int else 0 for v in (a, b)) > 200)
    ):
        simple = (
            name == "mod" and type(a) is str and a.count("%") == a.count("%d") + a.count("%s") + a.count("%i")
        )
        if not simple:
            return scalar(cx, Kind.STR)
    try:
        return from_python(cx, _FOLDS[name](a, b), (left, right))
    except (ArithmeticError, TypeError, ValueError, KeyError):
        return None


def _bounded_comparison(name: str, left: Value, right: Value) -> Tri:
    if isinstance(left, Const) and type(right) is Unknown:
        return _bounded_comparison(COMPARISONS[name], right, left)
    least = lower_bound(left)
    if least is None or not isinstance(right, Const) or not isinstance(right.value, int | float):
        return None
    if least > right.value:
        return name in ("gt", "ge", "ne")
    return {"ge": True, "lt": False}.get(name) if least == right.value else None


def _identical(left: Value, right: Value) -> Tri:
    if isinstance(left, Const) and isinstance(right, Const):
        return left == right
    if left is right:
        return None if type(left) is Tensor and left.escaped and left.is_parameter else True
    if isinstance(left, Const):
        left, right = right, left
    if type(left) is Unknown:
        if isinstance(left.tensor, Tensor) and left.tensor is right:
            return True
        return False if left.kind in SCALAR_KINDS and is_none(right) else None
    if type(right) is Unknown or any(type(v) is External and not is_modelled(v.name) for v in (left, right)):
        return None
    if type(left) is Tensor and type(right) is Tensor:
        return (
            None
            if right in left.relatives() or left.escaped or None in (left.is_parameter, right.is_parameter)
            else False
        )
    return (
        None
        if type(left) is type(right) and type(left) not in (Instance, External, Class, List, Dict)
        else False
    )


def _equal(cx: Context, left: Value, right: Value) -> Tri:
    if type(left) is Device and type(right) is Device:
        return same_device(left.name, right.name)
    if isinstance(left, Tuple | List) and isinstance(right, Tuple | List):
        if not (left.items.exact and right.items.exact) or is_too_large(cx, (left, right)):
            return None
        if len(left.items.values) != len(right.items.values):
            return False
        pairs = zip(left.items.values, right.items.values, strict=True)
        return both(
            all_of(truth(cx, operate(cx, "eq", a, b)) for a, b in pairs), type(left) is type(right) or None
        )
    if any(
        type(side) in (Dict, Device) or (type(side) is Instance and side.cls.open) for side in (left, right)
    ):
        return None
    if type(left) is Instance and left.cls.fields and left is not right:
        return None
    return _identical(left, right)


def symbol(cx: Context, name: str, left: Value, right: Value, kind: Kind) -> Unknown:
    """The same operation on the same unknowns gives the same one."""
    key = name, left, right
    known = cx.program.symbols.get(key)
    if type(known) is Unknown:
        return known
    value = unknown(cx, kind=kind)
    if all(isinstance(side, Const | Unknown | External) for side in (left, right)):
        value.epoch = max((side.epoch for side in (left, right) if type(side) is Unknown), default=0)
        cx.program.symbols[key] = value
    return value


def _test(cx: Context, name: str, left: Value, right: Value, answer: Tri) -> Value:
    if answer is not None:
        return boolean(cx, answer)
    if name not in ("ne", "ge", "le"):
        return symbol(cx, name, left, right, Kind.BOOL)
    opposite = scalar(cx, Kind.BOOL)
    opposite.negates = symbol(cx, {"ne": "eq", "ge": "lt", "le": "gt"}[name], left, right, Kind.BOOL)
    return opposite


def _arithmetic_on_unknowns(cx: Context, name: str, left: Value, right: Value) -> Value:
    kinds = {kind_of(side) or Kind.PLAIN for side in (left, right)}
    nodes = tuple(node for side in (left, right) if (node := provenance(cx, side)))
    kind = next(
        (kind for kind in (Kind.STR, Kind.ANY, Kind.BATCH, Kind.PLAIN, Kind.FLOAT) if kind in kinds), Kind.INT
    )
    if kind is Kind.INT and name in ("truediv", "pow"):
        kind = Kind.FLOAT
    if not nodes:
        value = symbol(cx, name, left, right, kind)
        value.reason = next(
            (side.reason for side in (left, right) if type(side) is Unknown and side.reason), ""
        )
        bounds = lower_bound(left), lower_bound(right)
        if name == "add" and bounds[0] is not None and bounds[1] is not None:
            value.least = bounds[0] + bounds[1]
        elif name == "sub" and bounds[0] is not None and (step := as_int(right)) is not None:
            value.least = bounds[0] - step
        return value
    hidden = any(
        type(side) is Unknown and side.kind is Kind.ANY and not provenance(cx, side) for side in (left, right)
    )
    records = mode_of(cx).records
    tracked = both(None if hidden else both(any_of(node.requires_grad for node in nodes), None), records)
    live = tuple(False if False in (node.requires_grad, tracked) else None for node in nodes)
    node = Node(
        cx.heap.epoch,
        Origin.OPERATION,
        f"torch.Tensor.__{name}__",
        cx.now(),
        tracked,
        negate(tracked),
        nodes,
        live,
    )
    node.scalar = True if kind in SCALAR_KINDS else None
    if records is False and any(source.requires_grad is not False for source in nodes):
        node.cut = Cut.MODE
    return unknown(cx, "", kind, node)


def _on_sequences(cx: Context, name: str, left: Value, right: Value) -> Value | None:
    if name == "mul" and isinstance(right, Tuple | List) and not isinstance(left, Tuple | List):
        left, right = right, left
    if not isinstance(left, Tuple | List):
        if (
            name == "add"
            and isinstance(right, Tuple | List)
            and type(left) is Unknown
            and left.kind is Kind.ANY
        ):
            return same_kind(cx, right, doubtful(items_of(cx, left)).plus(right.items))
        return None
    if name == "mul" and kind_of(right) is not None:
        return same_kind(cx, left, repeated(left.items, right))
    if name in ("add", "or") and (isinstance(right, Tuple | List) or type(right) is Unknown):
        return same_kind(
            cx,
            left,
            left.items.plus(
                right.items if isinstance(right, Tuple | List) else doubtful(items_of(cx, right))
            ),
        )
    return same_kind(cx, left, doubtful(left.items)) if name in ("sub", "and") else None


def _special_method(cx: Context, name: str, left: Value, right: Value) -> Value | None:
    for owner, method, other in ((left, name, right), (right, COMPARISONS.get(name, f"r{name}"), left)):
        if type(owner) is Instance and class_member(owner.cls.mro, f"__{method}__") is not None:
            return invoke_method(cx, owner, f"__{method}__", other)
    if type(left) is Dict and name == "or":
        return invoke_method(cx, left, "__or__", right)
    return None


def operate(cx: Context, name: str, left: Value, right: Value) -> Value:
    is_test = name == "is" or name in COMPARISONS
    if type(left) is Union:
        usable = left if is_test else usable_options(left)
        if type(usable) is Union:
            return for_each_option(cx, usable, lambda option: operate(cx, name, option, right))
        left = usable
    if type(right) is Union:
        usable = right if is_test else usable_options(right)
        if type(usable) is Union:
            return for_each_option(cx, usable, lambda option: operate(cx, name, left, option))
        right = usable
    if name in ("is", "eq", "ne"):
        note_tested(cx, left)
        note_tested(cx, right)
        if name == "is" or is_none(left) or is_none(right):
            same = _identical(left, right)
            return _test(
                cx, "ne" if name == "ne" else "eq", left, right, negate(same) if name == "ne" else same
            )
    elif is_none(left) or is_none(right):
        note_crash(cx, left)
        note_crash(cx, right)
        return unknown(cx, "it is computed from None, which raises")
    if isinstance(left, Const) and isinstance(right, Const):
        return _fold(cx, name, left, right) or unknown(cx, kind=Kind.PLAIN)
    return _operate(cx, name, _as_operand(cx, left), _as_operand(cx, right))


def _operate(cx: Context, name: str, left: Value, right: Value) -> Value:
    if (result := _special_method(cx, name, left, right)) is not None:
        return result
    if kind_of(left) is Kind.STR and name == "mod":
        return scalar(cx, Kind.STR)
    if type(left) is Tensor:
        return apply_operator(cx, f"torch.Tensor.__{name}__", Arguments([left, right]))
    if type(right) is Tensor:
        if may_be_tensor(left):
            return apply_operator(cx, f"torch.Tensor.__{name}__", Arguments([left, right]))
        return apply_operator(
            cx, f"torch.Tensor.__{COMPARISONS.get(name, f'r{name}')}__", Arguments([right, left])
        )
    if name in COMPARISONS:
        if (
            any(may_be_tensor(side) and provenance(cx, side) for side in (left, right))
            and kind_of(right) is not Kind.STR
        ):
            return _compared_tensors(cx, name, left, right)
        answer = _bounded_comparison(name, left, right)
        if answer is None and name in ("eq", "ne"):
            answer = _equal(cx, left, right) if name == "eq" else negate(_equal(cx, left, right))
        result = _test(cx, name, left, right, answer)
        if type(result) is Unknown and any(
            kind_of(side) in (Kind.ANY, Kind.BATCH, Kind.PLAIN) for side in (left, right)
        ):
            result.kind = Kind.BATCH  # it may be a mask
        return result
    if (result := _on_sequences(cx, name, left, right)) is not None:
        return result
    if any(type(side) is Instance for side in (left, right)):
        return opaque_result(cx, "an operator of a class is not followed", [left, right])
    return _arithmetic_on_unknowns(cx, name, left, right)


def _compared_tensors(cx: Context, name: str, left: Value, right: Value) -> Value:
    nodes = tuple(node for side in (left, right) if (node := provenance(cx, side)))
    node = Node(cx.heap.epoch, Origin.OPERATION, f"torch.Tensor.__{name}__", cx.now(), False, True, nodes)
    node.cut = Cut.DISCRETE if any(source.requires_grad is not False for source in nodes) else None
    return unknown(cx, "", Kind.BATCH, node)


def operate_in_place(cx: Context, name: str, left: Value, right: Value) -> Value:
    if type(left) is Union:
        usable = usable_options(left)
        if type(usable) is Union:
            return for_each_option(cx, usable, lambda option: operate_in_place(cx, name, option, right))
        left = usable
    target = _as_operand(cx, left)
    if type(target) is Unknown and target.kind is Kind.ANY and mode_of(cx).records is not True:
        # A tensor would stay itself, with its flags, where the plain operator gives an untracked one.
        if target.tensor is None:
            return part_of(cx, target)
        target = as_tensor(cx, target)
    if type(target) is Tensor and knows(qualified := f"torch.Tensor.__i{name}__"):
        note_crash(cx, right)
        result = apply_operator(
            cx, qualified, Arguments([target, unknown(cx, kind=Kind.BATCH) if is_none(right) else right])
        )
        if result is not target:  # these arguments are not modelled
            havoc(cx, [target], "an in-place operator that is not modelled changed it")
        return left
    if (type(left) is List and name == "add") or (type(left) is Dict and name == "or"):
        return invoke_method(cx, left, f"__i{name}__", right)
    if type(left) is Instance and class_member(left.cls.mro, f"__i{name}__") is not None:
        return invoke_method(cx, left, f"__i{name}__", right)
    return operate(cx, name, left, right)


def unary(cx: Context, name: str, value: Value) -> Value:
    if type(value) is Union:
        return for_each_option(cx, value, lambda option: unary(cx, name, option))
    value = _as_operand(cx, value)
    if type(value) is Tensor:
        return apply_operator(cx, f"torch.Tensor.__{name}__", Arguments([value]))
    note_crash(cx, value)
    if isinstance(value, Const):
        return folded(cx, getattr(operator, name), Arguments([value])) or unknown(cx)
    if type(value) is Instance:
        return invoke_method(cx, value, f"__{name}__")
    return _arithmetic_on_unknowns(cx, "mul", value, Const(-1))
