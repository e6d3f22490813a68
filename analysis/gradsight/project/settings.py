"""What the user chose: for one run (`Options`), and as it applies to one file (`Settings`)."""

from __future__ import annotations

from typing import NamedTuple

from gradsight.probe.options import ProbeOptions
from gradsight.project.file_rules import ALWAYS_SELECTED
from gradsight.project.patterns import Patterns
from gradsight.results.findings import Severity


class Options(NamedTuple):
    """From the command line or the editor; they override the configuration. Paths are absolute."""

    named: tuple[str, ...] = ()  # the files and folders on the command line
    open_documents: tuple[str, ...] = ()  # in the editor
    config: str | None = None
    select: tuple[str, ...] | None = None  # replaces the configuration's `select` and `ignore`
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()  # relative to the working directory
    force_exclude: bool = False
    python: str | None = None
    fallback_python: str | None = None  # used only where the configuration names none
    baseline: str | None = None
    apply_baseline: bool = True
    cache: bool = False  # on disk
    cache_folder: str | None = None  # by default in the user's cache folder
    jobs: int | None = 1  # None: as many as pay off
    raise_crashes: bool = False


class Settings(NamedTuple):
    root: str = ""
    marked_root: bool = False  # by a configuration or `.git`, rather than guessed from the script's place
    config: str | None = None
    select: frozenset[str] | None = None  # None: every rule
    ignore: frozenset[str] = frozenset()
    severity: tuple[tuple[str, Severity], ...] = ()
    per_file_ignores: tuple[tuple[Patterns, frozenset[str]], ...] = ()
    exclude: tuple[Patterns, ...] = ()
    force_exclude: bool = False
    source_roots: tuple[str, ...] = ()
    python: str | None = None
    devices: tuple[str, ...] = ("cpu", "cuda")
    baseline: str | None = None
    probe: ProbeOptions = ProbeOptions()

    def reports(self, rule: str, path: str) -> bool:
        if rule in self.ignore or not (self.select is None or rule in self.select or rule in ALWAYS_SELECTED):
            return False
        return not any(rule in rules and patterns.covers(path) for patterns, rules in self.per_file_ignores)
