"""Shows what fixes change: as a patch for `git apply` and `patch`, and as lines for people."""

from __future__ import annotations

import difflib
import io
import os
import re
import sys
from collections.abc import Iterator

from gradsight.workspace.errors import EditRefused, UsageError
from gradsight.workspace.files import SourceStore, changed_files, old_and_new_bytes, split_lines
from gradsight_server.cli.places import shown_path
from gradsight_server.cli.terminal import Style, emit, printable


def emit_patch(before: SourceStore, after: SourceStore) -> None:
    """A pipe or a file gets the files' own bytes. A terminal gets lines that it can show."""
    if sys.stdout.isatty():
        emit("".join(f"{line}\n" for line in change_lines(before, after, Style.of(sys.stdout), context=3)))
        return
    try:
        emit(b"".join(_patch(before, after)))
    except EditRefused as error:
        raise UsageError(f"there is no patch: {error}") from error


def _patch(before: SourceStore, after: SourceStore) -> Iterator[bytes]:
    for path, content in sorted(changed_files(before, after).items()):
        old, new = (io.BytesIO(data).readlines() for data in old_and_new_bytes(path, before, content))
        name = _header_name(path)
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, name, name):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _header_name(path: str) -> bytes:
    """Neither tool writes through a link. With `./`, the name suits both `-p0` and git's default, `-p1`."""
    shown = shown_path(os.path.realpath(path), os.path.realpath(os.getcwd()))
    name = os.fsencode(os.path.join(os.curdir, shown).replace(os.sep, "/"))
    escaped = re.sub(rb'[\0-\x1f"\\\x7f]', lambda match: b"\\%03o" % match[0][0], name)
    if escaped != name:
        return b'"%s"' % escaped
    return name + b"\t" if b" " in name else name


def change_lines(before: SourceStore, after: SourceStore, style: Style, context: int = 0) -> Iterator[str]:
    """A notebook's changes are shown cell by cell."""
    for path, new in sorted(changed_files(before, after).items()):
        old, name = before.content(path), shown_path(path)
        if isinstance(old, str) and isinstance(new, str):
            parts = [(name, old, new)]
        else:
            cells = enumerate(zip(old, new, strict=True), 1)
            parts = [(f"{name}:cell {number}", was or "", now or "") for number, (was, now) in cells]
        for title, was, now in parts:
            lines = list(difflib.unified_diff(split_lines(was), split_lines(now), n=context, lineterm=""))[2:]
            if lines:
                yield style(printable(title), "dim")
            for line in lines:
                shown = printable(line.expandtabs(4))
                role = {"@": "dim", "+": "good", "-": "error"}.get(line[0])
                yield style(shown, role) if role else shown
