"""One run of the user's program, in a process that ends with it."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import random
import signal
import sys
import threading
import traceback
import types
from typing import Any, NoReturn

import torch

from . import containment, failures, tensor_names
from .cells import press_buttons
from .emulation import EmulatedCuda, emulate_cuda
from .entry_calls import drive
from .files.redirection import redirect_writes
from .files.shared_memory import start_openmp
from .grad_tracker import GradTracker
from .guard.selection import put_up_guard
from .instrumentation import HOOKS
from .interception import Interceptor
from .loader import Loader
from .loggers import Inert
from .loop_limits import LoopLimiter
from .monitors import Monitor
from .protocol import REPORT_FILE, Ending, Request, RunResult, blank_result
from .reads import ReadLog
from .slices import Slice
from .substitutes import substitute

_OUT_OF_MEMORY = ("MemoryError", "can't allocate memory", "out of memory", "bad_alloc")


class Run:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._reads = ReadLog(request["scratch"])
        self._loader = Loader(request, self._reads)
        self._module = types.ModuleType("__probed__" if request["definition"] else "__main__")
        self._error: BaseException | None = None
        self._emulator: EmulatedCuda | None = None
        self._substitutions: list[str] = []
        self._doubts: set[str] = set()
        self._ending = threading.Lock()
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

    def _note(self, substitution: str) -> None:
        if substitution not in self._substitutions:
            self._substitutions.append(substitution)

    def _device_of(self, tensor: Any) -> str:
        return "cuda" if self._emulator and self._emulator.holds(tensor) else str(tensor.device.type)

    def _visible_tensors(self) -> list[tuple[str, Any]]:
        if self._error is not None:
            frames = [frame for frame, _ in traceback.walk_tb(self._error.__traceback__)]
        else:
            frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())][::-1]
        own = [frame for frame in frames if frame.f_code.co_filename in self._loader.files]
        top = [(name, value) for name, value in vars(self._module).items() if not name.startswith("__")]
        made = self._slice.world.made.items() if self._slice else ()
        return tensor_names.walk([*made, *top, *tensor_names.variables(own)], self._loader.modules)

    def _put_up_guard(self) -> None:
        request = self._request
        start_openmp()
        if request["device"] == "cuda":
            torch.zeros(1, device="cuda")  # the driver sets itself up before anything is closed to it
        if problem := put_up_guard(request["scratch"], request["canary"]):
            if not request["allow_unguarded"]:
                self.end("unguarded", problem)
            self._note("no guard against writes by compiled code")

    def _prepare(self) -> None:
        request = self._request
        os.chdir(request["cwd"])
        os.environ.update(request["env"])
        sys.dont_write_bytecode = True
        self._put_up_guard()
        containment.hide_accelerators()
        redirect_writes(request["scratch"], self._reads, self._note)
        substitute(request, self._interceptor, self._note, self._doubts.add)
        self._interceptor.install()
        self._loader.install()
        hooks = types.SimpleNamespace(watches=self._monitors, loop=self._limiter.loop)
        if self._slice:
            self._slice.install(hooks, self._interceptor)
        vars(builtins)[HOOKS] = hooks
        vars(builtins).update(__unparsed__=Inert())  # stands in for a notebook's magics
        if request["script"] in request["notebooks"]:  # what its kernel provides
            vars(builtins).update(display=Inert(), get_ipython=Inert())
            press_buttons(request["texts"][request["script"]], self._note)
        if request["device"] == "emulated":
            self._emulator = emulate_cuda(self._doubts.add)
        random.seed(0)
        torch.manual_seed(0)
        with contextlib.suppress(ImportError):
            __import__("numpy").random.seed(0)
        containment.limit_memory(request["memory"], request["device"] == "cuda", lambda: self.end("memory"))
        self._reads.install()
        containment.refuse_accidents(request["scratch"])
        if sys.platform != "win32":
            signal.signal(signal.SIGALRM, lambda *_: self.end("timeout"))
            signal.setitimer(signal.ITIMER_REAL, request["seconds"])

    def start(self) -> NoReturn:
        try:
            self._prepare()
            self._loader.run(self._module)
            if self._slice and self._request["definition"]:
                drive(self._module, self._request["definition"], self._slice.world)
        except SystemExit as stop:
            self._error = stop
            self.end("exited" if stop.code else "finished", str(stop.code))
        except BaseException as error:
            self._error = error
            exhausted = any(phrase in failures.message_of(error) for phrase in _OUT_OF_MEMORY)
            self.end("memory" if exhausted else "raised")
        self.end("finished")

    def _report(self, ending: Ending, detail: str) -> RunResult:
        training = self._tracker.close()
        error = self._error if ending == "raised" else None
        return RunResult(
            ending=ending,
            detail=detail,
            failure=None if error is None else failures.describe(error, self._loader.files),
            capped=self._limiter.capped,
            watched=[monitor.close() for monitor in self._monitors],
            training=training,
            skips=self._slice.skips if self._slice else [],
            substitutions=self._substitutions,
            doubts=sorted(self._doubts),
            guessed=sorted(self._slice.world.synthesizer.guessed) if self._slice else [],
            batch_sizes=self._slice.batch_sizes if self._slice else [],
            read=self._reads.stamps,
        )

    def end(self, ending: Ending, detail: str = "") -> NoReturn:
        """Leaves at once, so that none of the program's handlers can go on."""
        try:
            if sys.platform != "win32":
                signal.setitimer(signal.ITIMER_REAL, 0)
            self._ending.acquire()
            try:
                report = self._report(ending, detail)
            except Exception as error:
                cause: Ending = "memory" if ending == "memory" else "crashed"
                report = blank_result(cause, failures.message_of(error), len(self._monitors))
            with open(os.path.join(self._request["scratch"], REPORT_FILE), "w") as stream:
                json.dump(report, stream)
        finally:
            os._exit(0)


def execute(request: Request) -> NoReturn:
    Run(request).start()
