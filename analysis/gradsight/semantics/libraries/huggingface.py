"""transformers."""

from __future__ import annotations

import re
from typing import Final

from gradsight.domain.values import Instance, Kind, Value
from gradsight.semantics.frameworks import FRAMEWORK_HOOKS, Hook
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, unknown
from gradsight.semantics.nn.symbolic import MAY_LOAD_FROZEN, module_around
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.registry import MODULE, declare_class, method, package
from gradsight.semantics.unseen_attributes import OUTPUT_FIELDS

OUTPUT_FIELDS.update({"loss", "logits", "last_hidden_state", "pooler_output"})
declare_class("transformers.PreTrainedModel", MODULE, is_open=True)
TRAINER: Final = declare_class("transformers.Trainer", is_open=True)
FRAMEWORK_HOOKS[TRAINER] = {
    "compute_loss": Hook(gradients=True, backpropagates=True, unless_defined=("training_step",))
}


# With any of these in a keyword, the result may be frozen or may not be a model.
_SPECIAL_LOADING: Final = ("bit", "quant", "adapter", "gguf", "loading_info")


def _pretrained(cx: Host, owner: str, arguments: Arguments, from_files: bool) -> Value:
    is_special = arguments.open or any(word in key for key in arguments.keywords for word in _SPECIAL_LOADING)
    # With peft installed, a folder that holds an adapter loads as a model that is wholly frozen.
    is_named = as_str(arguments.get(0, "pretrained_model_name_or_path")) is not None
    may_be_adapter = from_files and (cx.installed.is_installed("peft") or not is_named)
    trainable = None if is_special or may_be_adapter else True
    model = module_around(cx, f"transformers.{owner}", trainable, arguments, "transformers.PreTrainedModel")
    if may_be_adapter and not is_special:
        add_marks(cx, model, MAY_LOAD_FROZEN)
    return model


@package("transformers")
def _transformers(cx: Host, name: str, arguments: Arguments) -> Value | None:
    owner, _, last = name.rpartition(".")
    owner = owner.rpartition(".")[2]
    if last in ("from_pretrained", "from_config"):
        if re.search(r"(Tokenizer|Processor|Extractor|Config)(Fast|Pil)?$", owner):
            return unknown(cx, "a tokenizer", Kind.BATCH)
        if "Model" in owner or "For" in owner:
            return _pretrained(cx, owner, arguments, last == "from_pretrained")
    if last.startswith("get_") and "schedule" in last:
        return unknown(cx, kind=Kind.PLAIN)
    return None


method(Instance, "transformers.PreTrainedModel", "generate", "save_pretrained")(
    lambda cx, _, arguments: report_result(cx, "generate", arguments.values(), Kind.BATCH)
)
