"""Where Lightning runs a module: on how many processes, on which device and in what precision."""

from contextlib import nullcontext

import torch
from gradsight.modelling import (
    ddp_forward,
    ddp_wrapper,
    for_each_option,
    is_installed,
    is_known,
    is_older,
    library_class,
    mark,
    unknown_bool,
    unknown_str,
    without_gradient,
)

from gradsight.framework_models.nested import map_tensors


def is_before(major, minor):
    if is_installed("pytorch_lightning"):
        return is_older("pytorch_lightning", major, minor)
    return is_older("lightning", major, minor)


def _finds_unused_by_default():
    is_there = is_installed("lightning") or is_installed("pytorch_lightning")
    return is_before(2, 0) if is_there else unknown_bool()


def moved(batch, device):
    return map_tensors(batch, lambda part: part.to(device) if is_known(part) else part)


@library_class("lightning.Strategy")
class Strategy:
    """`name` is an argument of `Trainer` or `Fabric`. Those that do not name a strategy choose one."""

    _is_parallel = False
    _is_ddp = False
    _is_sharded = False
    _finds_unused = None
    _static_graph = False
    _wrapper = None

    def __init__(self, name, devices="auto", num_nodes=1):
        if not is_known(name) or not isinstance(name, str):
            self._is_parallel = unknown_bool()
        elif name == "auto":
            count = len(devices) if is_known(devices) and isinstance(devices, list) else devices
            if is_known(num_nodes) and num_nodes > 1:
                self._is_parallel = self._is_ddp = True
            elif is_known(count) and isinstance(count, int) and count > 0:
                self._is_parallel = self._is_ddp = count > 1
            else:
                self._is_parallel = unknown_bool()
        elif name.startswith("ddp"):
            self._is_parallel = self._is_ddp = True
            if "find_unused_parameters" in name:
                self._finds_unused = name.endswith("true")
        elif name.startswith(("fsdp", "deepspeed")):
            self._is_parallel = self._is_sharded = True
        elif not name.startswith("single"):
            self._is_parallel = unknown_bool()

    def _wrap(self, module):
        if self._is_ddp:
            finds_unused = _finds_unused_by_default() if self._finds_unused is None else self._finds_unused
            self._wrapper = ddp_wrapper(module, finds_unused, self._static_graph)
        return self._wrapper

    def _prepare_for_backward(self, syncs=True):
        if self._wrapper is not None:
            ddp_forward(self._wrapper, syncs)

    def all_gather(self, data, group=None, sync_grads=False):
        def gather(tensor):
            if not self._is_parallel:
                return tensor
            return torch.stack([tensor, tensor]) if sync_grads else without_gradient("all_gather", tensor)

        return map_tensors(data, gather)


@library_class("lightning.DDPStrategy")
class DDPStrategy(Strategy):
    _is_parallel = _is_ddp = True

    def __init__(self, *args, find_unused_parameters=None, static_graph=False, **kwargs):
        self._finds_unused, self._static_graph = find_unused_parameters, static_graph


def strategy_of(strategy, devices, num_nodes):
    def choose(one):
        if is_known(one) and isinstance(one, Strategy):
            return one
        return Strategy("auto" if one is None and is_known(one) else one, devices, num_nodes)

    return for_each_option(strategy, choose)


@library_class("lightning.Precision")
class Precision:
    _is_mixed = False
    _dtype = None

    def __init__(self, name=None):
        if not is_known(name):
            self._is_mixed = unknown_bool()
        elif name in (16, "16", "bf16", "16-mixed", "bf16-mixed"):
            self._is_mixed = True
        elif name in (64, "64", "64-true"):
            self._dtype = torch.float64
        elif name in ("16-true", "bf16-true"):
            self._dtype = torch.float16 if name == "16-true" else torch.bfloat16
        elif name not in (None, 32, "32", "32-true"):
            self._is_mixed = unknown_bool()

    def convert_module(self, module):
        if self._dtype is not None:
            module.to(dtype=self._dtype)
        return module

    def convert_input(self, data):
        def convert(part):
            return part.to(self._dtype) if is_known(part) and part.is_floating_point() else part

        return data if self._dtype is None else map_tensors(data, convert)

    def forward_context(self):
        if is_known(self._is_mixed) and not self._is_mixed:
            return nullcontext()
        return torch.autocast(unknown_str(), enabled=self._is_mixed)

    def _wrap(self, module):
        """For Fabric, where the module's own call enters `forward_context`."""
        if not is_known(module) or not isinstance(module, torch.nn.Module):
            return module
        mark(module, "wrapped")
        if self._is_mixed or self._dtype is not None:
            mark(module, "autocast")
        return self.convert_module(module)
