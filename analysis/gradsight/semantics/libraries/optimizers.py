"""Optimizers from outside torch, which take parameters and are stepped as its own are."""

from __future__ import annotations

from gradsight.domain.values import Instance, Value
from gradsight.semantics.host import Arguments, Host, add_marks
from gradsight.semantics.optim.optimizers import FUSED
from gradsight.semantics.registry import OPTIMIZER, package, stand_in


@package(
    *"bitsandbytes.optim apex.optimizers deepspeed.ops.adam deepspeed.ops.lamb torch_optimizer".split(),
    *"lion_pytorch adabelief_pytorch prodigyopt dadaptation".split(),
    *"transformers.AdamW transformers.Adafactor".split(),
)
def _optimizer(cx: Host, name: str, arguments: Arguments) -> Value | None:
    last = name.rpartition(".")[2]
    if not last[:1].isupper() or last in ("Lookahead", "GlobalOptimManager") or "FP16" in last:
        return None
    optimizer = cx.call(stand_in(name, OPTIMIZER, is_open=True), arguments)
    if isinstance(optimizer, Instance):
        add_marks(cx, optimizer, FUSED)  # it may write through `.data`
    return optimizer
