"""A run that watches the places of one finding, before or after an edit."""

from __future__ import annotations

import sys
import traceback
import types
from typing import Any

from . import tensor_names
from .compilation import EagerCompiler
from .contained_run import ContainedRun
from .entry_calls import drive
from .grad_tracker import GradTracker
from .interception import Interceptor
from .loop_limits import LoopLimiter
from .monitors import Monitor
from .protocol import Request, RunResult
from .slices import Slice


class VerificationRun(ContainedRun):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._tracker = GradTracker(self._visible_tensors)
        self._interceptor = Interceptor(self._tracker)
        self._monitors = [
            Monitor(watchpoint["kind"], self._tracker, self._interceptor.running, self._device_of)
            for watchpoint in request["watchpoints"]
        ]
        guess = request["guess"]
        self._slice = guess and Slice(guess, self._loader, self._tracker, self._note)
        self._limiter = LoopLimiter(
            self._tracker,
            request["passes"],
            request["seconds"],
            sliced=guess is not None,
            all_seen=lambda: all(monitor.seen for monitor in self._monitors),
            stop=lambda: self.end("stopped"),
        )

    def _visible_tensors(self) -> list[tuple[str, Any]]:
        if self._error is not None:
            frames = [frame for frame, _ in traceback.walk_tb(self._error.__traceback__)]
        else:
            frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())][::-1]
        own = [frame for frame in frames if frame.f_code.co_filename in self._loader.files]
        top = [(name, value) for name, value in vars(self._module).items() if not name.startswith("__")]
        made = self._slice.world.made.items() if self._slice else ()
        return tensor_names.walk([*made, *top, *tensor_names.variables(own)], self._loader.modules)

    def _install(self, compiler: EagerCompiler) -> Any:
        self._interceptor.around_backward = compiler.differentiating
        self._interceptor.install()
        hooks = types.SimpleNamespace(watches=self._monitors, loop=self._limiter.loop)
        if self._slice:
            self._slice.install(hooks, self._interceptor)
        return hooks

    def _run_program(self) -> None:
        super()._run_program()
        if self._slice and self._request["definition"]:
            drive(self._module, self._request["definition"], self._slice.world)

    def _complete(self, result: RunResult) -> None:
        result["training"] = self._tracker.close()
        result["capped"] = self._limiter.capped
        result["watched"] = [monitor.close() for monitor in self._monitors]
        if self._slice:
            result["skips"], result["batch_sizes"] = self._slice.skips, self._slice.batch_sizes
            result["guessed"] = sorted(self._slice.world.synthesizer.guessed)
