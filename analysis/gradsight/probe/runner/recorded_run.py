"""A run of the program, or of a slice of it, under the recorder."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import runpy
import sys
import time
import types
from typing import Any, Callable, NoReturn

import torch

from gradsight.recorder.names import Variables
from gradsight.recorder.session import Recorder
from gradsight.trace.serialisation import to_json

from .assignments import Assignments
from .compilation import EagerCompiler
from .contained_run import ContainedRun
from .entry_calls import drive
from .placeholders import Placeholder
from .protocol import PROGRESS_FILE, Request, RunResult
from .slices import Slice
from .step_limits import StepLimiter
from .watchpoints import Watch

_OUTPUT_FILE = "stderr.txt"
_OUTPUT_TAIL = 2000  # bytes
_PROGRESS_SECONDS = 0.1


def _ignoring_errors(backward: Callable[..., None]) -> Callable[..., None]:
    def attempt(*args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(RuntimeError):
            backward(*args, **kwargs)

    return attempt


class RecordedRun(ContainedRun):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        recorder = self._recorder = Recorder(
            request["script"], self._after_step, True, request["is_compared"]
        )
        self._watches = [
            Watch(watchpoint, recorder, request["goes_on"]) for watchpoint in request["watchpoints"]
        ]
        self._watches += [Watch(watchpoint, recorder) for watchpoint in request["companions"]]
        self._slice = request["guess"] and Slice(request["guess"], self._loader, recorder, self._note)
        awaited = self._watches[: len(request["watchpoints"])]
        self._limiter = StepLimiter(recorder, request, awaited, lambda: self.end("stopped"))
        self._progress = self._output = -1
        self._shown = 0.0

    def _install(self, compiler: EagerCompiler) -> Any:
        scratch, recorder = self._request["scratch"], self._recorder
        self._progress = os.open(os.path.join(scratch, PROGRESS_FILE), os.O_WRONLY | os.O_CREAT)
        self._output = os.open(os.path.join(scratch, _OUTPUT_FILE), os.O_RDWR | os.O_CREAT)
        os.dup2(self._output, 2)  # argparse and Hydra say there why they exit
        hooks = types.SimpleNamespace(
            loop=self._limiter.loop, assigned=Assignments(recorder).assigned, watches=self._watches
        )
        self._limiter.install()
        recorder.values.device_of = self._device_of
        recorder.names.more_variables = self._variables
        recorder.backward.around = compiler.differentiating
        recorder.start()
        if self._request["goes_on"]:  # a framework's backward lies in no statement of the user's
            torch.autograd.backward = _ignoring_errors(torch.autograd.backward)
        if self._slice:
            self._slice.install(hooks)
        return hooks

    def _variables(self) -> Variables:
        """Those that outlast the program's frames, and the tensors that placeholders have become."""
        made = self._slice.world.made.items() if self._slice else ()
        pairs = [*made, *vars(self._module).items()]
        return [(name, value.tensor_ if type(value) is Placeholder else value) for name, value in pairs]

    def _run_program(self) -> None:
        if module := self._request["module"]:
            self._run_module(module)
        else:
            self._loader.run(self._module)
        if self._slice and self._request["definition"]:
            drive(self._module, self._request["definition"], self._slice.world)

    def _run_module(self, module: str) -> None:
        sys.path[:0] = [self._request["cwd"], *self._request["import_paths"]]
        sys.argv = ["-m", *self._request["args"]]
        spec = importlib.util.find_spec(module)
        if spec is not None and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{module}.__main__")
        if spec is not None and spec.origin:
            self._recorder.path = spec.origin
        runpy.run_module(module, run_name="__main__", alter_sys=True)

    def _after_step(self) -> None:
        if time.monotonic() - self._shown > _PROGRESS_SECONDS and not self._request["is_compared"]:
            self._shown = time.monotonic()
            os.lseek(self._progress, 0, os.SEEK_SET)
            os.write(self._progress, f"{self._recorder.steps:12}".encode())
        self._limiter.after_step()

    def _output_tail(self) -> str:
        if self._output < 0:
            return ""
        os.lseek(self._output, max(0, os.fstat(self._output).st_size - _OUTPUT_TAIL), os.SEEK_SET)
        return os.read(self._output, _OUTPUT_TAIL).decode(errors="replace")

    def _complete(self, result: RunResult) -> None:
        ending, recorder = result["ending"], self._recorder
        error = self._error if ending == "raised" else None
        if ending == "exited" and self._error is not None:  # Hydra prints the error, and exits in its handler
            error = self._error.__context__
        for watch in self._watches:
            recorder.interceptor.safely(watch.close)
        result["trace"] = to_json(recorder.finish(error, is_cut_off=ending not in ("finished", "stopped")))
        result["capped"], result["fault"] = self._limiter.capped, recorder.fault
        result["files"], result["output"] = sorted(self._loader.files), self._output_tail()
        if self._slice:
            result["skips"], result["batch_sizes"] = self._slice.skips, self._slice.batch_sizes
            result["guessed"] = sorted(self._slice.world.synthesizer.guessed)


def execute(request: Request, after_patching: Callable[[], None]) -> NoReturn:
    RecordedRun(request).start(after_patching)
