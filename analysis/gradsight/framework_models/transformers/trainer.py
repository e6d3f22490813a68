"""The `Trainer` of transformers: its loops, with the hooks and callbacks in their order and grad modes."""

import torch
from gradsight.modelling import (
    as_module,
    call_on_each,
    computed_from,
    ddp_forward,
    ddp_wrapper,
    driven_by,
    eval_for_a_while,
    for_each_option,
    is_certain,
    is_known,
    is_older,
    is_unreached,
    library_class,
    not_followed,
    overrides,
    parameter_names,
    parameters_to_train,
    place_at,
    place_at_creation,
    place_at_return,
    runs_as_modelled,
    unknown,
    unknown_batch,
    unknown_bool,
    unknown_int,
    unknown_plain,
)

from gradsight.framework_models.accelerate import Accelerator
from gradsight.framework_models.peft import get_peft_model


@library_class("transformers.TrainerAccelerator")
class _Accelerator(Accelerator):
    scaler = None

    def backward(self, loss, **kwargs):
        (loss if self.scaler is None else self.scaler.scale(loss)).backward(**kwargs)


@library_class("transformers.CallbackHandler")
class _Callbacks:
    def __init__(self):
        self.callbacks, self.has_unknown = (), False

    def add_callback(self, callback):
        if is_certain(isinstance(callback, type)):
            callback = callback()
        if is_known(callback) and runs_as_modelled(callback, "transformers.TrainerCallback"):
            self.callbacks = (*self.callbacks, callback)
        else:
            self.has_unknown = True

    def add_callbacks(self, callbacks):
        if is_certain(isinstance(callbacks, (list, tuple))):
            for callback in callbacks:
                for_each_option(callback, self.add_callback)
        elif not is_certain(callbacks is None):
            self.has_unknown = True


def _loss_in(outputs):
    if not is_known(outputs):
        return outputs.loss
    return outputs["loss"] if isinstance(outputs, dict) else outputs[0]


def _count(hook):
    """`num_items_in_batch`, for a hook that takes it. It came with 4.46."""
    names = parameter_names(hook)
    return {"num_items_in_batch": unknown_batch()} if names and "num_items_in_batch" in names else {}


def _batches():
    return unknown_batch("a DataLoader")


@library_class("transformers.Trainer")
class Trainer:
    _has_caller = True

    def __init__(
        self,
        model=None,
        args=None,
        *data,
        model_init=None,
        compute_loss_func=None,
        compute_metrics=None,
        callbacks=None,
        optimizers=(None, None),
        **kwargs,
    ):
        self.model_init = model_init if is_known(model_init) else None
        self.model = self.model_wrapped = self.call_model_init() if self.model_init else model
        self.args = args if is_known(args) and args is not None else unknown_plain()
        self.compute_loss_func = compute_loss_func if is_known(compute_loss_func) else None
        self.compute_metrics = compute_metrics
        self.optimizer = optimizers[0] if is_known(optimizers) else None
        self.accelerator = _Accelerator(
            mixed_precision=unknown_plain() if self.args.fp16 or self.args.bf16 else None
        )
        self.callback_handler, self._parallel = _Callbacks(), None
        for_each_option(callbacks, self.callback_handler.add_callbacks)
        self._notify("on_init_end")

    def call_model_init(self, trial=None):
        return self.model_init(*(trial for _ in parameter_names(self.model_init) or ()))

    def add_callback(self, callback):
        for_each_option(callback, self.callback_handler.add_callback)

    def _notify(self, event, **more):
        call_on_each(
            self.callback_handler.callbacks,
            event,
            self.args,
            self.state,
            self.control,
            model=self.model,
            optimizer=self.optimizer,
            lr_scheduler=self.lr_scheduler,
            processing_class=self.processing_class,
            tokenizer=self.processing_class,
            train_dataloader=_batches(),
            eval_dataloader=_batches(),
            **more,
        )

    def _hand_to_unknown_callbacks(self):
        if self.callback_handler.has_unknown:
            not_followed("a callback that is not known may have changed it", self.model, self.optimizer)

    def create_optimizer(self, model=None):
        if self.optimizer is None:
            trained = for_each_option(self.model, lambda one: parameters_to_train(as_module(one)))
            self.optimizer = torch.optim.AdamW([{"params": trained}], fused=True)
        return self.optimizer

    def create_optimizer_and_scheduler(self, num_training_steps):
        self.create_optimizer()

    def get_decay_parameter_names(self, model):
        return unknown_plain()

    @staticmethod
    def get_optimizer_cls_and_kwargs(args, model=None):
        return torch.optim.AdamW, {"fused": True}

    def _prepare_inputs(self, inputs):
        return inputs

    _prepare_input = _prepare_inputs

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        if self.compute_loss_func is None:
            loss = for_each_option(outputs, _loss_in)
        else:
            loss = self.compute_loss_func(
                outputs, unknown_batch("labels"), num_items_in_batch=num_items_in_batch
            )
        return (loss, outputs) if return_outputs else loss

    def training_step(self, model, inputs, num_items_in_batch=None):
        driven_by("transformers")
        model.train()
        loss = self.compute_loss(model, self._prepare_inputs(inputs), **_count(self.compute_loss))
        if not self._has_caller:
            place_at_return(self, "compute_loss")
        self.accelerator.backward(loss)
        return loss.detach()

    def prediction_step(self, model, inputs, prediction_loss_only, ignore_keys=None, **kwargs):
        driven_by("transformers")
        with torch.no_grad():
            self.compute_loss(model, self._prepare_inputs(inputs), return_outputs=True)
        return unknown_batch("a loss"), unknown_batch("predictions"), unknown_batch("labels")

    def _enable_checkpointing(self, model):
        args = self.args
        place_at_creation(args)  # its arguments are what the user would change
        base = model.get_base_model() if runs_as_modelled(model, "peft.PeftModel") else model
        options = args.gradient_checkpointing_kwargs or args.activation_checkpointing_kwargs
        if args.gradient_checkpointing or args.activation_checkpointing:
            if runs_as_modelled(base, "transformers.PreTrainedModel") or is_certain(
                overrides(base, "gradient_checkpointing_enable")
            ):
                base.gradient_checkpointing_enable(gradient_checkpointing_kwargs=options)

    def _prepare_for_training(self, model):
        args = self.args
        self._enable_checkpointing(model)
        is_plain = is_certain(not (args.deepspeed or args.fsdp))
        if is_plain and is_certain(args.fp16 and not (args.use_cpu or args.no_cuda)):
            self.accelerator.scaler = torch.amp.GradScaler()
        if is_certain(overrides(self, "create_optimizer_and_scheduler")) and is_older("transformers", 5, 1):
            self.create_optimizer_and_scheduler(unknown_int(1))
        else:
            self.create_optimizer()
        self.accelerator.prepare_model(model)
        # The launcher decides how many processes there are. This option shows that several are meant.
        if is_plain and is_certain(args.ddp_find_unused_parameters is False):
            self._parallel = self._distribute(model)

    def _distribute(self, model):
        place_at_creation(self.args)
        return ddp_wrapper(model, False, self.args.ddp_static_graph)

    def _step(self, model):
        scaler, optimizer = self.accelerator.scaler, self.optimizer
        place_at(self, "training_step")
        if scaler is not None:
            scaler.unscale_(optimizer)
        if not is_certain(not self.args.max_grad_norm):
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        self._notify("on_pre_optimizer_step")
        if scaler is not None:
            scaler.step(optimizer)
            scaler.update()
        elif self._has_caller:  # otherwise the step is one of the program that calls `train`
            optimizer.step()
        self._notify("on_optimizer_step")
        model.zero_grad()
        self._notify("on_step_end")

    def _train_epoch(self, model, batches):
        is_alone = is_certain(self.args.gradient_accumulation_steps == 1)
        self._notify("on_epoch_begin")
        for inputs in batches:
            is_last = is_alone or unknown_bool()
            if is_alone or unknown_bool():
                self._notify("on_step_begin")
            ddp_forward(self._parallel, is_last)
            self.training_step(model, inputs, **_count(self.training_step))
            if is_last:
                self._step(model)
            else:
                self._notify("on_substep_end")
        self._notify("on_epoch_end")

    def _train(self, model):
        self._prepare_for_training(model)
        batches = self.get_train_dataloader()
        model.zero_grad()
        self._notify("on_train_begin")
        self._hand_to_unknown_callbacks()
        args = self.args
        evaluates = not is_certain(args.eval_strategy == "no" and args.evaluation_strategy == "no")
        for _ in range(unknown_int(1)):
            self._train_epoch(model, batches)
            if evaluates:
                self.evaluate()
        self._notify("on_train_end")

    def train(self, *args, **kwargs):
        def run(one):
            model = as_module(one)
            if is_certain(isinstance(model, torch.nn.Module)):
                self._train(model)
            else:
                not_followed("`Trainer` runs a model that is not known", one)

        driven_by("transformers")
        for_each_option(self.model, run)
        return unknown_plain()

    def _evaluate(self, batches):
        def run(one):
            model = as_module(one)
            eval_for_a_while(model)
            for inputs in batches:
                self.prediction_step(model, inputs, unknown_bool(), ignore_keys=None)
                self._notify("on_prediction_step")

        for_each_option(self.model, run)

    def evaluate(self, eval_dataset=None, *args, **kwargs):
        driven_by("transformers")
        self._evaluate(self.get_eval_dataloader(eval_dataset))
        self._notify("on_evaluate", metrics=unknown_plain())
        return unknown_plain()

    def predict(self, test_dataset=None, *args, **kwargs):
        driven_by("transformers")
        self._evaluate(self.get_test_dataloader(test_dataset))
        self._notify("on_predict", metrics=unknown_plain())
        return unknown_plain()

    def _drive_without_caller(self):
        """Another file chooses the model and the arguments."""
        place_at(self, "training_step")
        place_at(self, "compute_loss")
        self._has_caller = self.callback_handler.has_unknown = False
        with torch.enable_grad():
            if is_unreached(self, "compute_loss") or is_unreached(self, "training_step"):
                self.args.eval_strategy = self.args.evaluation_strategy = "no"
                Trainer.train(self)
            if is_unreached(self, "prediction_step"):
                Trainer.evaluate(self)


@library_class("transformers.Seq2SeqTrainer")
class Seq2SeqTrainer(Trainer):
    pass


@library_class("trl.Trainer", is_open=True)
class TrlTrainer(Trainer):
    """TRL's trainers have losses of their own, of which only the model's part is known."""

    def __init__(self, model=None, *others, args=None, peft_config=None, **kwargs):
        if is_certain(isinstance(model, str)):
            model = unknown("TRL loads it")
        if not is_certain(peft_config is None):
            model = model if peft_config is None else get_peft_model(model, peft_config)
        super().__init__(model, args, **kwargs)
        not_followed("TRL may change it", *others, kwargs.get("ref_model"), kwargs.get("reward_funcs"))

    def _enable_checkpointing(self, model):
        """TRL sees to it that the inputs require grad."""
        base = model.get_base_model() if runs_as_modelled(model, "peft.PeftModel") else model
        if runs_as_modelled(base, "transformers.PreTrainedModel") and unknown_bool():
            base.enable_input_require_grads()

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        loss = computed_from("TRL's loss is not followed", outputs)
        return (loss, outputs) if return_outputs else loss
