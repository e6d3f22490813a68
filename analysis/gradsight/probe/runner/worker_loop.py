"""The worker: imports torch once, then runs each request in a process that is thrown away.

Each line on standard input is a request. While one runs, any further input, or its end, stops the run.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import platform
import select
import shutil
import signal
import sys
import threading
import warnings
from typing import Any, Callable

from .guard.selection import prepare_worker
from .protocol import Request

_SET_PARENT_DEATH_SIGNAL = 1


class _Channel:
    """Takes the standard streams for itself, so that the program reads nothing and prints nowhere."""

    def __init__(self) -> None:
        self.incoming, self.outgoing = os.dup(0), os.dup(1)
        self._buffer = b""
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)

    def receive(self) -> Any:
        """The next request; None at the end. An empty line is a stop that came too late."""
        while b"\n" not in self._buffer.lstrip(b"\n"):
            chunk = os.read(self.incoming, 1 << 16)
            if not chunk:
                return None
            self._buffer += chunk
        line, _, self._buffer = self._buffer.lstrip(b"\n").partition(b"\n")
        return json.loads(line)

    def has_more(self) -> bool:
        return bool(self._buffer)

    def send(self, **message: Any) -> None:
        os.write(self.outgoing, json.dumps(message).encode() + b"\n")


def serve(forking: bool) -> None:
    channel = _Channel()
    warnings.simplefilter("ignore")
    prepare_worker()
    try:
        torch = importlib.import_module("torch")
        if int(torch.__version__.split(".")[0]) < 2:
            raise ImportError(f"torch {torch.__version__} is too old; the probe needs torch 2")
        with contextlib.suppress(Exception):
            importlib.import_module("torch._dynamo")  # every optimizer imports it
        execute = importlib.import_module(".recorded_run", __package__).execute
    except Exception as error:
        channel.send(error=f"{type(error).__name__}: {error}")
        return
    # A parent of forks must only import: touching CUDA here would break it in the children.
    gpu = torch.cuda.get_device_name() if not forking and torch.cuda.is_available() else None
    channel.send(
        python=platform.python_version(),
        torch=str(torch.__version__),
        built_for_gpu=bool(torch.version.cuda or torch.version.hip),
        gpu=gpu,
    )
    gc.freeze()
    preloaded = importlib.import_module(".preloading", __package__).Preloaded()
    execute = functools.partial(execute, after_patching=preloaded.rebind)
    while (request := channel.receive()) is not None:
        if "preload" in request:
            channel.send(packages=preloaded.load(request["preload"]))
            gc.freeze()
        elif forking:
            status = _run_in_child(execute, request, channel)
            try:
                channel.send(status=status)
            except OSError:  # gradsight was killed, and cannot tidy up
                for folder in (request["scratch"], request["canary"]):
                    shutil.rmtree(folder, ignore_errors=True)
        else:
            threading.Thread(target=_end_when_told, args=(channel,), daemon=True).start()
            execute(request)


def _run_in_child(execute: Callable[[Request], None], request: Request, channel: _Channel) -> int:
    ended, alive = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            for descriptor in (ended, channel.incoming, channel.outgoing):
                os.close(descriptor)
            os.setsid()
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            execute(request)
        finally:
            os._exit(70)
    os.close(alive)
    if not channel.has_more():
        select.select([ended, channel.incoming], [], [])
    os.close(ended)
    for kill in (os.killpg, os.kill):  # it may not have made its group yet
        with contextlib.suppress(OSError):
            kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _end_when_told(channel: _Channel) -> None:
    if not channel.has_more():
        os.read(channel.incoming, 1)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)  # gradsight starts the worker in a group of its own
    os._exit(1)
