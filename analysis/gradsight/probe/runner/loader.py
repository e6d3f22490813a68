"""Imports the user's own files instrumented, from unsaved text where there is some."""

from __future__ import annotations

import ast
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from typing import Any

from .cells import compile_cells, run_code
from .instrumentation import instrument
from .paths import is_installed
from .protocol import FACTS, Request
from .reads import ReadLog
from .substitutes import prepare_for


class Loader:
    def __init__(self, request: Request, reads: ReadLog) -> None:
        self._request, self._reads = request, reads
        named = [
            *request["texts"],
            *(watchpoint["path"] for watchpoint in request["watchpoints"] + request["companions"]),
            request["script"],
        ]
        self._known = {os.path.realpath(path): path for path in named}
        self.files: set[str] = set()  # as gradsight names them
        self.modules: set[str] = set()

    def install(self) -> None:
        loader: Any = importlib.machinery.SourceFileLoader
        get_code = loader.get_code

        def get_instrumented(source: Any, name: str) -> Any:
            real = os.path.realpath(source.path)
            if is_installed(real) and real not in self._known:
                return get_code(source, name)
            self.modules.add(name)
            return self._compile(self._known.get(real, source.path))

        loader.get_code = get_instrumented

    def lines_that_matter(self, path: str) -> set[int]:
        own = [
            watchpoint
            for watchpoint in self._request["watchpoints"]
            if watchpoint["path"] == path and watchpoint["kind"] != FACTS
        ]
        return {*self._request["edited"].get(path, ()), *(watchpoint["position"][0] for watchpoint in own)}

    def _compile(self, path: str) -> types.CodeType:
        text = self._request["texts"].get(path)
        if text is None:
            with open(path, "rb") as stream:
                text = importlib.util.decode_source(stream.read())
        else:
            self._reads.add_supplied(path)
        self.files.add(path)
        linecache.cache[path] = (len(text), None, text.splitlines(True), path)
        prepare_for(text)
        watchpoints = [
            (index, watchpoint)
            for index, watchpoint in enumerate(self._request["watchpoints"] + self._request["companions"])
            if watchpoint["path"] == path
        ]
        lines = None if self._request["guess"] is None else self.lines_that_matter(path)
        tree = instrument(ast.parse(text, path), watchpoints, lines, not self._request["is_compared"])
        if path in self._request["notebooks"]:
            return compile_cells(tree, path)
        return compile(tree, path, "exec", dont_inherit=True)

    def run(self, module: types.ModuleType) -> None:
        """Runs the entry script in the module, with the import path that Python would give it."""
        script = self._request["script"]
        folder = os.path.dirname(script)
        package: list[str] = []
        while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
            folder, name = os.path.split(folder)
            package.insert(0, name)
        as_script = module.__name__ == "__main__" or not package
        first = [os.path.dirname(script)] if as_script else []
        sys.path[:0] = [*first, folder, *self._request["import_paths"]]
        sys.argv = [script, *self._request["args"]]
        vars(module).update(__file__=script, __package__=".".join(package) or None)
        sys.modules[module.__name__] = module
        self.modules.add(module.__name__)
        run_code(self._compile(script), vars(module))
