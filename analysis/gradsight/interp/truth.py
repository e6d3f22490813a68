"""Whether a value is true, and what a path may take for granted once it has been tested."""

from __future__ import annotations

from gradsight.domain.events import MissingGrad
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    REST,
    TRUTH,
    Const,
    Dict,
    External,
    Instance,
    Items,
    Kind,
    List,
    OptionDefault,
    PossiblyUnbound,
    Range,
    Tuple,
    Union,
    Unknown,
    Value,
)
from gradsight.interp.context import Context
from gradsight.semantics.dispatch import is_modelled
from gradsight.semantics.host import boolean, invoke_method
from gradsight.trace.tri import Tri, agreed, negate


def note_tested(cx: Context, value: Value) -> None:
    if type(value) is MissingGrad:
        value.read.guarded = True
    elif type(value) is OptionDefault:
        cx.log.options_tested.update(value.options)


def _any_item(items: Items) -> Tri:
    if items.exact:
        return bool(items.values)
    return True if items.fixed else None


def truth(cx: Context, value: Value) -> Tri:
    if isinstance(value, Const):
        note_tested(cx, value)
        return bool(value.value)
    if type(value) is Unknown:
        if value.negates is not None:
            return negate(truth(cx, value.negates))
        assumed: Tri = value.slots.get(TRUTH)
        return True if (value.least or 0) > 0 else assumed
    if type(value) is Union:
        return agreed([truth(cx, option) for option in chosen(cx, value)])
    if type(value) is List or type(value) is Tuple:
        return _any_item(value.items)
    if type(value) is Dict:
        return any(type(v) is not PossiblyUnbound and k is not REST for k, v in value.slots.items()) or (
            None if value.slots else False
        )
    if type(value) is Instance:
        for name in ("__bool__", "__len__"):
            if (
                any(name in getattr(base, "slots", ()) for base in value.cls.mro)
                or ("members",) in value.slots
            ):
                return truth(cx, invoke_method(cx, value, name if cx.has(value, name) else "__len__"))
        return None if value.cls.open and not value.is_a("torch.nn.Module") else True
    if type(value) is External:
        return True if value.name == "typing.TYPE_CHECKING" or is_modelled(value.name) else None
    return None if type(value) is Tensor or type(value) is Range else True


def chosen(cx: Context, value: Union) -> tuple[Value, ...]:
    picked = resolved(cx, value)
    return picked.options if type(picked) is Union else (picked,)


def resolved(cx: Context, value: Value) -> Value:
    """The side of a join that this path has, where it has tested the same condition again."""
    while type(value) is Union or (type(value) is Tensor and value.node is value.created):
        choice = value.choice
        if choice is None or (taken := truth(cx, choice.condition)) is None:
            break
        value = choice.when_true if taken else choice.when_false
    return value


def assume(cx: Context, value: Value, holds: bool) -> None:
    if type(value) is Unknown:
        if value.negates is not None:
            assume(cx, value.negates, not holds)
        else:
            cx.heap.write(value, TRUTH, holds)
    elif type(value) is Union and (choice := value.choice) is not None:
        for side, taken in ((choice.when_true, True), (choice.when_false, False)):
            if truth(cx, side) is (not holds):
                assume(cx, choice.condition, not taken)


def negation(cx: Context, value: Value) -> Value:
    known = truth(cx, value)
    if known is not None or type(value) not in (Unknown, Union):
        return boolean(cx, negate(known))
    opposite = Unknown(cx.heap.epoch, Kind.BOOL)
    opposite.negates = value
    return opposite
