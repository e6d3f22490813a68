"""Stand-ins for what lives in /dev/shm, which the guard closes. A run has no process to share with."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import multiprocessing.resource_tracker
import os
import sys
import threading
from typing import Any

import torch

_RECURSIVE_MUTEX = 0


class _Semaphore:
    """`_multiprocessing.SemLock`, on which all of multiprocessing's locks and queues are built."""

    SEM_VALUE_MAX = 2**31 - 1
    name = handle = None

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        self.kind, self.maxvalue = kind, maxvalue
        self._value, self._held, self._owner = value, 0, 0
        self._changed = threading.Condition()

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        with self._changed:
            if not (self.kind == _RECURSIVE_MUTEX and self._is_mine()):
                if not self._changed.wait_for(lambda: self._value > 0, timeout if block else 0):
                    return False
                self._value -= 1
            self._held += 1
            self._owner = threading.get_ident()
            return True

    def release(self) -> None:
        with self._changed:
            if self._value >= self.maxvalue:
                raise ValueError("semaphore or lock released too many times")
            self._held -= 1
            if self.kind != _RECURSIVE_MUTEX or not self._held:
                self._value += 1
                self._changed.notify()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _is_mine(self) -> bool:
        return self._held > 0 and self._owner == threading.get_ident()

    def _count(self) -> int:
        return self._held

    def _get_value(self) -> int:
        return self._value

    def _is_zero(self) -> bool:
        return not self._value


def start_openmp() -> None:
    """Must come before the guard: many versions of Intel's and LLVM's OpenMP abort if /dev/shm is closed.

    One may be torch's, and one the environment's, which conda's numpy starts at its first product.
    """
    if sys.platform != "linux":
        return
    torch.get_num_threads()
    for name in ("libiomp5.so", "libomp.so"):
        _unregister_openmp()
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(os.path.join(sys.prefix, "lib", name)).omp_get_max_threads()
    _unregister_openmp()


def _unregister_openmp() -> None:
    """Removes this process's entry, which would outlive the run and make a second runtime abort."""
    for suffix in ("", f"_{os.getuid()}"):
        with contextlib.suppress(OSError):
            os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}{suffix}")


def keep_memory_private() -> None:
    if sys.platform != "linux":
        return

    def open_segment(name: str, flags: int, mode: int = 0o600) -> int:
        return os.open("/dev/shm" + name, flags, mode)  # redirected like any other file

    def nothing(*_: Any) -> None:
        return None

    vars(importlib.import_module("_multiprocessing"))["SemLock"] = _Semaphore
    vars(importlib.import_module("_posixshmem")).update(
        shm_open=open_segment, shm_unlink=lambda name: os.unlink("/dev/shm" + name)
    )
    vars(multiprocessing.resource_tracker).update(register=nothing, unregister=nothing)
    torch.UntypedStorage.share_memory_ = lambda self, *_, **__: self
