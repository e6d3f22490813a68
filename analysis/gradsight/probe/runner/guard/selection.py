"""Puts up the best guard that this system has, and tests it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Callable

from . import landlock, namespaces, seatbelt, seccomp
from .canary import Canary
from .libc import GuardUnavailable


def prepare_worker() -> None:
    """Must come before torch is imported, which starts threads."""
    if sys.platform == "linux" and not _landlock_suffices():
        with contextlib.suppress(OSError):  # a run tries again, and says what fails
            namespaces.enter_user_namespace()


def put_up_guard(scratch: str, canary_folder: str) -> str:
    """Why no guard has proved itself; empty if one has."""
    mechanisms = _mechanisms()
    if not mechanisms:
        return f"it knows of none for {'Windows' if sys.platform == 'win32' else sys.platform}"
    try:
        canary = Canary(canary_folder)
    except (OSError, GuardUnavailable) as error:
        return _reason(error)
    problems = []
    for name, confine in mechanisms:
        try:
            confine(scratch)
        except (OSError, GuardUnavailable) as error:
            problems.append(f"{name}: {_reason(error)}")
        else:
            breach = canary.breach()
            return breach and "; ".join([*problems, f"{name}: {breach} got through"])
    return "; ".join(problems)


def _landlock_suffices() -> bool:
    return landlock.abi() >= landlock.SUFFICIENT_ABI and seccomp.is_supported()


def _mechanisms() -> Sequence[tuple[str, Callable[[str], None]]]:
    """An early Landlock comes last. It fails the canary, but still helps a run that the user allows."""
    if sys.platform == "darwin":
        return [("the macOS sandbox", seatbelt.confine)]
    if sys.platform != "linux":
        return []
    both = [("Landlock", _confine_by_landlock), ("user namespaces", namespaces.confine)]
    return both if _landlock_suffices() else both[::-1]


def _confine_by_landlock(scratch: str) -> None:
    version = landlock.abi()
    if not version:
        raise GuardUnavailable("the kernel does not offer it")
    landlock.confine(scratch, version)


def _reason(error: Exception) -> str:
    return error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)
