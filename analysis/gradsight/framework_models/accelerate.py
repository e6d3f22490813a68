"""accelerate's `Accelerator`. A prepared model or loader is the same object here; an optimizer is wrapped.

The launcher decides how many processes there are, so no model is known to be wrapped in DDP.
"""

from contextlib import contextmanager, nullcontext

import torch
from gradsight.modelling import (
    for_each_option,
    is_certain,
    is_known,
    library_class,
    mark,
    unknown_bool,
    unknown_int,
    unknown_str,
    without_gradient,
)

from gradsight.framework_models.nested import map_tensors


@library_class("accelerate.GradientState")
class _GradientState:
    """Apart from the accelerator, whose attributes are forgotten when it is handed to unknown code."""

    def __init__(self, steps, has_engine):
        self.num_steps, self.has_engine = steps, has_engine
        self.sync_gradients, self.is_first = True, True


@library_class("accelerate.AcceleratedOptimizer")
class AcceleratedOptimizer(torch.optim.Optimizer):
    def __init__(self, optimizer, gradient_state):
        self.optimizer, self.gradient_state = optimizer, gradient_state
        if is_known(optimizer):
            self.param_groups, self.state = optimizer.param_groups, optimizer.state

    def __getattr__(self, name):
        return getattr(self.optimizer, name)

    def add_param_group(self, param_group):
        self.optimizer.add_param_group(param_group)

    def zero_grad(self, set_to_none=None):
        if self.gradient_state.sync_gradients:
            self.optimizer.zero_grad(set_to_none=set_to_none)

    def step(self, closure=None):
        if self.gradient_state.sync_gradients:
            if is_certain(closure is None):
                self.optimizer.step()
            else:
                self.optimizer.step(closure)
            if self.gradient_state.has_engine and unknown_bool():  # DeepSpeed's step also clears
                self.optimizer.zero_grad()

    def train(self):
        pass

    def eval(self):
        pass


@library_class("accelerate.Accelerator")
class Accelerator:
    def __init__(
        self,
        device_placement=True,
        split_batches=False,
        mixed_precision=None,
        gradient_accumulation_steps=1,
        *args,
        gradient_accumulation_plugin=None,
        deepspeed_plugin=None,
        **kwargs,
    ):
        steps = (
            gradient_accumulation_steps
            if is_certain(gradient_accumulation_plugin is None)
            else unknown_int(1)
        )
        has_engine = not is_certain(deepspeed_plugin is None)
        self.gradient_state = _GradientState(steps, has_engine)
        self.device = torch.device(unknown_str())
        self._is_mixed = mixed_precision not in (None, "no")
        self._is_distributed = unknown_bool()

    @property
    def sync_gradients(self):
        return self.gradient_state.sync_gradients

    @property
    def gradient_accumulation_steps(self):
        return self.gradient_state.num_steps

    def prepare(self, *objects, device_placement=None):
        prepared = tuple(for_each_option(one, self._prepare_one) for one in objects)
        return prepared[0] if is_certain(len(objects) == 1) else prepared

    def _prepare_one(self, one):
        if is_certain(isinstance(one, torch.optim.Optimizer)):
            return self.prepare_optimizer(one)
        return self.prepare_model(one) if is_certain(isinstance(one, torch.nn.Module)) else one

    def prepare_model(self, model, device_placement=None, evaluation_mode=False):
        mark(model, "wrapped")
        if not is_certain(not self._is_mixed):
            mark(model, "autocast")
        return model

    def prepare_optimizer(self, optimizer, device_placement=None):
        return AcceleratedOptimizer(optimizer, self.gradient_state) if is_known(optimizer) else optimizer

    def prepare_data_loader(self, data_loader, *args, **kwargs):
        return data_loader

    def prepare_scheduler(self, scheduler):
        return scheduler

    def skip_first_batches(self, dataloader, num_batches=0):
        return dataloader

    def unwrap_model(self, model, *args, **kwargs):
        return model

    def accumulate(self, *models):
        """Decides for this batch whether optimizers step and clear. The choice lasts until the next one."""
        state = self.gradient_state
        if is_certain(state.num_steps == 1):
            state.sync_gradients = True
        elif is_certain(state.is_first and state.num_steps > 1):
            state.sync_gradients = False
        else:
            state.sync_gradients = unknown_bool()
        state.is_first = False
        return nullcontext()

    def no_sync(self, model):
        return nullcontext()

    @contextmanager
    def split_between_processes(self, inputs, apply_padding=False):
        yield inputs[unknown_int(0) : unknown_int(0)] if is_certain(isinstance(inputs, list)) else inputs

    def autocast(self, *args, **kwargs):
        return torch.autocast(unknown_str(), enabled=unknown_bool())

    def backward(self, loss, **kwargs):
        steps = self.gradient_state.num_steps
        (loss if is_certain(steps == 1) else loss / steps).backward(**kwargs)

    def clip_grad_norm_(self, parameters, max_norm, norm_type=2):
        return torch.nn.utils.clip_grad_norm_(parameters, max_norm)

    def clip_grad_value_(self, parameters, clip_value):
        torch.nn.utils.clip_grad_value_(parameters, clip_value)

    def gather(self, tensor):
        """With one process it gives the tensor itself."""
        return map_tensors(
            tensor, lambda one: without_gradient("gather", one) if self._is_distributed else one
        )

    def gather_for_metrics(self, input_data, use_gather_object=False):
        return self.gather(input_data)
