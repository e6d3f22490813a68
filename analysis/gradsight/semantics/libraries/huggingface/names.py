"""The names of transformers and TRL, and what only configures, logs or saves."""

from __future__ import annotations

import re
from typing import Final

from gradsight.domain.values import FALSE, NONE, Const, Instance, Kind, Value, external
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.frameworks import FRAMEWORK_HOOKS, Hook
from gradsight.semantics.host import Arguments, Host, add_marks, invoke, invoke_method, scalar, unknown
from gradsight.semantics.libraries.huggingface.architectures import ARCHITECTURE
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.registry import (
    declare_class,
    declare_family,
    declare_model,
    function,
    getter,
    method,
    package,
    required,
    stand_in,
)
from gradsight.semantics.unknown_attributes import OUTPUT_FIELDS

PRETRAINED: Final = "transformers.PreTrainedModel"
TRAINER: Final = "transformers.Trainer"
FAMILY: Final = ("family",)  # of a config: "Bert" for a `BertConfig`
TIES: Final = ("ties embeddings",)  # of a config: its `tie_word_embeddings`, where it may be given
_CALLBACK: Final = declare_class("transformers.TrainerCallback")
CALLBACK_HOOKS: Final = tuple(
    f"on_{event}"
    for event in (
        *"init_end train_begin train_end epoch_begin epoch_end step_begin step_end substep_end".split(),
        *"pre_optimizer_step optimizer_step evaluate predict prediction_step save log".split(),
    )
)
# The callbacks that only watch. Any other one from a library may change the model.
_WATCHING_CALLBACKS: Final = "EarlyStopping Printer Progress DefaultFlow TensorBoard Wandb MLflow".split()
TRAINING_DEFAULTS: Final[dict[str, Value]] = {
    **dict.fromkeys(("fp16", "bf16", "use_cpu", "no_cuda", "eval_on_start"), FALSE),
    **dict.fromkeys(("gradient_checkpointing", "activation_checkpointing"), FALSE),
    **dict.fromkeys(("gradient_checkpointing_kwargs", "activation_checkpointing_kwargs"), NONE),
    **dict.fromkeys(("ddp_find_unused_parameters", "ddp_static_graph", "deepspeed", "fsdp"), NONE),
    **dict.fromkeys(("eval_strategy", "evaluation_strategy"), Const("no")),
    "gradient_accumulation_steps": Const(1),
    "max_grad_norm": Const(1.0),
}
_PLAIN_FUNCTIONS: Final = "set_seed enable_full_determinism get_parameter_names get_last_checkpoint".split()
_TRL_TRAINERS: Final = "SFT DPO ORPO CPO KTO GRPO Reward".split()

OUTPUT_FIELDS.update({"loss", "logits", "last_hidden_state", "pooler_output"})
declare_model("transformers.models", PRETRAINED, "transformers.ModelOutput")
declare_model("transformers.trainer", TRAINER, "transformers.Seq2SeqTrainer")
declare_family("transformers", r"[A-Z]\w*PreTrainedModel", "transformers.models", "PreTrainedModel")
declare_family("transformers", ARCHITECTURE.pattern, "transformers.models", "Architecture")
declare_family("transformers", r"[A-Z]\w*Output(With\w+)?", "transformers.models", "ModelOutput")
declare_family("trl", f"({'|'.join(_TRL_TRAINERS)})Trainer", "transformers.trainer", "TrlTrainer")
declare_class("transformers.GenerationMixin")
for _name in _WATCHING_CALLBACKS:
    declare_class(f"transformers.{_name}Callback", _CALLBACK)
# For a trainer with a base class from another library, whose loop is not known.
FRAMEWORK_HOOKS[TRAINER] = {
    "compute_loss": Hook(gradients=True, backpropagates=True, unless_defined=("training_step",))
}


def _settings(cx: Host, name: str, arguments: Arguments, defaults: dict[str, Value]) -> Value:
    """Only the options that the model of `Trainer` reads are known: the library rewrites others."""
    settings = Instance(cx.heap.epoch, stand_in(name, is_open=True), cx.now())
    add_marks(cx, settings, SETTINGS)
    if not arguments.open and len(arguments.positional) <= 1:
        settings.slots.update(defaults)
    settings.slots.update({key: v for key, v in arguments.keywords.items() if key in TRAINING_DEFAULTS})
    return settings


def _config(cx: Host, name: str, arguments: Arguments) -> Value:
    config = unknown(cx, kind=Kind.PLAIN)
    config.slots[FAMILY] = Const(name.removesuffix("Config"))
    if ties := scalar(cx, Kind.BOOL) if arguments.open else arguments.keywords.get("tie_word_embeddings"):
        config.slots[TIES] = ties
    return config


@package("transformers")
def _transformers(cx: Host, name: str, arguments: Arguments) -> Value | None:
    owner, _, last = name.rpartition(".")
    if last in ("from_pretrained", "for_model"):
        if re.search(r"(Tokenizer|Processor|Extractor|Config)(Fast|Pil)?$", owner):
            return unknown(cx, "a tokenizer", Kind.BATCH)
    if last in ("TrainingArguments", "Seq2SeqTrainingArguments"):
        return _settings(cx, name, arguments, TRAINING_DEFAULTS)
    if last.endswith("Config"):
        return _config(cx, last, arguments)
    if last.startswith("DataCollator"):
        return unknown(cx, "a data collator", Kind.BATCH)
    if (last.startswith("get_") and "schedule" in last) or last in _PLAIN_FUNCTIONS:
        return unknown(cx, kind=Kind.PLAIN)
    if last == "unwrap_model":
        return arguments.get(0, "model")
    return None


function("peft.get_peft_model_state_dict")(
    lambda cx, _: unknown(cx, "it comes from a `state_dict()`", Kind.BATCH)
)


@function("peft.set_peft_model_state_dict")
def _load_adapter_weights(cx: Host, arguments: Arguments) -> Value:
    return invoke_method(cx, required(arguments, 0, "model"), "load_state_dict", unknown(cx, kind=Kind.BATCH))


@package("trl")
def _trl(cx: Host, name: str, arguments: Arguments) -> Value | None:
    if name.rpartition(".")[2].removesuffix("Config") not in _TRL_TRAINERS:
        return None
    # TRL's releases differ in their defaults for precision and checkpointing.
    varying = ("bf16", "gradient_checkpointing", "activation_checkpointing")
    return _settings(cx, name, arguments, {k: v for k, v in TRAINING_DEFAULTS.items() if k not in varying})


def _report(cx: Host, receiver: Instance, arguments: Arguments) -> Value:
    return report_result(cx, "Hugging Face's logging", arguments.values())


method(Instance, _CALLBACK, "__init__", *CALLBACK_HOOKS)(lambda *_: NONE)
method(
    Instance,
    PRETRAINED,
    *"save_pretrained num_parameters get_memory_footprint can_generate".split(),
    *"post_init init_weights _init_weights tie_weights".split(),
)(_report)
getter(Instance, PRETRAINED, *"config generation_config dtype name_or_path hf_device_map".split())(
    lambda cx, _: unknown(cx, kind=Kind.PLAIN)
)
method(
    Instance,
    TRAINER,
    *"log log_metrics save_metrics save_state save_model _save _save_checkpoint store_flos".split(),
    *"_move_model_to_device push_to_hub create_model_card create_scheduler".split(),
    *"num_examples get_num_trainable_parameters".split(),
)(_report)
method(Instance, TRAINER, "is_world_process_zero", "is_local_process_zero")(
    lambda cx, *_: scalar(cx, Kind.BOOL)
)
method(Instance, TRAINER, "get_train_dataloader", "get_eval_dataloader", "get_test_dataloader")(
    lambda cx, *_: unknown(cx, "a DataLoader", Kind.BATCH)
)
method(Instance, TRAINER, "compute_loss_context_manager", "autocast_smart_context_manager")(
    lambda cx, *_: invoke(cx, external("contextlib.nullcontext"))
)
getter(Instance, TRAINER, *"state control label_names lr_scheduler is_in_train".split())(
    lambda cx, _: unknown(cx, kind=Kind.PLAIN)
)
getter(Instance, TRAINER, *"train_dataset eval_dataset data_collator processing_class tokenizer".split())(
    lambda cx, _: unknown(cx, "the trainer holds it", Kind.BATCH)
)
