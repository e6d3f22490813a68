"""Lightning: it backpropagates what `training_step` returns, and validates without gradients."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import Device, Instance, Kind
from gradsight.semantics.frameworks import FRAMEWORK_HOOKS, Hook, backward_of_loss
from gradsight.semantics.host import unknown
from gradsight.semantics.registry import MODULE, declare_class, getter, method

LIGHTNING_MODULE: Final = declare_class("lightning.LightningModule", MODULE, is_open=True)
_TRAINING_STEP: Final = Hook(
    gradients=True, backpropagates=True, unless_defined=("automatic_optimization", "backward")
)

FRAMEWORK_HOOKS[LIGHTNING_MODULE] = {"training_step": _TRAINING_STEP} | {
    name: Hook(gradients=False)
    for stage in ("validation", "test", "predict")
    for name in (f"{stage}_step", f"on_{stage}_epoch_end", f"{stage}_epoch_end")
}

method(Instance, LIGHTNING_MODULE, "log", "log_dict", "print", "save_hyperparameters")(
    lambda cx, *_: unknown(cx, kind=Kind.PLAIN)
)
getter(Instance, LIGHTNING_MODULE, "hparams", "logger", "current_epoch", "global_step")(
    lambda cx, _: unknown(cx, kind=Kind.PLAIN)
)
getter(Instance, LIGHTNING_MODULE, "device")(lambda cx, _: Device(unknown(cx, kind=Kind.STR)))
method(Instance, LIGHTNING_MODULE, "manual_backward")(backward_of_loss)
