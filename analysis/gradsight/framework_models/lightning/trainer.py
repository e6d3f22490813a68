"""Lightning's `Trainer`: its options, and what it sets up around each loop."""

import torch
from gradsight.modelling import (
    call_on_each,
    driven_by,
    for_each_option,
    is_certain,
    is_known,
    is_unreached,
    keeping_flags,
    library_class,
    not_followed,
    overrides,
    runs_as_modelled,
    unknown,
    unknown_batch,
    unknown_bool,
    unknown_int,
    unknown_plain,
)

from gradsight.framework_models.lightning.loops import evaluate, fit
from gradsight.framework_models.lightning.optimization import LightningOptimizer, optimizers_in
from gradsight.framework_models.lightning.strategies import Precision, is_before, strategy_of

_LOADERS = {"validation": "val_dataloader", "test": "test_dataloader", "predict": "predict_dataloader"}


@library_class("lightning.TrainerOptions")
class _Options:
    """Apart from the trainer, whose attributes are forgotten when it is handed to unknown code."""

    def __init__(self, max_epochs, sanity_steps, inference):
        is_counted = is_certain(isinstance(max_epochs, int)) and is_known(max_epochs) and max_epochs > 0
        self.epochs = range(max_epochs if is_counted else unknown_int(1))
        self.sanity_steps, self.inference = sanity_steps, inference
        self.callbacks, self.unknown_callbacks = (), False
        self.reads_data = True

    def add_callback(self, callback):
        if not is_known(callback):
            self.unknown_callbacks = True
        elif runs_as_modelled(callback, "lightning.Callback"):
            self.callbacks = (*self.callbacks, callback)
        elif callback is not None:
            self.unknown_callbacks = True

    def add_callbacks(self, callbacks):
        if is_certain(isinstance(callbacks, (list, tuple))):
            for callback in callbacks:
                for_each_option(callback, self.add_callback)
        else:
            self.add_callback(callbacks)


@library_class("lightning.Trainer")
class Trainer:
    lightning_module = None
    optimizers = ()
    _datamodule = None

    def __init__(
        self,
        *args,
        accelerator="auto",
        strategy="auto",
        devices="auto",
        num_nodes=1,
        precision=None,
        callbacks=None,
        max_epochs=None,
        num_sanity_val_steps=2,
        accumulate_grad_batches=1,
        gradient_clip_val=None,
        inference_mode=True,
        **kwargs,
    ):
        self.strategy = strategy_of(strategy, devices, num_nodes)
        self.precision_plugin = Precision(precision)
        self.accumulate_grad_batches, self.gradient_clip_val = accumulate_grad_batches, gradient_clip_val
        self.current_epoch = 0
        inference = False if is_before(1, 7) else bool(inference_mode)
        # With gloo, which joins processes on the CPU, and with FSDP, Lightning falls back on `no_grad`.
        if is_certain(self.strategy._is_parallel) and not is_certain(accelerator in ("gpu", "cuda")):
            inference = inference and unknown_bool()
        if is_certain(self.strategy._is_sharded):
            inference = inference and unknown_bool()
        self._options = _Options(max_epochs, num_sanity_val_steps, inference)
        for_each_option(callbacks, self._options.add_callbacks)

    @classmethod
    def from_argparse_args(cls, args, callbacks=None, **kwargs):
        return cls(**unknown_plain(), callbacks=callbacks, **kwargs)

    @property
    def model(self):
        return self.lightning_module

    @property
    def datamodule(self):
        return (
            unknown_batch("it is the trainer's data module") if self._datamodule is None else self._datamodule
        )

    def _notify_callbacks(self, hook):
        call_on_each(self._options.callbacks, hook, self, self.lightning_module)

    def _notify(self, hook, *args, **kwargs):
        call_on_each(self._options.callbacks, hook, self, self.lightning_module, *args, **kwargs)
        getattr(self.lightning_module, hook)(*args, **kwargs)

    def _hand_to_unknown_callbacks(self):
        if self._options.unknown_callbacks:
            not_followed(
                "a callback that is not known may have changed it", self.lightning_module, *self.optimizers
            )

    def _loader(self, given, hook):
        if not is_known(given) or given is not None:
            return given
        for owner in (self._datamodule, self.lightning_module):
            if not is_known(owner) or (owner is not None and not self._options.reads_data):
                return unknown_plain()
            if owner is not None and not is_certain(not overrides(owner, hook)):
                return getattr(owner, hook)()
        return None

    def _set_up(self, module, datamodule, stage):
        self.lightning_module, module._trainer = module, self
        self._datamodule = datamodule
        for_each_option(module.configure_callbacks(), self._options.add_callbacks)
        has_data = is_known(datamodule) and datamodule is not None
        if has_data:
            datamodule._trainer = self
            datamodule.prepare_data()
        if self._options.reads_data:
            module.prepare_data()
        if has_data:
            datamodule.setup(stage=stage)
        self._notify("setup", stage=stage)
        self._hand_to_unknown_callbacks()
        module.configure_model()
        self.precision_plugin.convert_module(module)
        torch.nn.Module.to(module, module.device)

    def _set_up_optimizers(self):
        found = optimizers_in(
            keeping_flags(self.lightning_module, self.lightning_module.configure_optimizers)
        )
        if is_certain(not found):
            found = (unknown("it is an optimizer that the module does not make"),)
        self.optimizers = found
        self._wrapped_optimizers = tuple(
            LightningOptimizer(one, self) if is_known(one) else one for one in found
        )

    def _tear_down(self, stage):
        if is_known(self._datamodule) and self._datamodule is not None:
            self._datamodule.teardown(stage=stage)
        self._notify("teardown", stage=stage)

    def _run(self, model, loaders, datamodule, action):
        if is_certain(runs_as_modelled(loaders, "lightning.LightningDataModule")):
            loaders, datamodule = None, loaders

        def run(module):
            driven_by("Lightning")
            if runs_as_modelled(module, "lightning.LightningModule"):
                return action(module, loaders, datamodule)
            return not_followed(
                "Lightning runs a module whose class is not known", module, *self._options.callbacks
            )

        return for_each_option(self.lightning_module if is_certain(model is None) else model, run)

    def fit(
        self, model, train_dataloaders=None, val_dataloaders=None, datamodule=None, ckpt_path=None, **kwargs
    ):
        def action(module, loaders, datamodule):
            self._set_up(module, datamodule, "fit")
            self.strategy._wrap(module)
            self._set_up_optimizers()
            self._notify("on_fit_start")
            if not is_certain(ckpt_path is None):
                self._options.epochs = range(unknown_int(0), unknown_int(1))
            module.zero_grad()
            validation = None
            if not is_certain(not overrides(module, "validation_step")):
                validation = self._loader(val_dataloaders, "val_dataloader")
            fit(self, self._loader(loaders, "train_dataloader"), validation)
            self._notify("on_fit_end")
            self._tear_down("fit")

        driven_by("Lightning")
        self._run(model, train_dataloaders, datamodule, action)

    def _evaluate(self, stage, model, loaders, datamodule):
        def action(module, loaders, datamodule):
            name = "validate" if stage == "validation" else stage
            self._set_up(module, datamodule, name)
            module.zero_grad()
            loader = self._loader(loaders, _LOADERS[stage])
            output = evaluate(self, stage, loader, self._options.inference)
            self._tear_down(name)
            if stage != "predict":
                return unknown_plain()
            if is_certain(isinstance(loader, torch.utils.data.DataLoader)):
                return [output for _ in range(unknown_int(1))]
            return unknown("it is what `predict_step` returned, for loaders that are not known")

        return self._run(model, loaders, datamodule, action)

    def validate(self, model=None, dataloaders=None, ckpt_path=None, verbose=True, datamodule=None, **kwargs):
        driven_by("Lightning")
        return self._evaluate("validation", model, dataloaders, datamodule)

    def test(self, model=None, dataloaders=None, ckpt_path=None, verbose=True, datamodule=None, **kwargs):
        driven_by("Lightning")
        return self._evaluate("test", model, dataloaders, datamodule)

    def predict(self, model=None, dataloaders=None, datamodule=None, *args, **kwargs):
        driven_by("Lightning")
        return self._evaluate("predict", model, dataloaders, datamodule)


def run_stages(trainer, module, datamodule=None):
    """Runs each stage whose step has not run yet."""
    if is_unreached(module, "training_step"):
        trainer.fit(module, datamodule=datamodule)
    if is_unreached(module, "validation_step"):
        trainer.validate(module, datamodule=datamodule)
    if is_unreached(module, "test_step"):
        trainer.test(module, datamodule=datamodule)
    if is_unreached(module, "predict_step"):
        trainer.predict(module, datamodule=datamodule)


def run_without_trainer(module):
    """Another file may choose any mode and precision. Its callbacks are taken to leave the flags alone."""
    trainer = Trainer(strategy=unknown(), precision=unknown(), inference_mode=unknown_bool(), max_epochs=None)
    trainer._options.reads_data = False
    trainer._options.sanity_steps = 0
    with torch.enable_grad():
        run_stages(trainer, module)
