"""One training batch in Lightning: `training_step`, and with automatic optimisation all that follows it."""

from contextlib import contextmanager

import torch
from gradsight.modelling import (
    driven_by,
    for_each_option,
    held_parameters,
    is_certain,
    is_known,
    library_class,
    overrides,
    parameter_names,
    place_at_return,
    unknown_batch,
    unknown_bool,
    unknown_int,
    unknown_plain,
)


def optimizers_in(configured):
    """The optimizers in any of the results that `configure_optimizers` may give."""

    def unpack(one):
        if not is_known(one):
            return (one,)
        if one is None:
            return ()
        if is_certain(isinstance(one, dict)):
            return (one["optimizer"],)
        if not is_certain(isinstance(one, (list, tuple))):
            return (one,)
        if is_certain(isinstance(one[0], list)):
            return tuple(one[0])
        return tuple(part["optimizer"] if is_certain(isinstance(part, dict)) else part for part in one)

    return for_each_option(configured, unpack)


def _arity(hook):
    names = parameter_names(hook)
    return 0 if names is None else len(names)


def _runs_closure(optimizer):
    """Most optimizers call their closure once, before all else, so that it can as well run before `step`."""
    return is_certain(overrides(optimizer, "step")) or is_certain(isinstance(optimizer, torch.optim.LBFGS))


def clip(optimizer):
    return torch.nn.utils.clip_grad_norm_(held_parameters(optimizer), 1.0)


def backward(trainer, loss, args, kwargs, optimizer=None):
    module = trainer.lightning_module
    trainer._notify("on_before_backward", loss)
    names = parameter_names(module.backward)
    if names is not None and "optimizer_idx" in names:
        args = (optimizer, unknown_int(0), *args)  # as before 2.0
    module.backward(loss, *args, **kwargs)
    trainer._notify("on_after_backward")


@library_class("lightning.LightningOptimizer")
class LightningOptimizer(torch.optim.Optimizer):
    def __init__(self, optimizer, trainer):
        self.optimizer, self._trainer = optimizer, trainer
        self.param_groups, self.state = optimizer.param_groups, optimizer.state

    def __getattr__(self, name):
        return getattr(self.optimizer, name)

    def add_param_group(self, param_group):
        self.optimizer.add_param_group(param_group)

    def zero_grad(self, *args, **kwargs):
        self.optimizer.zero_grad(*args, **kwargs)

    def step(self, closure=None, **kwargs):
        def wrapped():
            loss = None if closure is None else closure()
            _before_step(self._trainer, self.optimizer)
            return loss

        if _runs_closure(self.optimizer):
            return self.optimizer.step(closure=wrapped, **kwargs)
        loss = wrapped()
        self.optimizer.step()
        return loss

    @contextmanager
    def toggle_model(self, sync_grad=True):
        self._trainer.lightning_module.toggle_optimizer(self)
        yield
        self._trainer.lightning_module.untoggle_optimizer(self)


def _before_step(trainer, optimizer):
    driven_by("Lightning")
    module = trainer.lightning_module
    trainer._notify("on_before_optimizer_step", optimizer)
    if module.automatic_optimization:
        module.configure_gradient_clipping(
            optimizer, gradient_clip_val=trainer.gradient_clip_val, gradient_clip_algorithm=unknown_plain()
        )


def _training_step(trainer, arguments):
    module = trainer.lightning_module
    with trainer.precision_plugin.forward_context():
        output = module.training_step(*arguments)
    if is_certain(overrides(module, "training_step_end")):  # before 2.0
        output = module.training_step_end(output)
    return output


def _loss_in(output):
    return for_each_option(output, lambda one: one.get("loss") if is_certain(isinstance(one, dict)) else one)


def _for_hooks(output):
    """What `on_train_batch_end` is given."""

    def convert(one):
        if not is_known(one):
            return one
        if isinstance(one, dict):
            return {**one, "loss": one["loss"].detach()} if "loss" in one else one
        return {"loss": one.detach()} if isinstance(one, torch.Tensor) else {}

    return for_each_option(output, convert)


def _optimize(trainer, optimizer, wrapper, arguments):
    module, accumulated = trainer.lightning_module, trainer.accumulate_grad_batches
    is_alone = is_known(accumulated) and accumulated == 1
    is_first, is_last = is_alone or unknown_bool(), is_alone or unknown_bool()
    output = None

    def closure():
        nonlocal output
        driven_by("Lightning")
        with torch.enable_grad():
            trainer.strategy._prepare_for_backward(is_last)
            output = _training_step(trainer, arguments)
            place_at_return(module, "training_step")
            loss = _loss_in(output)
            if is_first:
                trainer._notify("on_before_zero_grad", optimizer)
                module.optimizer_zero_grad(trainer.current_epoch, arguments[1], optimizer)
            if not is_known(loss) or loss is not None:
                is_seen = overrides(module, "backward") or overrides(module, "on_before_backward")
                backward(trainer, loss / accumulated if is_certain(is_seen) else loss, (), {}, optimizer)
        return loss

    if not (is_certain(overrides(module, "optimizer_step")) or _runs_closure(optimizer)):
        closure()
        place_at_return(module, "training_step")
        if is_last:
            _before_step(trainer, optimizer)
            optimizer.step()
    elif not is_last:
        closure()
    elif _arity(module.optimizer_step) > 4:  # before 2.0
        module.optimizer_step(trainer.current_epoch, arguments[1], wrapper, unknown_int(0), closure)
    else:
        module.optimizer_step(trainer.current_epoch, arguments[1], wrapper, closure)
    return output


def train_on(trainer, batch, batch_idx):
    module, optimizers = trainer.lightning_module, trainer.optimizers
    if not module.automatic_optimization:
        return _for_hooks(_training_step(trainer, (batch, batch_idx)))
    if _arity(module.training_step) < 3:
        return _for_hooks(
            _optimize(trainer, optimizers[0], trainer._wrapped_optimizers[0], (batch, batch_idx))
        )
    # Before 2.0 each of several optimizers had its turn, and `training_step` was told which.
    for index, optimizer in enumerate(optimizers):
        has_rivals = len(optimizers) > 1 or not is_known(optimizer)
        arguments = batch, batch_idx, index if len(optimizers) > 1 or is_known(optimizer) else unknown_int(0)
        if has_rivals:
            module.toggle_optimizer(optimizer, index)
        _optimize(trainer, optimizer, trainer._wrapped_optimizers[index], arguments)
        if has_rivals:
            module.untoggle_optimizer(index)
    return unknown_batch("it is what `training_step` returned")
