"""Stand-ins for what a contained run cannot have: worker processes, compilers, peers and loggers."""

from __future__ import annotations

import contextlib
import importlib.abc
import importlib.machinery
import multiprocessing.process
import os
import sys
import types
from collections.abc import Iterator
from typing import Any, Callable

import torch
import torch.distributed
import torch.multiprocessing
import torch.utils.data

Note = Callable[[str], None]

_LOGGERS = ("wandb", "torch.utils.tensorboard", "tensorboardX", "mlflow", "comet_ml", "neptune", "visdom")
_RANKS = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}


def substitute(note: Note) -> None:
    _load_in_process(note)
    _run_processes_inline(note)
    _group_of_one(note)
    sys.meta_path.insert(0, _LoggerFinder(note))

    def eager(model: Any = None, **_: Any) -> Any:
        note("`torch.compile` runs eagerly")
        return (lambda function: function) if model is None else model

    vars(torch)["compile"] = eager
    setattr(torch.nn.Module, "compile", lambda self, *_, **__: None)  # noqa: B010
    setattr(torch.nn.Module, "share_memory", lambda self: self)  # noqa: B010


def prepare_for(source: str) -> None:
    """A program that joins a process group expects its launcher's variables."""
    if "init_process_group" in source:
        for name, value in _RANKS.items():
            os.environ.setdefault(name, value)


def _load_in_process(note: Note) -> None:
    loader: Any = torch.utils.data.DataLoader
    iterate = loader.__iter__

    def iterate_here(self: Any) -> Any:
        if self.num_workers:
            note("`num_workers=0`")
        vars(self).update(num_workers=0, persistent_workers=False, pin_memory=False, timeout=0)
        return iterate(self)

    loader.__iter__ = iterate_here


def _run_processes_inline(note: Note) -> None:
    def start(self: Any) -> None:
        note("child processes run in the main one")
        self.run()

    def spawn(fn: Callable[..., Any], args: tuple[Any, ...] = (), *_: Any, **__: Any) -> None:
        note("`spawn` runs rank 0 only")
        fn(0, *args)

    process: Any = multiprocessing.process.BaseProcess
    process.start, process.join = start, lambda self, timeout=None: None
    vars(torch.multiprocessing).update(spawn=spawn, start_processes=spawn)


class _Replica(torch.nn.Module):
    """`DistributedDataParallel` with nobody to talk to."""

    def __init__(self, module: torch.nn.Module, *_: Any, **__: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


def _group_of_one(note: Note) -> None:
    def nothing(*_: Any, **__: Any) -> None:
        return None

    def gather(outputs: list[Any], tensor: Any, *_: Any, **__: Any) -> None:
        outputs[0].detach().copy_(tensor.detach())

    def gather_object(outputs: list[Any], value: Any, *_: Any, **__: Any) -> None:
        outputs[0] = value

    joined = []

    def join(*_: Any, **__: Any) -> None:
        note("a process group of one")
        joined.append(True)

    idle = ("barrier", "all_reduce", "reduce", "broadcast", "broadcast_object_list", "destroy_process_group")
    vars(torch.distributed).update(
        dict.fromkeys(idle, nothing),
        init_process_group=join,
        is_initialized=lambda: bool(joined) and not called_by_torch(),
        get_rank=lambda group=None: 0,
        get_world_size=lambda group=None: 1,
        all_gather=gather,
        all_gather_object=gather_object,
    )
    vars(torch.nn.parallel)["DistributedDataParallel"] = _Replica
    vars(torch.nn.parallel.distributed)["DistributedDataParallel"] = _Replica


def called_by_torch() -> bool:
    """Whether the caller's caller is part of torch, which has to be told the truth."""
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] == "torch"


class Inert:
    """Takes any use and does nothing."""

    def __getattr__(self, name: str) -> Inert:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: Any, **__: Any) -> Inert:
        return self

    def __getitem__(self, key: Any) -> Inert:
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        return None

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> Inert:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return (Inert,)


class _LoggerFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, note: Note) -> None:
        self._note = note

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        for logger in _LOGGERS:
            if name == logger or name.startswith(logger + "."):
                self._note(f"`{logger}` is switched off")
                return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module)["__getattr__"] = Inert().__getattr__
