"""Finds the files that may import a given one, without parsing them. A false match costs only time."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from gradsight.resolve.stamps import stamp_of
from gradsight.source.content import Content, decode_content, read_bytes
from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore

_IMPORT = re.compile(r"import\b[ \t]*(?:\(([^)]*)\)|((?:\\\n|[^\n#;])*))")
_BEFORE_IMPORT = re.compile(r"(?:^|[;:])\s*(?:from\s*(\.*)\s*([\w.]*)\s*)?$")
_IMPORTED_NAME = re.compile(r"(?:^|,)[\s\\]*([\w.]+)")
_HYDRA = re.compile(r"hydra\.main\b|@main\(|\bcompose\(")
_MOST_HYDRA_PROGRAMS = 4  # with more, running them all for one file would take too long


class _Imports(NamedTuple):
    # Paths without a suffix: whole for a relative import, else the tail that the import names.
    modules: frozenset[str] = frozenset()
    alters_path: bool = False
    starts_hydra: bool = False  # its config may name any module of the project


class ImportIndex:
    """Reads a file again only when it has changed, so it may outlive a snapshot."""

    def __init__(self) -> None:
        self._scanned: dict[str, tuple[str, _Imports]] = {}

    def importers(
        self,
        targets: Collection[str],
        candidates: Iterable[str],
        roots: Collection[str],
        sources: SourceStore,
    ) -> set[str]:
        """The candidates that import a target, directly, through other candidates or by a Hydra config."""
        by_name: defaultdict[str, list[tuple[str, str, bool]]] = defaultdict(list)
        found: set[str] = set()
        hydra_programs = set()
        for path in candidates:
            imports = self._imports(path, sources)
            if imports.starts_hydra:
                hydra_programs.add(path)
            for module in imports.modules:
                by_name[os.path.basename(module)].append((path, module, imports.alters_path))
        pending = [path for path in targets if path.endswith(".py")]
        while pending:
            target = pending.pop().removesuffix(".py").removesuffix(os.sep + "__init__")
            for path, module, alters_path in by_name.get(os.path.basename(target), ()):
                if path not in found and _may_mean(module, target, path, roots, alters_path):
                    found.add(path)
                    pending.append(path)
        return found | hydra_programs if len(hydra_programs) <= _MOST_HYDRA_PROGRAMS else found

    def _imports(self, path: str, sources: SourceStore) -> _Imports:
        if path in sources.unsaved:
            return _scan(path, sources.unsaved[path])
        try:
            stamp = stamp_of(path)
            if path not in self._scanned or self._scanned[path][0] != stamp:
                self._scanned[path] = stamp, _scan(path, decode_content(path, read_bytes(path)))
        except UnreadableSource:
            return _Imports()
        return self._scanned[path][1]


def _may_mean(module: str, target: str, importer: str, roots: Collection[str], alters_path: bool) -> bool:
    if not target.endswith(os.sep + module):
        return module == target
    base = target[: -len(module)]
    # Any folder above the importer may be that of the script which runs it.
    return alters_path or importer.startswith(base) or os.path.dirname(base) in roots


def _scan(path: str, content: Content) -> _Imports:
    text = content if isinstance(content, str) else "\n".join(filter(None, content))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    modules: set[str] = set()
    for match in _IMPORT.finditer(text):
        lead = text[max(0, match.start() - 300) : match.start()].replace("\\\n", " ").rpartition("\n")[2]
        if before := _BEFORE_IMPORT.search(lead):
            names = _IMPORTED_NAME.findall(re.sub(r"#.*", "", match[1] or match[2] or ""))
            modules.update(_modules(path, len(before[1] or ""), before[2] or "", names))
    return _Imports(frozenset(modules), "sys.path" in text, "hydra" in modules and bool(_HYDRA.search(text)))


def _modules(path: str, level: int, package: str, names: list[str]) -> Iterator[str]:
    """Each package on the way counts, since importing runs it."""
    base = ""
    if level:
        yield (base := os.path.normpath(os.path.join(path, *[os.pardir] * level)))
    for dotted in (package, *(f"{package}.{name}" for name in names)):
        module = base
        for part in filter(None, dotted.split(".")):
            yield (module := f"{module}{os.sep}{part}" if module else part)
