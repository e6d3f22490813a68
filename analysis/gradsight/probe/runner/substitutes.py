"""Installs the stand-ins for what a contained run cannot have: processes, compilers, peers and loggers.

A stand-in calls `note` to say how the run differs from a real one. It calls `doubt` when it lets through
something that the real thing may refuse, with a text that completes "the program ...".
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from typing import Any, Callable

import torch.distributed

from .compilation import EagerCompiler
from .loggers import LoggerFinder
from .processes import load_in_process, pool_in_a_thread, run_children_inline
from .protocol import Request
from .torchscript import script_only_for_export

Note = Callable[[str], None]

_RANKS = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}


def substitute(request: Request, note: Note, doubt: Note) -> EagerCompiler:
    load_in_process(note, doubt)
    run_children_inline(note, doubt)
    pool_in_a_thread(note)
    script_only_for_export()
    if torch.distributed.is_available():  # else its classes do not exist
        distribution = importlib.import_module(".distribution", __package__)
        distribution.run_as_rank_zero(note, sliced=request["guess"] is not None)
    if request["device"] != "cuda":
        _scale_on_cpu(note)
    sys.meta_path.insert(0, LoggerFinder(note, doubt))
    compiler = EagerCompiler(note, doubt, request["edited"])
    compiler.install()
    return compiler


def _scale_on_cpu(note: Note) -> None:
    """A scaler for CUDA switches itself off without a GPU. Since torch 2.3 there is one for the CPU."""
    scaler: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    construct = scaler.__init__
    if "device" not in inspect.signature(construct).parameters:
        return

    @functools.wraps(construct)
    def construct_here(self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        construct(self, "cpu", *args, **kwargs)
        if device != "cpu" and self.is_enabled():
            note("`GradScaler` scales on the CPU")

    scaler.__init__ = construct_here


def prepare_for(source: str) -> None:
    """A program that joins a process group expects its launcher's variables."""
    if "init_process_group" in source:
        for name, value in _RANKS.items():
            os.environ.setdefault(name, value)
