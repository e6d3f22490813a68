"""The user's Python environment, read from its folders. Nothing in it is started."""

from __future__ import annotations

import glob
import os

from gradsight.resolve.environment import find_command, find_environment, package_folders

__all__ = ["find_command", "find_environment", "torch_version"]


def torch_version(environment: str) -> str | None:
    for folder in package_folders(environment):
        for record in glob.glob(os.path.join(glob.escape(folder), "torch-[0-9]*-info")):
            return os.path.splitext(os.path.basename(record))[0].split("-")[1]
    return None
