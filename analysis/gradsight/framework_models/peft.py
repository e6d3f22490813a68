"""PEFT's configs and its `PeftModel`. What happens to the layers is in `semantics/libraries/huggingface/`."""

from contextlib import contextmanager

import torch
import transformers
from gradsight.modelling import (
    activate_adapter,
    add_adapter,
    as_module,
    driven_by,
    eval_for_a_while,
    for_each_option,
    is_certain,
    is_checkpointing,
    is_known,
    is_quantized,
    leave_adapter_inactive,
    library_class,
    not_followed,
    note_adapter_saved,
    place_at_creation,
    remove_adapters,
    runs_as_modelled,
    unknown,
    unknown_bool,
    unknown_plain,
)

_HEADS = {
    "SEQ_CLS": ("classifier", "score"),
    "TOKEN_CLS": ("classifier", "score"),
    "QUESTION_ANS": ("qa_outputs",),
}
# With any of these, the names in `target_modules` do not say which layers get which parameters.
_NARROWING = ("layers_to_transform", "exclude_modules", "target_parameters", "use_dora", "lora_bias")


@library_class("peft.PeftConfig")
class TunerConfig:
    _word, _is_loaded = "", False

    def __init__(
        self,
        *,
        task_type=None,
        inference_mode=False,
        target_modules=None,
        modules_to_save=None,
        bias="none",
        **rest,
    ):
        self.task_type, self.inference_mode, self.bias = task_type, inference_mode, bias
        self.target_modules, self.modules_to_save = target_modules, modules_to_save
        self._is_narrowed = not is_certain(not any(rest.get(key) for key in _NARROWING))
        self._trains_tokens = not is_certain(rest.get("trainable_token_indices") is None)

    def __getattr__(self, name):
        return unknown_plain()

    def _targets(self):
        """None lets PEFT choose by the model's type."""
        return unknown_plain() if self._is_narrowed else self.target_modules

    def _saved(self):
        if self._trains_tokens or not is_known(self.task_type) or not is_known(self.modules_to_save):
            return unknown_plain()
        return (*(self.modules_to_save or ()), *_HEADS.get(self.task_type, ()))


@library_class("peft.LoraConfig")
class LoraConfig(TunerConfig):
    _word = ".lora_"


@library_class("peft.PromptLearningConfig")
class PromptConfig(TunerConfig):
    _word = "prompt_encoder."


def loaded_config(config, is_trainable):
    """That of an adapter in a folder, which is taken to add weights to the layers, as LoRA does."""
    if not is_certain(runs_as_modelled(config, "peft.PeftConfig")):
        config = TunerConfig(target_modules=unknown_plain(), modules_to_save=unknown_plain())
    config._is_loaded, config.inference_mode = True, not is_trainable
    return config


def _activate_new(model, name, config):
    driven_by("PEFT")
    if is_certain(config.inference_mode) and not config._is_loaded:
        place_at_creation(config)  # its argument is what the user would change
    is_prompt = config._word == "prompt_encoder."  # `inference_mode` does not freeze its table
    activate_adapter(model, name, not config.inference_mode or (is_prompt and unknown_bool()))


def _is_followed(model, config, name):
    is_model = is_certain(isinstance(model, torch.nn.Module)) and is_known(name)
    is_wrapped = is_certain(runs_as_modelled(model, "peft.PeftModel"))
    return is_model and not is_wrapped and is_certain(runs_as_modelled(config, "peft.PeftConfig"))


def inject_adapter_in_model(peft_config, model, adapter_name="default", **kwargs):
    driven_by("PEFT")
    module = as_module(model)
    if not _is_followed(module, peft_config, adapter_name):
        return not_followed("PEFT has changed it in a way that is not followed", model)
    add_adapter(module, adapter_name, peft_config)
    _activate_new(module, adapter_name, peft_config)
    return model


@library_class("peft.BaseTuner")
class _Tuner(torch.nn.Module):
    def __init__(self, model, name):
        super().__init__()
        self.model, self.active_adapter = model, name

    def __getattr__(self, name):
        return getattr(self.model, name)

    def forward(self, *args, **kwargs):
        return self.model.forward(*args, **kwargs)

    def set_adapter(self, adapter_name, inference_mode=False):
        self.active_adapter = adapter_name
        activate_adapter(self.model, adapter_name, not inference_mode)

    def disable_adapter_layers(self):
        activate_adapter(self.model, None, False)

    def enable_adapter_layers(self):
        activate_adapter(self.model, self.active_adapter, True)

    def unload(self, *args, **kwargs):
        remove_adapters(self.model)
        return self.model

    merge_and_unload = unload


@library_class("peft.PeftModel")
class PeftModel(torch.nn.Module):
    def __init__(self, model, peft_config, adapter_name="default", **kwargs):
        super().__init__()
        model = as_module(model)
        inject_adapter_in_model(peft_config, model, adapter_name)
        self.base_model = _Tuner(model, adapter_name)
        self.peft_config = unknown_plain()
        if runs_as_modelled(model, "transformers.PreTrainedModel"):
            if is_checkpointing(model) and not is_quantized(model):
                model.enable_input_require_grads()

    @classmethod
    def from_pretrained(
        cls, model, model_id, adapter_name="default", is_trainable=False, config=None, **kwargs
    ):
        def load(one):
            wrapped = cls(one, loaded_config(config, is_trainable), adapter_name)
            if not is_trainable:
                eval_for_a_while(wrapped)
            return wrapped

        return for_each_option(model, load)

    def __getattr__(self, name):
        return getattr(self.base_model, name)

    def forward(self, *args, **kwargs):
        return self.base_model.model(*args, **kwargs)

    def get_base_model(self):
        return self.base_model.model

    def add_adapter(self, adapter_name, peft_config, *args, is_trainable=False, **kwargs):
        driven_by("PEFT")
        if not _is_followed(self.base_model.model, peft_config, adapter_name):
            not_followed("PEFT has changed it in a way that is not followed", self)
            return
        add_adapter(self.base_model.model, adapter_name, peft_config)
        leave_adapter_inactive(self.base_model.model, adapter_name, is_trainable)

    def load_adapter(self, model_id, adapter_name, is_trainable=False, **kwargs):
        self.add_adapter(adapter_name, loaded_config(None, is_trainable), is_trainable=is_trainable)
        if not is_trainable:
            eval_for_a_while(self)
        return unknown_plain()

    @contextmanager
    def disable_adapter(self):
        self.base_model.disable_adapter_layers()
        yield
        self.base_model.enable_adapter_layers()

    def save_pretrained(self, *args, **kwargs):
        note_adapter_saved()

    def get_nb_trainable_parameters(self):
        return unknown_plain()

    push_to_hub, print_trainable_parameters = save_pretrained, get_nb_trainable_parameters


@library_class("peft.AutoPeftModel")
class AutoPeftModel:
    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path, adapter_name="default", is_trainable=False, **kwargs
    ):
        base = transformers.AutoModel.from_pretrained(unknown_plain(), **kwargs)
        return PeftModel.from_pretrained(base, pretrained_model_name_or_path, adapter_name, is_trainable)


def get_peft_model(model, peft_config, adapter_name="default", mixed=False, **kwargs):
    def wrap(one, config):
        if not is_certain(not mixed) or not _is_followed(as_module(one), config, adapter_name):
            return not_followed("PEFT has changed it in a way that is not followed", one)
        return PeftModel(one, config, adapter_name)

    return for_each_option(model, lambda one: for_each_option(peft_config, lambda config: wrap(one, config)))


def prepare_model_for_kbit_training(
    model,
    use_gradient_checkpointing=True,
    gradient_checkpointing_kwargs=None,
    *args,
    activation_checkpointing_kwargs=None,
    **kwargs,
):
    def prepare(one):
        module = as_module(one)
        module.requires_grad_(False)
        torch.nn.Module.to(module, dtype=unknown())  # float32, but for quantized weights
        base = module.get_base_model() if runs_as_modelled(module, "peft.PeftModel") else module
        if not runs_as_modelled(base, "transformers.PreTrainedModel"):
            return
        if use_gradient_checkpointing and is_quantized(base):
            options = gradient_checkpointing_kwargs or activation_checkpointing_kwargs
            if not is_certain(options is not None and not options.get("use_reentrant", True)):
                base.enable_input_require_grads()
            base.gradient_checkpointing_enable(options)

    for_each_option(model, prepare)
    return model
