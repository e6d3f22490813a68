"""`LightningModule` and `LightningDataModule`, without the hooks that are empty or only log."""

from contextlib import contextmanager

import torch
from gradsight.modelling import (
    driven_by,
    eval_for_a_while,
    freeze_others,
    is_known,
    library_class,
    mark,
    not_followed,
    restore_flags,
    unknown,
    unknown_int,
    unknown_plain,
    unknown_str,
)

from gradsight.framework_models.lightning.optimization import backward, clip
from gradsight.framework_models.lightning.strategies import Strategy, moved
from gradsight.framework_models.lightning.trainer import run_without_trainer


@library_class("lightning.AttributeDict")
class AttributeDict:
    def __init__(self):
        mark(self, "settings")

    def __getitem__(self, key):
        return getattr(self, key) if is_known(key) else unknown_plain()

    def __setitem__(self, key, value):
        setattr(self, key, value)

    def get(self, key, default=None):
        return getattr(self, key, default) if is_known(key) else unknown_plain()

    def update(self, values=None, **more):
        if is_known(values) and isinstance(values, dict):
            more = {**values, **more}
        elif values is not None:
            not_followed("it may have been replaced through `hparams.update`", vars(self))
        for key, value in more.items():
            setattr(self, key, value)


@library_class("lightning.HyperparametersMixin")
class HyperparametersMixin:
    _hparams = None

    @property
    def hparams(self):
        return unknown_plain() if self._hparams is None else self._hparams

    def _save_hyperparameters(self, given, *names, ignore=None, frame=None, logger=True):
        """`given` has the arguments of the `__init__` that calls `save_hyperparameters`."""
        if self._hparams is None:
            self._hparams = AttributeDict()
        if not names:
            self._hparams.update(given)
        elif not is_known(names[0]):
            self._hparams = None
        elif isinstance(names[0], str):
            self._hparams.update({name: given[name] for name in names if name in given})
        elif isinstance(names[0], dict):
            self._hparams.update(names[0])
        else:
            self._hparams = names[0]


@library_class("lightning.DataHooks")
class DataHooks(HyperparametersMixin):
    _trainer = None

    @property
    def trainer(self):
        return unknown("no `Trainer` is known") if self._trainer is None else self._trainer

    def on_before_batch_transfer(self, batch, dataloader_idx=0):
        return batch

    def transfer_batch_to_device(self, batch, device, dataloader_idx=0):
        return moved(batch, device)

    def on_after_batch_transfer(self, batch, dataloader_idx=0):
        return batch


@library_class("lightning.LightningDataModule")
class LightningDataModule(DataHooks):
    def __init__(self, *args, **kwargs):
        pass


@library_class("lightning.LightningModule")
class LightningModule(DataHooks, torch.nn.Module):
    automatic_optimization = True
    _toggled = None

    def __init__(self, *args, **kwargs):
        torch.nn.Module.__init__(self)
        self._device = torch.device(unknown_str())

    def _drive_without_caller(self):
        run_without_trainer(self)

    @classmethod
    def load_from_checkpoint(cls, *args, map_location=None, hparams_file=None, strict=None, **kwargs):
        module = cls(**unknown_plain(), **kwargs)
        module.load_state_dict(unknown_plain())
        return module

    @property
    def device(self):
        return self._device

    @property
    def current_epoch(self):
        return unknown_int(0) if self._trainer is None else self._trainer.current_epoch

    def freeze(self):
        self.requires_grad_(False)
        return self.eval()

    def unfreeze(self):
        self.requires_grad_(True)
        return self.train()

    def all_gather(self, data, group=None, sync_grads=False):
        strategy = Strategy(unknown()) if self._trainer is None else self._trainer.strategy
        return strategy.all_gather(data, group, sync_grads)

    def predict_step(self, batch, *args, **kwargs):
        return self(batch)

    def on_validation_model_zero_grad(self):
        self.zero_grad()

    def on_validation_model_eval(self):
        eval_for_a_while(self)

    def on_test_model_eval(self):
        eval_for_a_while(self)

    def on_predict_model_eval(self):
        eval_for_a_while(self)

    def on_validation_model_train(self):
        self.train()

    def on_test_model_train(self):
        self.train()

    def optimizers(self, use_pl_optimizer=True):
        if self._trainer is None or not self._trainer.optimizers:
            return unknown("it is an optimizer, and no `Trainer.fit` is known")
        optimizers = self._trainer._wrapped_optimizers if use_pl_optimizer else self._trainer.optimizers
        return optimizers[0] if len(optimizers) == 1 else list(optimizers)

    def manual_backward(self, loss, *args, **kwargs):
        if self._trainer is None:
            loss.backward(*args, **kwargs)
        else:
            self._trainer.strategy._prepare_for_backward()
            backward(self._trainer, loss, args, kwargs)

    def backward(self, loss, *args, optimizer=None, optimizer_idx=None, **kwargs):
        if args and (args[0] is None or isinstance(args[0], torch.optim.Optimizer)):
            args = args[2:]  # before 2.0 an optimizer and its index came first
        loss.backward(*args, **kwargs)

    def optimizer_zero_grad(self, epoch, batch_idx, optimizer, optimizer_idx=0):
        optimizer.zero_grad()

    def optimizer_step(self, epoch, batch_idx, optimizer, *args, optimizer_closure=None, **kwargs):
        if optimizer_closure is None:
            optimizer_closure = args[0] if len(args) == 1 else args[1]  # before 2.0 an index came first
        optimizer.step(closure=optimizer_closure)

    def configure_gradient_clipping(self, optimizer, gradient_clip_val=None, gradient_clip_algorithm=None):
        if gradient_clip_val:
            clip(optimizer)

    def clip_gradients(self, optimizer, gradient_clip_val=None, gradient_clip_algorithm=None):
        if gradient_clip_val or self.trainer.gradient_clip_val:
            clip(optimizer)

    def toggle_optimizer(self, optimizer, optimizer_idx=None):
        driven_by("Lightning")
        others = unknown() if self._trainer is None else self._trainer.optimizers
        self._toggled = freeze_others(self, optimizer, others)

    def untoggle_optimizer(self, optimizer=None, optimizer_idx=None):
        driven_by("Lightning")
        restore_flags(self._toggled)
        self._toggled = None

    @contextmanager
    def toggled_optimizer(self, optimizer):
        self.toggle_optimizer(optimizer)
        yield
        self.untoggle_optimizer(optimizer)
