"""A run of the whole program under the recorder, as for `gradsight run`."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import time
import types
from typing import Any

from gradsight.recorder.session import Recorder
from gradsight.trace.serialisation import to_json

from .assignments import Assignments
from .compilation import EagerCompiler
from .contained_run import ContainedRun
from .protocol import PROGRESS_FILE, Recorded, Request, RunResult
from .step_limits import StepLimiter

_OUTPUT_FILE = "stderr.txt"
_OUTPUT_TAIL = 2000  # bytes
_PROGRESS_SECONDS = 0.1


class RecordedRun(ContainedRun):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        assert request["recording"] is not None
        self._options = request["recording"]
        self._recorder = Recorder(request["script"], self._after_step, checks_functions=True)
        self._limiter = StepLimiter(
            self._recorder, self._options["steps"], request["seconds"], lambda: self.end("stopped")
        )
        self._progress = self._output = -1
        self._shown = 0.0

    def _install(self, compiler: EagerCompiler) -> Any:
        scratch = self._request["scratch"]
        self._progress = os.open(os.path.join(scratch, PROGRESS_FILE), os.O_WRONLY | os.O_CREAT)
        self._output = os.open(os.path.join(scratch, _OUTPUT_FILE), os.O_RDWR | os.O_CREAT)
        os.dup2(self._output, 2)  # argparse and Hydra say there why they exit
        self._limiter.install()
        self._recorder.start()
        self._recorder.values.device_of = self._device_of
        return types.SimpleNamespace(loop=self._limiter.loop, assigned=Assignments(self._recorder).assigned)

    def _run_program(self) -> None:
        module = self._options["module"]
        if not module:
            super()._run_program()
            return
        sys.path[:0] = [self._request["cwd"], *self._request["import_paths"]]
        sys.argv = ["-m", *self._request["args"]]
        spec = importlib.util.find_spec(module)
        if spec is not None and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{module}.__main__")
        if spec is not None and spec.origin:
            self._recorder.path = spec.origin
        runpy.run_module(module, run_name="__main__", alter_sys=True)

    def _after_step(self) -> None:
        if time.monotonic() - self._shown > _PROGRESS_SECONDS:
            self._shown = time.monotonic()
            os.lseek(self._progress, 0, os.SEEK_SET)
            os.write(self._progress, f"{self._recorder.steps:12}".encode())
        self._limiter.after_step()

    def _output_tail(self) -> str:
        if self._output < 0:
            return ""
        sys.stderr.flush()
        os.lseek(self._output, max(0, os.fstat(self._output).st_size - _OUTPUT_TAIL), os.SEEK_SET)
        return os.read(self._output, _OUTPUT_TAIL).decode(errors="replace")

    def _complete(self, result: RunResult) -> None:
        ending, output = result["ending"], self._output_tail()
        error = self._error if ending == "raised" else None
        if ending == "exited" and self._error is not None:  # Hydra prints the error, and exits in its handler
            error = self._error.__context__
        trace = self._recorder.finish(error, is_cut_off=ending not in ("finished", "stopped"))
        result["capped"] = self._limiter.capped
        result["recorded"] = Recorded(
            trace=to_json(trace), files=sorted(self._loader.files), output=output, fault=self._recorder.fault
        )
