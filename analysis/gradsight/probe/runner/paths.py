"""Where a path lies."""

from __future__ import annotations

import os
import sysconfig

_STANDARD_LIBRARY = {sysconfig.get_path("stdlib"), os.path.realpath(sysconfig.get_path("stdlib"))}


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_installed(path: str) -> bool:
    """Whether it belongs to Python or to an installed package, rather than to the user."""
    return "-packages" + os.sep in path or any(is_within(path, folder) for folder in _STANDARD_LIBRARY)


def is_kernel_file(path: str) -> bool:
    """Whether it is a device or a view of the kernel's state, rather than stored data."""
    return path.startswith(("/proc/", "/sys/", "/dev/")) and not is_within(path, "/dev/shm")
