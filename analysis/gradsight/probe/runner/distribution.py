"""`torch.distributed` in one process: the program is rank 0, and every other rank holds the same values.

Only the transport is replaced. The collectives' checks and results, and DDP with its errors, are torch's.
"""

from __future__ import annotations

import errno
import functools
import inspect
import os
from typing import Any, Callable, NoReturn

import torch
import torch.distributed as dist

_BACKEND = "gradsight"


def _done(result: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)


def _needs_a_peer(*_: Any, **__: Any) -> NoReturn:
    raise PermissionError(errno.EACCES, "the probe allows no other processes")


class _MirroredGroup(dist.ProcessGroup):
    """Writes through `.data`, since autograd does not see a real transport's writes either."""

    def getBackendName(self) -> str:
        return _BACKEND

    @property
    def group_name(self) -> Any:
        return dist.distributed_c10d._world.pg_names[self]

    def _reduce(self, tensor: Any, options: Any) -> None:
        operation = dist.ReduceOp.SUM if options is None else options.reduceOp
        if operation == dist.ReduceOp.SUM and tensor.dtype is not torch.bool:
            tensor.data.mul_(self.size())
        elif operation == dist.ReduceOp.PRODUCT:
            tensor.data.pow_(self.size())

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:
        for tensor in tensors:
            self._reduce(tensor, opts)
        return _done(tensors)

    def barrier(self, opts: Any = None) -> Any:
        return _done([])

    def broadcast(self, tensors: Any, opts: Any = None) -> Any:
        return _needs_a_peer() if opts is not None and opts.rootRank else _done(tensors)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        for gathered, tensor in zip(outputs, inputs):
            for output in gathered:
                output.data.copy_(tensor.data)
        return _done([output for gathered in outputs for output in gathered])

    def all_gather_single(self, output: Any, tensor: Any, opts: Any = None) -> Any:
        output.data.copy_(tensor.data.flatten().repeat(self.size()).view(output.shape))
        return _done([output])

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        if not inputs:
            _needs_a_peer()
        outputs[0].data.copy_(inputs[0][0].data)
        return _done(outputs)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        self.scatter(outputs, inputs)
        return self.allreduce(outputs, opts)

    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any = None) -> Any:
        return self.reduce_scatter([output], [[tensor.data.reshape(self.size(), *output.shape)[0]]], opts)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return self.allgather([outputs], inputs[:1])

    def all_to_all_single(self, output: Any, tensor: Any, _: Any, sizes: Any, opts: Any = None) -> Any:
        return self.all_gather_single(output, tensor[: sizes[0] if sizes else len(tensor) // self.size()])


# The same operations under their other names, some of which only older versions of torch use.
for _name, _method in {
    "reduce": _MirroredGroup.allreduce,
    "allreduce_coalesced": _MirroredGroup.allreduce,
    "gather": _MirroredGroup.allgather,
    "_allgather_base": _MirroredGroup.all_gather_single,
    "_reduce_scatter_base": _MirroredGroup.reduce_scatter_single,
    "alltoall_base": _MirroredGroup.all_to_all_single,
    **dict.fromkeys(("send", "recv", "recv_anysource"), _needs_a_peer),
}.items():
    setattr(_MirroredGroup, _name, _method)


def run_as_rank_zero(note: Callable[[str], None], sliced: bool) -> None:
    c10d: Any = dist.distributed_c10d
    real_join, real_new_group, real_default = dist.init_process_group, dist.new_group, c10d._get_default_group
    register: Any = dist.Backend.register_backend
    register(_BACKEND, lambda store, rank, size, timeout: _MirroredGroup(rank, size))
    os.environ.setdefault("MASTER_PORT", "29500")  # or Lightning opens a socket to find a free one

    @functools.wraps(real_join)
    def join(*args: Any, **kwargs: Any) -> None:
        size = inspect.signature(real_join).bind(*args, **kwargs).arguments.get("world_size")
        size = size if type(size) is int and size > 0 else int(os.environ.get("WORLD_SIZE", "1"))
        note("a process group of one" if size == 1 else "the other ranks mirror rank 0")
        if dist.is_initialized():  # by a rank that ran earlier in this process
            dist.destroy_process_group()
        real_join(_BACKEND, rank=0, world_size=size, store=dist.HashStore())

    @functools.wraps(real_new_group)
    def new_group(*args: Any, **kwargs: Any) -> Any:
        return real_new_group(inspect.signature(real_new_group).bind(*args, **kwargs).arguments.get("ranks"))

    def default_group() -> Any:
        if sliced and not dist.is_initialized():  # the slice may lack the code that joins
            join()
        return real_default()

    for module in (dist, c10d):
        vars(module).update(init_process_group=join, new_group=new_group)
    c10d._get_default_group = default_group
    _allow_ddp_on_cpu(default_group)


def _allow_ddp_on_cpu(default_group: Callable[[], Any]) -> None:
    """A program that is written for GPUs names its device, which DDP refuses for a module on the CPU."""
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    construct = ddp.__init__

    @functools.wraps(construct)
    def construct_here(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        default_group()
        bound = inspect.signature(construct).bind(self, module, *args, **kwargs)
        if not any(parameter.untyped_storage().device.type == "cuda" for parameter in module.parameters()):
            bound.arguments.update(device_ids=None, output_device=None)
        construct(*bound.args, **bound.kwargs)

    ddp.__init__ = construct_here
    # Among equal ranks `SyncBatchNorm` is a plain batch norm, which unlike it has a CPU kernel.
    ddp._passing_sync_batchnorm_handle = lambda self, module: None
    norm: Any = torch.nn.SyncBatchNorm
    norm.forward = torch.nn.modules.batchnorm._BatchNorm.forward
