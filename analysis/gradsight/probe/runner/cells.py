"""Runs a notebook's joined cells, which may do what a script's top level may not."""

from __future__ import annotations
import __future__

import ast
import contextlib
import importlib
import inspect
import types
from typing import Any, Callable


class _Futures(ast.NodeTransformer):
    """Any cell may import from `__future__`, so such imports become compiler flags."""

    def __init__(self) -> None:
        self.flags = 0

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if node.module != "__future__" or any(a.name not in __future__.all_feature_names for a in node.names):
            return node
        if any(alias.name == "annotations" for alias in node.names):  # the others are always on
            self.flags = __future__.annotations.compiler_flag
        return ast.copy_location(ast.Pass(), node)


def press_buttons(text: str, note: Callable[[str], None]) -> None:
    """marimo notebooks keep their training behind `mo.stop(not button.value)`, and a run has no user."""
    if "run_button" not in text:
        return

    def pressed(button: Any) -> bool:
        note("marimo's run buttons count as pressed")
        return True

    with contextlib.suppress(ImportError):
        importlib.import_module("marimo").ui.run_button.value = property(pressed)


def compile_cells(tree: ast.Module, path: str) -> types.CodeType:
    futures = _Futures()
    futures.visit(tree)
    flags = futures.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: types.CodeType = compile(tree, path, "exec", flags, dont_inherit=True)
    return code


def run_code(code: types.CodeType, namespace: dict[str, Any]) -> None:
    result = eval(code, namespace)
    if code.co_flags & inspect.CO_COROUTINE:  # a cell has a top-level `await`
        import asyncio  # slow to import, and seldom needed

        asyncio.run(result)
