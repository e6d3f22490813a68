"""timm's factories of optimizers and parameter groups, and its scaler."""

from __future__ import annotations

from typing import Final

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    REST,
    Dict,
    Instance,
    Items,
    Kind,
    PossiblyUnbound,
    Unknown,
    Value,
    present,
)
from gradsight.semantics.host import Arguments, Host, add_marks, invoke_method, new_list, unknown
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.optim.optimizers import FUSED
from gradsight.semantics.registry import OPTIMIZER, NotModelled, declare_model, function, required, stand_in
from gradsight.semantics.sequences import items_of

_HOMES: Final = ("timm.optim", "timm.optim.optim_factory", "timm.optim._optim_factory")

declare_model("timm", "timm.utils.NativeScaler")


def _names(*functions: str) -> list[str]:
    return [f"{home}.{name}" for home in _HOMES for name in functions]


def _groups(cx: Host, model: Value) -> Value:
    """One group stands for all that timm makes. They hold the parameters that require grad now."""
    items = items_of(cx, invoke_method(cx, model, "parameters"))
    kept = []
    for item in items.values:
        parameter = present(item)
        if type(parameter) is not Tensor or parameter.node.requires_grad:
            kept.append(item)
        elif parameter.node.requires_grad is None:
            kept.append(PossiblyUnbound(parameter))
    group = Dict(cx.heap.epoch)
    group.slots.update(
        {"params": new_list(cx, Items(tuple(kept), False, 0)), REST: unknown(cx, kind=Kind.PLAIN)}
    )
    return new_list(cx, Items((group,), False, 0))


def _optimizer(cx: Host, source: Value) -> Value:
    if type(source) is Unknown:
        raise NotModelled
    given = _groups(cx, source) if is_module(source) else source
    optimizer = cx.call(stand_in("timm.optim.Optimizer", OPTIMIZER, is_open=True), Arguments([given]))
    if isinstance(optimizer, Instance):
        add_marks(cx, optimizer, FUSED)  # it may write through `.data`
    return optimizer


function(*_names("add_weight_decay", "param_groups_weight_decay", "param_groups_layer_decay"))(
    lambda cx, arguments: _groups(cx, required(arguments, 0, "model"))
)
function(*_names("create_optimizer"))(lambda cx, arguments: _optimizer(cx, required(arguments, 1, "model")))


@function(*_names("create_optimizer_v2"))
def _create_optimizer(cx: Host, arguments: Arguments) -> Value:
    if "param_group_fn" in arguments.keywords:
        raise NotModelled
    return _optimizer(cx, required(arguments, 0, "model_or_params"))
