"""Finds the files that may import a given one, from their text. A false match costs only time."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from gradsight.resolve.folders import folders_upward
from gradsight.resolve.stamps import stamp_of
from gradsight.source.content import Content, decode_content, read_bytes
from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore
from gradsight.workspace.users import WHOLE, Users, stem_of

_IMPORT = re.compile(r"import\b[ \t]*(?:\(([^)]*)\)|((?:\\\n|[^\n#;])*))")
_BEFORE_IMPORT = re.compile(r"(?:^|[;:])\s*(?:from\s*(\.*)\s*([\w.]*)\s*)?$")
_IMPORTED_NAME = re.compile(r"(?:^|,)[\s\\]*([\w.]+|\*)")
_HYDRA = re.compile(r"hydra\.main\b|@main\(|\bcompose\(")
# All that `InliningPolicy.begin` takes for a program. Each starts with plain text, which is quick to find.
_SIGNS_OF_A_PROGRAM = (
    *map(re.compile, ("__main__", "training_step", "compute_loss", "zero_grad", "manual_backward")),
    *(re.compile(rf"{name}(?<!\w{name})[\s\\]*\(") for name in ("backward", "grad", "fit")),
    re.compile(r"step(?<!\wstep)[\s\\]*\(\s*[)#]"),
)
_FEW_IMPORTERS = 32  # they take less to analyse than to tell apart
_MOST_HYDRA_PROGRAMS = 4  # with more, running them all for one file would take too long


class _Imports(NamedTuple):
    # Paths without a suffix: whole for a relative import, else the tail that the import names.
    # Each has the names that are taken from it, and none if it is only on the way to another.
    modules: Mapping[str, frozenset[str]] = {}
    alters_path: bool = False
    starts_hydra: bool = False  # its config may name any module of the project
    may_be_program: bool = False


class _Graph:
    def __init__(self, imports: Mapping[str, _Imports], roots: Collection[str], sources: SourceStore) -> None:
        self._imports, self._roots = imports, roots
        self._is_package = cache(lambda folder: sources.exists(os.path.join(folder, "__init__.py")))
        self._by_name: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for path, found in imports.items():
            for module in found.modules:
                self._by_name[os.path.basename(module)].append((path, module))

    def _top_package(self, path: str) -> str | None:
        packages = list(takewhile(self._is_package, folders_upward(os.path.dirname(path))))
        return packages[-1] if packages else None

    def _is_namesake(self, module: str, stem: str, importer: str) -> bool:
        """Inside a package, its name means that package, and not one of its modules that has the name too."""
        top = self._top_package(importer) if os.sep not in module else None
        return top is not None and os.path.basename(top) == module and stem.startswith(top + os.sep)

    def direct_importers(self, target: str) -> Iterator[tuple[str, frozenset[str]]]:
        stem = stem_of(target)
        for path, module in self._by_name.get(os.path.basename(stem), ()):
            imports = self._imports[path]
            if _may_mean(module, stem, path, self._roots, imports.alters_path):
                is_meant = not (imports.modules[module] and self._is_namesake(module, stem, path))
                yield path, imports.modules[module] if is_meant else frozenset()

    def importers(self, targets: list[str]) -> set[str]:
        found, pending = set(), list(targets)
        for target in pending:
            for path, _ in self.direct_importers(target):
                if path not in found:
                    found.add(path)
                    pending.append(path)
        return found

    def may_be_program(self, path: str) -> bool:
        return self._imports[path].may_be_program or not self._is_package(os.path.dirname(path))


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
        cache_folder: str | None = None,
    ) -> set[str]:
        """The candidates that import a target, directly, through other candidates or by a Hydra config.

        If they are many, those that cannot run its code are left out.
        """
        imports = {path: self._imports(path, sources) for path in candidates}
        graph, scripts = _Graph(imports, roots, sources), [path for path in targets if path.endswith(".py")]
        found = graph.importers(scripts)
        if len(found) > max(_FEW_IMPORTERS, 2 * len(scripts)):
            with suppress(UnreadableSource):
                if (users := Users(sources, cache_folder).of(scripts, graph.direct_importers)) is not None:
                    found = {path for path in found if path in users or graph.may_be_program(path)}
        hydra_programs = {path for path in imports if imports[path].starts_hydra}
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
    modules: dict[str, frozenset[str]] = {}
    for match in _IMPORT.finditer(text):
        lead = text[max(0, match.start() - 300) : match.start()].replace("\\\n", " ").rpartition("\n")[2]
        if before := _BEFORE_IMPORT.search(lead):
            names = _IMPORTED_NAME.findall(re.sub(r"#.*", "", match[1] or match[2] or ""))
            for module, taken in _modules(path, len(before[1] or ""), before[2] or "", names):
                modules[module] = modules.get(module, frozenset()).union(taken)
    modules.pop("", None)
    starts_hydra = "hydra" in modules and bool(_HYDRA.search(text))
    may_be_program = any(sign.search(text) for sign in _SIGNS_OF_A_PROGRAM)
    return _Imports(modules, "sys.path" in text, starts_hydra, may_be_program)


def _modules(path: str, level: int, package: str, names: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each package on the way counts, since importing runs it."""
    module = os.path.normpath(os.path.join(path, *[os.pardir] * level)) if level else ""
    for part in filter(None, package.split(".")):
        yield module, []
        module = os.path.join(module, part)
    yield module, names
    for name in names:
        whole = module
        for part in name.split(".") if name != "*" else ():
            yield (whole := os.path.join(whole, part)), [WHOLE]
