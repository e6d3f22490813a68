"""Which slow libraries a program imports, so that the parent of its runs can import them once."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore

Import = tuple[str, str]  # a module, and a name that is imported from it or ""

_SLOW: Final = frozenset(
    "accelerate lightning peft pytorch_lightning scipy sklearn timm torchmetrics torchvision "
    "transformers".split()
)
_SET_UP: Final = frozenset({"environ", "putenv", "load_dotenv", "addsitedir"})
_MOST_FILES: Final = 200


def _at_import(node: ast.AST) -> Iterator[ast.AST]:
    """All that is not inside a function."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield child
            yield from _at_import(child)


def _may_change_imports(node: ast.AST) -> bool:
    """As `os.environ["HF_HOME"] = ...` does for a library that is imported after it."""
    match node:
        case ast.Attribute(value=ast.Name(id="sys"), attr="path" | "modules"):
            return True
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name in _SET_UP
    return False


def _own_files(module: str, folders: Iterable[str], sources: SourceStore) -> Iterator[str]:
    """Those that importing the module runs."""
    for folder in folders:
        for part in module.split("."):
            folder = os.path.join(folder, part)
            yield from filter(sources.exists, (f"{folder}.py", os.path.join(folder, "__init__.py")))


def slow_imports(starts: Iterable[str], folders: Sequence[str], sources: SourceStore) -> list[Import]:
    """Of these files, and of those that they import from `folders`. Empty where the order may matter."""
    files, found = list(dict.fromkeys(starts)), []
    for path in files:
        try:
            nodes = list(_at_import(sources.read(path).tree))
        except (UnreadableSource, RecursionError):
            return []
        if len(files) > _MOST_FILES or any(map(_may_change_imports, nodes)):
            return []
        for node in nodes:
            imports, places = [], folders
            if isinstance(node, ast.Import):
                imports = [(alias.name, "") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                imports = [(node.module or "", alias.name) for alias in node.names]
                places = (
                    [os.path.normpath(os.path.join(path, *[os.pardir] * node.level))]
                    if node.level
                    else folders
                )
            for module, name in imports:
                own = list(_own_files(f"{module}.{name}".strip("."), places, sources))
                files += [file for file in own if file not in files]
                if not own and places is folders and module.partition(".")[0] in _SLOW:
                    found.append((module, "" if name == "*" else name))
    return list(dict.fromkeys(found))


def is_shadowed(packages: Iterable[str], folders: Iterable[str], sources: SourceStore) -> bool:
    """Whether the program has a module of its own under one of these names, such as `datasets`."""
    own = {name.removesuffix(".py") for folder in folders for name in sources.listing(folder)}
    candidates = own.intersection(packages)
    return any(any(_own_files(name, folders, sources)) for name in candidates)
