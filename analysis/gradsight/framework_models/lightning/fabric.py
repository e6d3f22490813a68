"""Lightning Fabric, which leaves the loop to the program. Its wrappers are the wrapped objects here."""

from contextlib import contextmanager

import torch
from gradsight.modelling import ddp_forward, is_certain, is_known, library_class, unknown_str

from gradsight.framework_models.lightning.optimization import clip
from gradsight.framework_models.lightning.strategies import Precision, moved, strategy_of


@library_class("lightning.Fabric")
class Fabric:
    _syncs = True

    def __init__(self, *args, strategy="auto", devices="auto", num_nodes=1, precision=None, **kwargs):
        self.strategy = strategy_of(strategy, devices, num_nodes)
        self._precision = Precision(precision)
        self.device = torch.device(unknown_str())

    def launch(self, function=None, *args, **kwargs):
        return None if function is None else function(self, *args, **kwargs)

    def setup_module(self, module, move_to_device=True, **kwargs):
        if not is_known(module):
            return module
        self._precision._wrap(module)
        if move_to_device:
            module.to(self.device)
        wrapper = self.strategy._wrap(module)
        if wrapper is not None:
            module.register_forward_pre_hook(lambda *_: ddp_forward(wrapper, self._syncs))
        return module

    def setup_optimizers(self, *optimizers):
        return optimizers[0] if len(optimizers) == 1 else optimizers

    def setup(self, module, *optimizers, scheduler=None, move_to_device=True, **kwargs):
        module = self.setup_module(module, move_to_device)
        if not optimizers:
            return module
        return (module, *optimizers) if is_certain(scheduler is None) else (module, *optimizers, scheduler)

    def setup_dataloaders(self, *dataloaders, **kwargs):
        return dataloaders[0] if len(dataloaders) == 1 else list(dataloaders)

    def to_device(self, obj):
        return (
            obj.to(self.device) if is_certain(isinstance(obj, torch.nn.Module)) else moved(obj, self.device)
        )

    def autocast(self):
        return self._precision.forward_context()

    def backward(self, tensor, *args, model=None, **kwargs):
        tensor.backward(*args, **kwargs)

    def clip_gradients(self, module, optimizer, *args, **kwargs):
        return clip(optimizer)

    @contextmanager
    def no_backward_sync(self, module, enabled=True):
        before, self._syncs = self._syncs, not enabled
        yield
        self._syncs = before

    def all_gather(self, data, group=None, sync_grads=False):
        return self.strategy.all_gather(data, group, sync_grads)
