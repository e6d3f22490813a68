"""transformers and accelerate."""

from __future__ import annotations

from typing import Final

from gradsight.model.values import NONE, Device, Instance, Kind, Tuple, Value
from gradsight.semantics.frameworks import FRAMEWORK_HOOKS, Hook, backward_of_loss
from gradsight.semantics.host import Arguments, Host, unknown
from gradsight.semantics.nn.layers import summarised_module
from gradsight.semantics.optim.optimizers import clip
from gradsight.semantics.registry import MODULE, declare_class, getter, method, package, required
from gradsight.semantics.tensors.devices import device_named
from gradsight.semantics.unseen_attributes import OUTPUT_FIELDS

OUTPUT_FIELDS.update({"loss", "logits", "last_hidden_state", "pooler_output"})
declare_class("transformers.PreTrainedModel", MODULE, is_open=True)
TRAINER: Final = declare_class("transformers.Trainer", is_open=True)
FRAMEWORK_HOOKS[TRAINER] = {"compute_loss": Hook(gradients=True, backpropagates=True)}
ACCELERATOR: Final = declare_class("accelerate.Accelerator", is_open=True)


@package("transformers")
def _transformers(cx: Host, name: str, arguments: Arguments) -> Value | None:
    owner, _, last = name.rpartition(".")
    owner = owner.rpartition(".")[2]
    if last in ("from_pretrained", "from_config"):
        if any(word in owner for word in ("Tokenizer", "Processor", "Extractor", "Config")):
            return unknown(cx, "a tokenizer", Kind.BATCH)
        if "Model" in owner or "For" in owner:
            quantised = arguments.open or any("bit" in key or "quant" in key for key in arguments.keywords)
            return summarised_module(
                cx, f"transformers.{owner}", None if quantised else True, "transformers.PreTrainedModel"
            )
    if last.startswith("get_") and "schedule" in last:
        return unknown(cx, kind=Kind.PLAIN)
    return None


method(Instance, "transformers.PreTrainedModel", "generate", "save_pretrained", "resize_token_embeddings")(
    lambda cx, *_: unknown(cx, "generated tokens", Kind.BATCH)
)
method(Instance, ACCELERATOR, "__init__")(lambda *_: NONE)
method(Instance, ACCELERATOR, "unwrap_model", "prepare_model")(
    lambda cx, _, arguments: required(arguments, 0)
)
method(
    Instance, ACCELERATOR, "print", "log", "wait_for_everyone", "save", "save_state", "autocast", "no_sync"
)(lambda cx, *_: unknown(cx, kind=Kind.PLAIN))
method(Instance, ACCELERATOR, "clip_grad_norm_", "clip_grad_value_")(
    lambda cx, _, arguments: clip(cx, arguments)
)
method(Instance, ACCELERATOR, "backward")(backward_of_loss)
getter(Instance, ACCELERATOR, "device")(lambda cx, _: Device(device_named(cx, unknown(cx, kind=Kind.STR))))


@method(Instance, ACCELERATOR, "prepare")
def _prepare(cx: Host, accelerator: Instance, arguments: Arguments) -> Value:
    items = arguments.items()
    return items.values[0] if items.exact and len(items.values) == 1 else Tuple(items)


@method(Instance, ACCELERATOR, "accumulate")
def _accumulate(cx: Host, accelerator: Instance, arguments: Arguments) -> Value:
    return unknown(cx, kind=Kind.PLAIN)
