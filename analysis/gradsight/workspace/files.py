"""The text of scripts and notebooks, as front ends supply, quote and save it."""

from __future__ import annotations

from gradsight.project.destinations import is_diverted, refuse_diverted
from gradsight.project.discovery import SUFFIXES
from gradsight.source.content import CONFIG_SUFFIXES, Content, is_notebook, list_folder, read_bytes
from gradsight.source.decoding import decode, split_lines
from gradsight.source.editing import edited_files, old_and_new_bytes, save_files
from gradsight.source.errors import UnreadableSource
from gradsight.source.excerpts import Excerpts
from gradsight.source.notebook import cell_code, lines_in_file, read_cells
from gradsight.source.relocation import relocation
from gradsight.source.store import SourceStore, Unsaved

__all__ = [
    "CONFIG_SUFFIXES",
    "SUFFIXES",
    "Excerpts",
    "SourceStore",
    "Unsaved",
    "cell_code",
    "changed_files",
    "edited_files",
    "is_diverted",
    "is_notebook",
    "list_folder",
    "notebook_lines",
    "old_and_new_bytes",
    "refuse_diverted",
    "relocation",
    "save_changes",
    "split_lines",
]


def changed_files(before: SourceStore, after: SourceStore) -> dict[str, Content]:
    return {path: content for path, content in after.unsaved.items() if content != before.content(path)}


def save_changes(before: SourceStore, after: SourceStore) -> None:
    """Writes all the changed files, or none and raises `EditRefused`."""
    save_files(before, changed_files(before, after))


def notebook_lines(path: str) -> list[list[int]]:
    """For each cell, the lines of the JSON file that hold its lines. Empty if there is no such file."""
    try:
        text = decode(read_bytes(path), coding_line=False)[0]
        return lines_in_file(text) if read_cells(text) else []
    except UnreadableSource:
        return []
