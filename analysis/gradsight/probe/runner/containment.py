"""Keeps a run from writing outside its scratch folder, using the network or starting processes.

It guards against accidents, not against hostile code. An audit hook stops what Python does; on Linux,
Landlock also stops what compiled code does.
"""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct
import sys
import threading
import time
from typing import Any, Callable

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
    "sqlite3.connect": ((0, None),),
}


def refuse_accidents(scratch: str) -> None:
    def check_write(path: Any, folder: Any = None) -> None:
        if isinstance(path, int) or path == ":memory:":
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
        elif event in _LOOKUPS or (event in _NETWORK and not _is_own_pair(event, args[0])):
            raise PermissionError(errno.EACCES, "the probe allows no network access")
        elif event in _PROCESSES or event in _MORE_PROCESSES:
            raise PermissionError(errno.EACCES, "the probe allows no other processes")
        elif event in ("os.kill", "os.killpg") and args[0] not in (0, os.getpid()):
            raise PermissionError(errno.EACCES, "the probe allows no signals to other processes")

    sys.addaudithook(audit)
    if sys.platform == "linux":
        _landlock(scratch)


def _is_own_pair(event: str, sender: socket.socket) -> bool:
    """Without a connect, which is refused, a local stream socket can only be half of a pair."""
    local = sender.family == getattr(socket, "AF_UNIX", None) and sender.type == socket.SOCK_STREAM
    return event == "socket.sendmsg" and local


_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVILEGES = 38
_EXECUTE, _WRITE_FILE, _MAKE_AND_REMOVE, _REFER, _TRUNCATE = 1, 2, 0x1FF0, 1 << 13, 1 << 14
_BIND_AND_CONNECT = 3


def _landlock(scratch: str) -> None:
    """Does nothing on a kernel without it."""
    libc = ctypes.CDLL(None, use_errno=True)
    version = libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    if version < 1:
        return
    to_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    writes = to_files | _MAKE_AND_REMOVE | (_REFER if version >= 2 else 0)
    handled = struct.pack("QQ", writes | _EXECUTE, _BIND_AND_CONNECT if version >= 4 else 0)
    ruleset = libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    if ruleset < 0:
        return
    # The CUDA driver opens its devices and names its threads; locks live in shared memory.
    allowed = {scratch: writes, "/dev": to_files, "/proc": to_files, "/dev/shm": writes}
    for folder, access in allowed.items():
        if os.path.isdir(folder):
            descriptor = os.open(folder, os.O_RDONLY)
            libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
            os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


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
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        return

    # CUDA reserves far more than it uses, and macOS ignores the limit: watch the real use instead.
    def used() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)

    def watch(limit: int) -> None:
        while used() < limit:
            time.sleep(0.1)
        exceeded()

    threading.Thread(target=watch, args=(used() + mebibytes,), daemon=True).start()
