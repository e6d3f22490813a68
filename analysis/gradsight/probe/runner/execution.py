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

from . import containment, failures, naming
from .cells import press_buttons
from .driving import drive
from .emulation import EmulatedCuda, emulate_cuda
from .files.redirection import redirect_writes
from .files.shared_memory import start_openmp
from .guard.selection import put_up_guard
from .instrumenting import HOOKS
from .interception import Interceptor
from .ledger import Ledger
from .loading import Loader
from .loggers import Inert
from .pacing import Pacer
from .protocol import REPORT_FILE, Ending, Report, Request, blank_report
from .reads import ReadLog
from .slicing import Slice
from .substitutes import substitute
from .watching import Watch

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
        self._ledger = Ledger(self._visible_tensors)
        self._interceptor = Interceptor(self._ledger)
        self._watches = [
            Watch(mark["kind"], self._ledger, self._interceptor.running, self._device_of)
            for mark in request["marks"]
        ]
        guess = request["guess"]
        self._slice = guess and Slice(guess, self._loader, self._ledger, self._note)
        self._pacer = Pacer(
            self._ledger,
            request["passes"],
            request["seconds"],
            sliced=guess is not None,
            all_seen=lambda: all(watch.seen for watch in self._watches),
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
        return naming.walk([*made, *top, *naming.variables(own)], self._loader.modules)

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
        hooks = types.SimpleNamespace(watches=self._watches, loop=self._pacer.loop)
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

    def _report(self, ending: Ending, detail: str) -> Report:
        training = self._ledger.close()
        error = self._error if ending == "raised" else None
        return Report(
            ending=ending,
            detail=detail,
            failure=None if error is None else failures.describe(error, self._loader.files),
            capped=self._pacer.capped,
            watched=[watch.close() for watch in self._watches],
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
                report = blank_report(cause, failures.message_of(error), len(self._watches))
            with open(os.path.join(self._request["scratch"], REPORT_FILE), "w") as stream:
                json.dump(report, stream)
        finally:
            os._exit(0)


def execute(request: Request) -> NoReturn:
    Run(request).start()
