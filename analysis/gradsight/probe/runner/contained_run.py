"""One run of the user's program in the probe's containment, in a process that ends with it."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import random
import signal
import sys
import threading
import types
from typing import Any, Callable, NoReturn

import torch

from . import containment, failures
from .cells import press_buttons
from .compilation import EagerCompiler
from .emulation import EmulatedCuda, emulate_cuda
from .files.redirection import redirect_writes
from .files.shared_memory import start_openmp
from .guard.selection import put_up_guard
from .instrumentation import HOOKS
from .loader import Loader
from .loggers import Inert
from .protocol import REPORT_FILE, Ending, Request, RunResult, blank_result
from .reads import ReadLog
from .substitutes import substitute

_OUT_OF_MEMORY = ("MemoryError", "can't allocate memory", "out of memory", "bad_alloc")


class ContainedRun:
    """A subclass says what observes the program, and what it has found."""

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

    def _install(self, compiler: EagerCompiler) -> Any:
        """Puts the observers in place. Returns the object that instrumented code calls."""
        raise NotImplementedError

    def _complete(self, result: RunResult) -> None:
        """Adds what the observers have found."""
        raise NotImplementedError

    def _run_program(self) -> None:
        raise NotImplementedError

    def _device_of(self, tensor: Any) -> str:
        return "cuda" if self._emulator and self._emulator.holds(tensor) else str(tensor.device.type)

    def _note(self, substitution: str) -> None:
        if substitution not in self._substitutions:
            self._substitutions.append(substitution)

    def _put_up_guard(self) -> None:
        request = self._request
        start_openmp()
        if request["device"] == "cuda":
            torch.zeros(1, device="cuda")  # the driver sets itself up before anything is closed to it
        if problem := put_up_guard(request["scratch"], request["canary"]):
            if not request["allow_unguarded"]:
                self.end("unguarded", problem)
            self._note("no guard against writes by compiled code")

    def _supply_configs(self) -> None:
        """The program then reads these texts back from the scratch folder."""
        noted = self._substitutions[:]
        for path, text in self._request["configs"].items():
            self._reads.add_supplied(path)
            with open(path, "w", encoding="utf-8", newline="") as stream:
                stream.write(text)
        self._substitutions[:] = noted

    def _prepare(self) -> None:
        request = self._request
        os.chdir(request["cwd"])
        os.environ.setdefault("HYDRA_FULL_ERROR", "1")  # or Hydra turns the program's error into an exit
        os.environ.update(request["env"])
        sys.dont_write_bytecode = True
        self._put_up_guard()
        containment.hide_accelerators()
        redirect_writes(request["scratch"], self._reads, self._note)
        self._supply_configs()
        compiler = substitute(request, self._note, self._doubts.add)
        self._loader.install()
        vars(builtins)[HOOKS] = self._install(compiler)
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

    def start(self, after_patching: Callable[[], None]) -> NoReturn:
        try:
            self._prepare()
            after_patching()
            self._run_program()
        except SystemExit as stop:
            self._error = stop
            self.end("exited" if stop.code else "finished", str(stop.code))
        except BaseException as error:
            self._error = error
            exhausted = any(phrase in failures.message_of(error) for phrase in _OUT_OF_MEMORY)
            self.end("memory" if exhausted else "raised")
        self.end("finished")

    def _result(self, ending: Ending, detail: str) -> RunResult:
        result = blank_result(ending, detail)
        if ending == "raised" and self._error is not None:
            result["failure"] = failures.describe(self._error, self._loader.files)
        if ending not in ("unguarded", "memory"):
            self._complete(result)
        result["substitutions"], result["doubts"] = self._substitutions, sorted(self._doubts)
        result["read"] = self._reads.stamps
        return result

    def end(self, ending: Ending, detail: str = "") -> NoReturn:
        """Leaves at once, so that none of the program's handlers can go on."""
        try:
            if sys.platform != "win32":
                signal.setitimer(signal.ITIMER_REAL, 0)
            self._ending.acquire()
            try:
                result = self._result(ending, detail)
            except Exception as error:
                cause: Ending = ending if ending in ("memory", "timeout") else "crashed"
                result = blank_result(cause, failures.message_of(error))
            with open(os.path.join(self._request["scratch"], REPORT_FILE), "w") as stream:
                json.dump(result, stream)
        finally:
            os._exit(0)
