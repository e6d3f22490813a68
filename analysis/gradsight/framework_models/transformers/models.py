"""The models of transformers and their outputs. The layers are in `semantics/libraries/huggingface/`."""

import torch
from gradsight.modelling import (
    activate_adapter,
    build_pretrained,
    configure_pretrained,
    disable_checkpointing,
    enable_checkpointing,
    input_embeddings,
    is_certain,
    is_checkpointing,
    is_known,
    library_class,
    load_pretrained,
    may_wrap,
    not_followed,
    note_own_adapter,
    overrides,
    present_fields,
    replace_lm_head,
    track_inputs,
    unknown_batch,
    unknown_plain,
    unknown_str,
    without_gradients,
)

from gradsight.framework_models.peft import inject_adapter_in_model, loaded_config


@library_class("transformers.ModelOutput", "dict", is_open=True)
class ModelOutput:
    def __init__(self, loss=None, logits=None, last_hidden_state=None, **fields):
        self.loss, self.logits, self.last_hidden_state = loss, logits, last_hidden_state
        for name, value in fields.items():
            setattr(self, name, value)

    def __getitem__(self, key):
        if is_certain(isinstance(key, str)) and is_known(key):
            return getattr(self, key)
        return self.to_tuple()[key]

    def __setitem__(self, key, value):
        setattr(self, key, value)

    def __contains__(self, key):
        return key in present_fields(self)

    def __iter__(self):
        return iter(present_fields(self))

    def get(self, key, default=None):
        return present_fields(self).get(key, default)

    def keys(self):
        return present_fields(self).keys()

    def values(self):
        return present_fields(self).values()

    def items(self):
        return present_fields(self).items()

    def to_tuple(self):
        return tuple(present_fields(self).values())


@library_class("transformers.PreTrainedModel")
class PreTrainedModel(torch.nn.Module):
    def __init__(self, config=None, *inputs, **kwargs):
        torch.nn.Module.__init__(self)
        self.config = config if is_known(config) and config is not None else unknown_plain()
        self._active_adapter = "default"

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path=None, *args, config=None, **kwargs):
        model = cls(unknown_plain() if is_certain(config is None) else config, *args, **kwargs)
        load_pretrained(model, pretrained_model_name_or_path, kwargs)
        if is_certain("output_loading_info" in kwargs):
            return not_followed("it may come with the report of its loading", model)
        return model

    @classmethod
    def _from_config(cls, config, **kwargs):
        model = cls(config, **kwargs)
        configure_pretrained(model, kwargs)
        return model

    @property
    def device(self):
        return torch.device(unknown_str())

    @property
    def is_gradient_checkpointing(self):
        return is_checkpointing(self)

    def push_to_hub(self, *args, **kwargs):
        return self.save_pretrained(unknown_str())

    def get_input_embeddings(self):
        return input_embeddings(self)

    def resize_token_embeddings(self, new_num_tokens=None, *args, **kwargs):
        """The embeddings keep their parameter and its flag."""
        if not is_certain(new_num_tokens is None):
            replace_lm_head(self)
        return self.get_input_embeddings()

    def enable_input_require_grads(self):
        track_inputs(self, True)
        if is_certain(overrides(self, "get_input_embeddings")):
            self.get_input_embeddings().register_forward_hook(
                lambda module, given, output: output.requires_grad_()
            )

    def disable_input_require_grads(self):
        track_inputs(self, False)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None, **kwargs):
        if enable_checkpointing(self, gradient_checkpointing_kwargs):
            self.enable_input_require_grads()

    def activation_checkpointing_enable(self, activation_checkpointing_kwargs=None, *args, **kwargs):
        PreTrainedModel.gradient_checkpointing_enable(self, activation_checkpointing_kwargs)

    def gradient_checkpointing_disable(self):
        if disable_checkpointing(self):
            self.disable_input_require_grads()

    activation_checkpointing_disable = gradient_checkpointing_disable

    def generate(self, *args, **kwargs):
        if is_certain(overrides(self, "forward")):
            without_gradients("generate", lambda: self(**unknown_batch("the inputs that `generate` makes")))
        return self._generated(args, kwargs)

    def add_adapter(self, adapter_config, adapter_name=None):
        name = adapter_name or "default"
        inject_adapter_in_model(adapter_config, self, name)
        note_own_adapter(self)
        self.set_adapter(name)

    def load_adapter(self, peft_model_id=None, adapter_name=None, *, is_trainable=False, **kwargs):
        inject_adapter_in_model(loaded_config(None, is_trainable), self, adapter_name or "default")
        note_own_adapter(self)
        self._active_adapter = adapter_name or "default"

    def set_adapter(self, adapter_name):
        self._active_adapter = adapter_name
        activate_adapter(self, adapter_name, True)

    def disable_adapters(self):
        activate_adapter(self, None, False)

    def enable_adapters(self):
        activate_adapter(self, self._active_adapter, True)


@library_class("transformers.Architecture", is_open=True)
class Architecture(PreTrainedModel):
    """Stands for each class with layers of its own, such as `BertModel`, and for the `AutoModel` classes."""

    def __init__(self, config=None, add_pooling_layer=True, *args, **kwargs):
        super().__init__(config)
        build_pretrained(self, config, add_pooling_layer)
        may_wrap(self, config, add_pooling_layer, args, kwargs)

    @classmethod
    def from_config(cls, config, **kwargs):
        return cls._from_config(config, **kwargs)

    def forward(self, *args, **kwargs):
        return self._run_architecture(*args, **kwargs)
