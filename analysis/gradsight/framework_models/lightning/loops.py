"""Lightning's loops over epochs and batches, with the hooks in their order and in their grad modes."""

import torch
from gradsight.modelling import (
    is_certain,
    is_known,
    overrides,
    parameter_names,
    place_at,
    place_at_creation,
    restore_training,
    training_flags,
    unknown_batch,
    unknown_int,
)

from gradsight.framework_models.lightning.optimization import train_on
from gradsight.framework_models.lightning.strategies import is_before


def _batches(loader):
    """Several loaders, in a list or a dict, give batches that are not known."""
    if is_certain(isinstance(loader, torch.utils.data.DataLoader)):
        return loader
    return unknown_batch("a DataLoader")


def _transferred(trainer, batch):
    def owner(hook):
        is_own = trainer._datamodule is not None and is_certain(overrides(trainer._datamodule, hook))
        return trainer._datamodule if is_own else trainer.lightning_module

    batch = trainer.precision_plugin.convert_input(batch)
    batch = owner("on_before_batch_transfer").on_before_batch_transfer(batch, 0)
    batch = owner("transfer_batch_to_device").transfer_batch_to_device(
        batch, trainer.lightning_module.device, 0
    )
    return owner("on_after_batch_transfer").on_after_batch_transfer(batch, 0)


def _call_old_hook(module, name, output):
    """Before 2.0 the outputs of all steps went to a hook, with their losses detached."""
    if is_certain(overrides(module, name)):
        getattr(module, name)([output for _ in range(unknown_int(1))])


def _evaluate(trainer, stage, loader):
    module, step = trainer.lightning_module, f"{stage}_step"
    flags, output = training_flags(module), None
    getattr(module, f"on_{stage}_model_eval")()
    trainer._notify(f"on_{stage}_start")
    trainer._notify(f"on_{stage}_epoch_start")
    names = parameter_names(getattr(module, step))
    which = (unknown_int(0),) if names is not None and len(names) > 2 else ()
    for batch_idx, batch in enumerate(_batches(loader)):
        batch = _transferred(trainer, batch)
        trainer._notify(f"on_{stage}_batch_start", batch, batch_idx, *which)
        with trainer.precision_plugin.forward_context():
            output = getattr(module, step)(batch, batch_idx, *which)
        if is_certain(overrides(module, f"{step}_end")):  # before 2.0
            output = getattr(module, f"{step}_end")(output)
        trainer._notify(f"on_{stage}_batch_end", output, batch, batch_idx, *which)
    if is_known(loader) and not which:
        _call_old_hook(module, f"{stage}_epoch_end", output)
    else:
        _call_old_hook(module, f"{stage}_epoch_end", unknown_batch(f"it is what `{step}` returned"))
    trainer._notify(f"on_{stage}_epoch_end")
    trainer._notify(f"on_{stage}_end")
    if is_certain(overrides(module, f"on_{stage}_model_train")) or (stage != "predict" and is_before(2, 2)):
        getattr(module, f"on_{stage}_model_train")()
    else:
        restore_training(flags)
    return output


def _inference_mode(trainer):
    place_at_creation(trainer)  # its argument is what the user would change
    return torch.inference_mode()


def evaluate(trainer, stage, loader, inference=False):
    """`stage` is "validation", "test" or "predict". Gives the last step's output."""
    place_at(trainer.lightning_module, f"{stage}_step")
    outer = _inference_mode(trainer) if is_certain(inference) else torch.inference_mode(inference)
    with outer, torch.no_grad():
        return _evaluate(trainer, stage, loader)


def _train_epoch(trainer, loader):
    module, output = trainer.lightning_module, None
    trainer._hand_to_unknown_callbacks()
    place_at(module, "training_step")
    trainer._notify("on_train_epoch_start")
    for batch_idx, batch in enumerate(_batches(loader)):
        batch = _transferred(trainer, batch)
        trainer._notify("on_train_batch_start", batch, batch_idx)
        output = train_on(trainer, batch, batch_idx)
        trainer._notify("on_train_batch_end", output, batch, batch_idx)
    _call_old_hook(module, "training_epoch_end", output)


def fit(trainer, loader, validation):
    """`validation` is None if there is none."""
    module, options = trainer.lightning_module, trainer._options
    validates = not is_known(validation) or validation is not None
    if validates and not is_certain(options.sanity_steps == 0):
        trainer._notify_callbacks("on_sanity_check_start")
        evaluate(trainer, "validation", validation)
        trainer._notify_callbacks("on_sanity_check_end")
    if is_before(2, 2):
        module.train()
    trainer._notify("on_train_start")
    for epoch in options.epochs:
        trainer.current_epoch = epoch
        _train_epoch(trainer, loader)
        if validates:
            module.on_validation_model_zero_grad()
            evaluate(trainer, "validation", validation)
        trainer._notify("on_train_epoch_end")
    trainer._notify("on_train_end")
