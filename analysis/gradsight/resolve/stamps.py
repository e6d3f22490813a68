"""Notes what each path was like when an answer was worked out, to tell later whether it still holds."""

from __future__ import annotations

import os
import stat

_FOLDER = "folder"


def stamp_of(path: str) -> str:
    """Empty if nothing is there. `ctime` shows an edit that keeps the file's date, as `cp -p` does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    if stat.S_ISDIR(status.st_mode):
        return f"{_FOLDER} {status.st_mtime_ns}" if path.endswith(os.sep) else _FOLDER
    if stat.S_ISREG(status.st_mode):
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return ""


class Stamps(dict[str, str]):
    """By path. Each is taken before the file is read, so an edit in between is noticed."""

    def is_file(self, path: str) -> bool:
        return self.setdefault(path, stamp_of(path)) not in ("", _FOLDER)

    def is_folder(self, path: str) -> bool:
        return self.setdefault(path, stamp_of(path)) == _FOLDER

    def note_listing(self, folder: str) -> None:
        """A final separator makes the stamp change when the folder gains or loses an entry."""
        path = os.path.join(folder, "")
        self.setdefault(path, stamp_of(path))

    def hold(self) -> bool:
        return all(stamp_of(path) == stamp for path, stamp in self.items())
