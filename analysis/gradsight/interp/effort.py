"""Decides which calls are worth following.

A program, and any code that trains, is followed as far as its budget goes. A package's other code is only
built and run forward, and each of its definitions is an entry point of its own. There a definition that
has already been explored is not explored again for every caller, nor is a large one in another file.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Final

from gradsight.model.values import Class, Function
from gradsight.source.file import SourceFile

_ABOUT_TORCH: Final = re.compile(r"torch|\bnn\.|backward\(|\bgrad\b|_grad\b|training_step|compute_loss")
_TRAINS: Final = re.compile(
    r"\.backward\(|autograd\.grad|\bgrad\(|\.step\(|zero_grad|training_step|compute_loss|__main__|\.fit\(|"
    r"(?<![.\w])train\w*\((?!self)\w"
)
_HAS_WEIGHTS: Final = re.compile(r"^ {8}self\.\w+ = nn\.(Linear|Conv\w+|Embedding)\(", re.MULTILINE)
_STEPS_PER_DEFINITION: Final = 120
_LONGEST_FOREIGN: Final = 40  # lines of a function in another file
_STEPS_WITHOUT_TORCH: Final = 3000  # in all the files that never mention it, for a file that does
_STEPS_FROM_OUTSIDE: Final = 300  # the same for a file that does not


@lru_cache(maxsize=512)
def is_about_torch(file: SourceFile) -> bool:
    return _ABOUT_TORCH.search("\n".join(file.lines)) is not None


def _text(file: SourceFile, node: ast.AST) -> str:
    return "\n".join(file.lines[getattr(node, "lineno", 1) - 1 : getattr(node, "end_lineno", None)])


def certainly_has_weights(cls: Class) -> bool:
    """Its constructor makes a trainable layer unconditionally, and it never touches the flags."""
    text = _text(cls.site.file, cls.site.node) if cls.site else ""
    return _HAS_WEIGHTS.search(text) is not None and "requires_grad" not in text


@dataclass(slots=True)
class Effort:
    entry: SourceFile
    in_package: bool
    thorough: bool = True
    spent: Counter[ast.AST] = field(default_factory=Counter)  # by definition, with all that it called
    without_torch: int = 0

    def begin(self, node: ast.AST) -> None:
        """Starts an entry point: a definition, or the file's top level."""
        if isinstance(node, ast.Module):
            simple = (s for s in node.body if not isinstance(s, ast.FunctionDef | ast.ClassDef))
            text = "\n".join(_text(self.entry, statement) for statement in simple)
        else:
            text = _text(self.entry, node)
        self.thorough = not self.in_package or _TRAINS.search(text) is not None

    def skips_function(self, function: Function, has_tensors: bool) -> bool:
        file, node = function.scope.file, function.node
        if not is_about_torch(file) and not has_tensors:
            if self.without_torch > (
                _STEPS_WITHOUT_TORCH if is_about_torch(self.entry) else _STEPS_FROM_OUTSIDE
            ):
                return True
        if self.thorough:
            return False
        is_large = (node.end_lineno or 0) - node.lineno > _LONGEST_FOREIGN
        is_large = is_large and not function.name.endswith(".forward")
        return (file is not self.entry and is_large) or self.spent[node] > _STEPS_PER_DEFINITION

    def skips_constructor(self, initialiser: Function) -> bool:
        return not self.thorough and self.skips_function(initialiser, has_tensors=False)

    def skips_module(self, cls: Class, initialiser: object) -> bool:
        if self.thorough or cls.site is None:
            return False
        explored = isinstance(initialiser, Function) and self.spent[initialiser.node] > _STEPS_PER_DEFINITION
        return explored or cls.site.file is not self.entry
