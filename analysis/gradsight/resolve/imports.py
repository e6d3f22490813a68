"""Finds the workspace file that an import names, in the order that Python would."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable

from gradsight.resolve.modules import FoundModule, installed_module

# Modelled by gradsight, so never read as source, even where a checkout of them lies in the workspace.
_MODELLED = frozenset({"numpy", "torch"})
# Loaded before the script starts, so that not even a file beside the script shadows them.
_PRELOADED = frozenset({*sys.builtin_module_names, "__future__", "abc", "codecs", "io", "os", "site", "stat"})


class ImportResolver:
    """The imports of one entry file and of all that it loads. Paths are absolute.

    `is_installed` tells whether the environment has a top-level name. If so, it wins over a folder with
    no `__init__.py` and over a sibling inside a package.
    """

    def __init__(
        self,
        entry: str,
        source_roots: tuple[str, ...],
        exists: Callable[[str], bool],
        is_installed: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.looked_for: set[str] = set()  # files, and the folders tried as namespace packages
        self._exists = exists
        self._is_installed = is_installed
        self._files: dict[str, bool] = {}
        self._top_level: dict[str, FoundModule | None] = {}
        self._children: dict[tuple[FoundModule, str], FoundModule | None] = {}
        self._packages: dict[str, FoundModule] = {}  # by folder
        self._entry_folder = os.path.dirname(entry)
        top = self._outside_packages(self._entry_folder)
        roots = (top, *source_roots)
        self._search_path = list(dict.fromkeys([*roots, *(os.path.join(root, "src") for root in roots)]))

    def resolve(self, name: str, level: int, importer: str) -> FoundModule | None:
        """The module after `import` or `from`; `level` counts leading dots, and `name` may then be empty."""
        parts = name.split(".") if name else []
        if level:
            folder = os.path.dirname(importer)
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            module: FoundModule | None = self._package_at(folder)
        elif parts:
            module = self._find_top_level(parts.pop(0))
            if module and module.path == importer and not module.folder:
                return None  # `wandb.py` that says `import wandb` means the library
        else:
            return None
        for part in parts:
            module = module and self.submodule(module, part)
        return module

    def submodule(self, package: FoundModule, name: str) -> FoundModule | None:
        if package.folder is None:
            return None
        if package.is_installed:
            return installed_module(package.folder, f"{package.name}.{name}")
        if (package, name) not in self._children:
            folders = [package.folder]
            if package.path is None:  # a namespace package may have a portion under every root
                folders += [os.path.join(root, *package.name.split(".")) for root in self._search_path]
            dotted = f"{package.name}.{name}"
            self._children[package, name] = self._regular(folders, dotted) or self._namespace(folders, dotted)
        return self._children[package, name]

    def add_search_path(self, folder: str) -> None:
        """Follows `sys.path.append`. A relative folder is taken from the script's own."""
        folder = os.path.normpath(os.path.join(self._entry_folder, folder))
        if folder not in self._search_path:
            self._search_path.append(folder)
            self._top_level = {name: found for name, found in self._top_level.items() if found and found.path}
            self._children = {key: found for key, found in self._children.items() if found}

    def _find_top_level(self, name: str) -> FoundModule | None:
        if name not in self._top_level:
            self._top_level[name] = self._search(name)
        return self._top_level[name]

    def _search(self, name: str) -> FoundModule | None:
        if name in _MODELLED or name in _PRELOADED:
            return None
        is_script = self._search_path[0] == self._entry_folder
        if name in sys.stdlib_module_names:
            return self._regular([self._entry_folder], name) if is_script else None
        if found := self._regular(self._search_path, name):
            return found
        # A file inside a package sees its siblings only if it is run as a script.
        siblings = [] if is_script else [self._entry_folder]
        found = self._regular(siblings, name) or self._namespace([*self._search_path, *siblings], name)
        return None if found is None or self._is_installed(name) else found

    def _regular(self, folders: Iterable[str], dotted: str) -> FoundModule | None:
        for folder in folders:
            stem = os.path.join(folder, dotted.rpartition(".")[2])
            if self._is_file(init := os.path.join(stem, "__init__.py")):
                return FoundModule(dotted, init, stem)
            if self._is_file(f"{stem}.py"):
                return FoundModule(dotted, f"{stem}.py")
        return None

    def _namespace(self, folders: Iterable[str], dotted: str) -> FoundModule | None:
        for folder in folders:
            stem = os.path.join(folder, dotted.rpartition(".")[2])
            self.looked_for.add(stem)
            if os.path.isdir(stem):
                return FoundModule(dotted, None, stem)
        return None

    def _package_at(self, folder: str) -> FoundModule:
        if folder not in self._packages:
            top = self._outside_packages(os.path.dirname(folder))
            name = os.path.relpath(folder, top).replace(os.sep, ".")
            init = os.path.join(folder, "__init__.py")
            self._packages[folder] = FoundModule(name, init if self._is_file(init) else None, folder)
        return self._packages[folder]

    def _outside_packages(self, folder: str) -> str:
        """The nearest folder, from this one upwards, that is not itself a package."""
        while self._is_file(os.path.join(folder, "__init__.py")) and os.path.dirname(folder) != folder:
            folder = os.path.dirname(folder)
        return folder

    def _is_file(self, path: str) -> bool:
        if path not in self._files:
            self.looked_for.add(path)
            self._files[path] = self._exists(path)
        return self._files[path]
