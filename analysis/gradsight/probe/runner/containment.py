"""Keeps Python code from writing outside the scratch folder, using the network or starting processes.

It stops accidents, not hostile code. What compiled code writes is left to the guard.
"""

from __future__ import annotations

import errno
import os
import socket
import sys
import threading
import time
from typing import Any, Callable

import torch

from .paths import is_within

if sys.platform != "win32":
    import resource

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC

_NETWORK = ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "webbrowser.open")
_PROCESSES = ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.spawn")
_MORE_PROCESSES = ("os.posix_spawn", "os.startfile", "_winapi.CreateProcess")
# For each event, the positions of the paths that it changes, and of the folders that they are relative to.
_CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.mkdir": ((0, 2),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((0, 2), (1, 3)),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.utime": ((0, 3),),
    "os.chflags": ((0, None),),
    "os.setxattr": ((0, None),),
    "os.removexattr": ((0, None),),
}


def refuse_accidents(scratch: str) -> None:
    def check_write(path: Any, folder: Any = None) -> None:
        if isinstance(path, int):
            return
        name = os.fsdecode(path)
        if folder not in (None, -1):
            name = os.path.join(f"/proc/self/fd/{folder}", name)
        real = os.path.realpath(name)
        if not is_within(real, scratch) and real != os.path.realpath(os.devnull):
            raise PermissionError(errno.EACCES, "the probe keeps writes in its scratch folder", name)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & WRITE_FLAGS:
                check_write(args[0])
        elif event in _CHANGES:
            for path, folder in _CHANGES[event]:
                check_write(args[path], None if folder is None else args[folder])
        elif event == "sqlite3.connect":
            name = os.fsdecode(args[0])
            if name not in ("", ":memory:") and not name.startswith("file:"):
                check_write(name)
        elif event in _LOOKUPS or (event in _NETWORK and not _is_own_pair(event, args[0])):
            raise PermissionError(errno.EACCES, "the probe allows no network access")
        elif event in _PROCESSES or event in _MORE_PROCESSES:
            raise PermissionError(errno.EACCES, "the probe allows no other processes")
        elif event in ("os.kill", "os.killpg") and args[0] not in (0, os.getpid()):
            raise PermissionError(errno.EACCES, "the probe allows no signals to other processes")

    sys.addaudithook(audit)


def _is_own_pair(event: str, sender: socket.socket) -> bool:
    """Without a connect, which is refused, a local stream socket can only be half of a pair."""
    local = sender.family == getattr(socket, "AF_UNIX", None) and sender.type == socket.SOCK_STREAM
    return event == "socket.sendmsg" and local


def hide_accelerators() -> None:
    """The probe runs on the CPU or on CUDA. Unlike CUDA, these devices have no variable that hides them."""
    for name in ("torch.backends.mps", "torch.mps", "torch.xpu"):
        if module := sys.modules.get(name):
            _answer(module, is_available=False, is_built=False, device_count=0)
    current = getattr(torch._C, "_accelerator_getAccelerator", None)
    if current and getattr(current(), "type", None) in ("mps", "xpu"):
        _answer(torch._C, _accelerator_getAccelerator=None)


def _answer(module: Any, **answers: Any) -> None:
    for name, answer in answers.items():
        if hasattr(module, name):
            setattr(module, name, lambda answer=answer: answer)


def limit_memory(mebibytes: int, on_gpu: bool, exceeded: Callable[[], None]) -> None:
    """The limit counts from what torch has taken already."""
    if sys.platform == "win32":
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux" and not on_gpu:
        with open("/proc/self/statm") as status:
            limit = int(status.read().split()[5]) * resource.getpagesize() + (mebibytes << 20)
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if ceiling == resource.RLIM_INFINITY or limit < ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, ceiling))
        return

    # CUDA reserves far more than it uses, and macOS ignores the limit: watch the real use instead.
    def used() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)

    def monitor(limit: int) -> None:
        while used() < limit:
            time.sleep(0.1)
        exceeded()

    threading.Thread(target=monitor, args=(used() + mebibytes,), daemon=True).start()


def exempt_from_memory_limit(size: int) -> None:
    """For a private mapping of a file, which Linux counts in full though it takes no memory."""
    if sys.platform == "linux":
        limit, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if limit != resource.RLIM_INFINITY and (ceiling == resource.RLIM_INFINITY or limit + size < ceiling):
            resource.setrlimit(resource.RLIMIT_DATA, (limit + size, ceiling))
