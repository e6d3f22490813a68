"""Starts the runner in the user's interpreter, hands it requests and ends it."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from gradsight.probe.runner.protocol import PROGRESS_FILE, REPORT_FILE, Request, RunResult, blank_result
from gradsight.results.cancellation import Cancelled

IsCancelled = Callable[[], bool]

_START = os.path.join(os.path.dirname(__file__), "runner", "start.py")
_START_SECONDS = 180.0  # torch on a network drive
_REPORT_SECONDS = 3.0  # for a run to report after its own time limit
_TRACE_SECONDS = 30.0  # the same for a run that has a trace to write
_HEADLESS = {
    "MPLBACKEND": "Agg",
    "QT_QPA_PLATFORM": "offscreen",
    "SDL_VIDEODRIVER": "dummy",
    "PYTHONBREAKPOINT": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "HF_HUB_OFFLINE": "1",
}


class ProbeUnavailable(Exception):
    """There is no interpreter, or no torch in it. The message says which."""


class Unguarded(Exception):
    """No guard has proved itself, so nothing was run. Front ends catch it, to ask for consent."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the probe has no working guard on this system ({cause}). Without one, compiled code in your "
            "program can overwrite or delete your real files, such as checkpoints and data sets"
        )


@dataclass(frozen=True, slots=True)
class Runtime:
    executable: str
    python_version: str
    torch_version: str
    built_for_gpu: bool
    gpu: str | None  # its name, if the worker may use one


def find_interpreter(python: str) -> str:
    """`python` is an interpreter, a command or an environment's folder."""
    inside = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
    places = [os.path.join(python, name) for name in inside] if os.path.isdir(python) else [python]
    for place in places:
        if found := shutil.which(place):
            return os.path.abspath(found)
    raise ProbeUnavailable(f"there is no Python interpreter at {python}")


class Worker:
    """A forking worker serves many runs; any other serves one."""

    def __init__(self, executable: str, env: Mapping[str, str], gpu: bool, forking: bool) -> None:
        self.forking = forking
        self._executable = executable
        self._runtime: Runtime | None = None
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        environment = {**os.environ, **env, **_HEADLESS}
        for name in ("DISPLAY", "WAYLAND_DISPLAY"):
            environment.pop(name, None)
        if not gpu:
            environment["CUDA_VISIBLE_DEVICES"] = environment["HIP_VISIBLE_DEVICES"] = "-1"
        try:
            self._process = subprocess.Popen(
                [executable, _START, "fork" if forking else "once"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise ProbeUnavailable(f"{executable} cannot be started: {error.strerror}") from error
        threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()

    def _listen(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                with contextlib.suppress(ValueError):  # a `sitecustomize` may print
                    if isinstance(message := json.loads(line), dict):
                        self._messages.put(message)
        self._messages.put(None)

    def _wait(self, seconds: float, cancelled: IsCancelled) -> dict[str, Any] | None:
        """The next message; None once the worker has ended."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if cancelled():
                raise Cancelled
            with contextlib.suppress(queue.Empty):
                return self._messages.get(timeout=0.05)
        raise TimeoutError

    def _send(self, line: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # the wait that follows sees that it has ended
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def runtime(self, cancelled: IsCancelled) -> Runtime:
        """Waits until torch is imported."""
        if self._runtime is None:
            try:
                hello = self._wait(_START_SECONDS, cancelled) or {"error": "it ended at once"}
            except TimeoutError:
                hello = {"error": "it does not answer"}
            if "torch" not in hello:
                self.close()
                raise ProbeUnavailable(f"{self._executable} cannot import torch ({hello.get('error')})")
            self._runtime = Runtime(
                self._executable, hello["python"], hello["torch"], hello["built_for_gpu"], hello["gpu"]
            )
        return self._runtime

    def preload(self, imports: Sequence[tuple[str, str]], cancelled: IsCancelled) -> list[str] | None:
        """Imports libraries for all later runs, and names the packages. After None the worker has ended."""
        packages: list[str] | None = None
        try:
            self.runtime(cancelled)
            self._send(json.dumps({"preload": imports}))
            with contextlib.suppress(TimeoutError):
                packages = (self._wait(_START_SECONDS, cancelled) or {}).get("packages")
        finally:
            if packages is None:
                self.close()
        return packages

    def run(self, request: Request, cancelled: IsCancelled, progress: Callable[[str], None]) -> RunResult:
        self.runtime(cancelled)
        with _temporary_folder() as scratch, _temporary_folder() as canary:
            places = {"scratch": os.path.realpath(scratch), "canary": os.path.realpath(canary)}
            self._send(json.dumps({**request, **places}))

            def poll() -> bool:
                with (
                    contextlib.suppress(OSError, ValueError),
                    open(os.path.join(scratch, PROGRESS_FILE)) as stream,
                ):
                    progress(f"step {int(stream.read())}")
                return cancelled()

            try:
                grace = _REPORT_SECONDS if request["is_compared"] else _TRACE_SECONDS
                ended = self._wait(request["seconds"] + grace, poll)
            except TimeoutError:
                self._stop_run()
                return blank_result("timeout", "")
            except BaseException:
                self._stop_run()
                raise
            status = self._process.wait() if ended is None else ended["status"]
            report = _read_report(scratch) or blank_result("crashed", _cause(status))
        if report["ending"] == "unguarded":
            raise Unguarded(report["detail"])
        return report

    def _stop_run(self) -> None:
        self._send("")
        with contextlib.suppress(TimeoutError):
            if self._wait(_REPORT_SECONDS, lambda: False) is not None:
                return
        self.close()

    def close(self) -> None:
        """A run in a fork ends with its parent."""
        if self.alive:
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    # Its path turns up in error messages, where "gradsight" would read as a complaint about gradients.
    return tempfile.TemporaryDirectory(prefix="probe-", ignore_cleanup_errors=True)


def _read_report(scratch: str) -> RunResult | None:
    try:
        with open(os.path.join(scratch, REPORT_FILE)) as stream:
            report: RunResult = json.load(stream)
    except (OSError, ValueError):
        return None
    return report


def _cause(status: int) -> str:
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    return f"exit status {status}"
