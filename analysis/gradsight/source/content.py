"""A file's code before it is parsed."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from gradsight.source.decoding import decode
from gradsight.source.errors import UnreadableSource
from gradsight.source.limits import MAX_CODE_MB, MAX_NOTEBOOK_MB, check_size
from gradsight.source.listing import FolderReader
from gradsight.source.notebook import Cells, read_cells

Content = str | Cells  # a script's text with its own line ends, or a notebook's cells

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_MOST_LISTED = 1000


class Loaded(NamedTuple):
    content: Content
    digest: str  # of the code alone, so running a notebook does not change it

    @classmethod
    def of(cls, content: Content) -> Loaded:
        if isinstance(content, str):
            check_size(len(content), MAX_CODE_MB)
            data = b"script" + content.encode("utf-8", "surrogatepass")
        else:
            check_size(sum(len(cell or "") for cell in content), MAX_CODE_MB)
            data = ascii(content).encode()
        return cls(content, hashlib.sha256(data).hexdigest()[:32])


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def size_limit_mb(path: str) -> int:
    return MAX_NOTEBOOK_MB if is_notebook(path) else MAX_CODE_MB


def read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            os.listdir(path)  # discovery hands on a folder that it cannot list, and this says why
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise UnreadableSource("it is not a regular file")
        check_size(status.st_size, size_limit_mb(path))
        with open(path, "rb") as stream:
            return stream.read()
    except OSError as error:
        raise UnreadableSource((error.strerror or str(error)).lower()) from error
    except ValueError as error:
        raise UnreadableSource("its path is not valid") from error


@FolderReader
def _names_in(entries: Sequence[os.DirEntry[str]]) -> tuple[str, ...]:
    suffixes = (".py", *CONFIG_SUFFIXES)
    names = [entry.name for entry in entries if entry.name.endswith(suffixes) or entry.is_dir()]
    names = [name for name in names if not name.startswith((".", "__pycache__"))]
    return tuple(sorted(names)) if len(names) <= _MOST_LISTED else ()


def list_folder(folder: str) -> tuple[str, ...]:
    """Its subfolders, Python files and config files. A folder that cannot be listed, or is huge, has none."""
    try:
        return _names_in(folder)
    except (OSError, ValueError):
        return ()


def decode_content(path: str, data: bytes) -> Content:
    check_size(len(data), size_limit_mb(path))
    if is_notebook(path):
        return read_cells(decode(data, coding_line=False)[0])
    return decode(data, coding_line=not path.lower().endswith(CONFIG_SUFFIXES))[0]
