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
from typing import Final

from gradsight.domain.values import Class, Function
from gradsight.source.file import SourceFile, cached_on_file

_ABOUT_TORCH: Final = re.compile(r"torch|\bnn\.|backward\(|\bgrad\b|_grad\b|training_step|compute_loss")
_TRAINS: Final = re.compile(
    r"\.backward\(|autograd\.grad|\bgrad\(|\.step\(|zero_grad|training_step|compute_loss|__main__|\.fit\(|"
    r"(?<![.\w])train\w*\((?!self)\w"
)
_TRAINING_WORDS: Final = ("backward(", "grad", ".step(", "train", "compute_loss", "__main__", ".fit(")
_HAS_WEIGHTS: Final = re.compile(r"^ {8}self\.\w+ = nn\.(Linear|Conv\w+|Embedding)\(", re.MULTILINE)
_FILLS: Final = re.compile(r"\binit\.|(normal|uniform|constant|zeros?|ones|fill)_\(")
_DOES_MORE: Final = re.compile(
    r"(?<!no)_grad|\bgrad|freez|optim|backward|setattr|register_|\w\.\w+ = |yield|\.append\("
)
_ABOUT_TENSORS: Final = re.compile(r"torch\.|nn\.|grad|lambda")
_LONGEST_EAGER_TABLE: Final = 8
_MOST_LONG_RUNS: Final = 2  # of a file's definitions; a script has few that train, and a framework many
_STEPS_OF_A_HELPER: Final = 3000  # in all its calls, for a function that has nothing to do with tensors
_STEPS_PER_DEFINITION: Final = 120
_LONGEST_FOREIGN: Final = 40  # lines of a function in another file
_STEPS_WITHOUT_TORCH: Final = 3000  # in all the files that never mention it, for a file that does
_STEPS_FROM_OUTSIDE: Final = 300  # the same for a file that does not
_MOST_IMPORTED_TEXT: Final = 200_000  # characters, of the modules that run before a name from them is used
_STEPS_OF_SIDE_EFFECTS: Final = 20_000


@cached_on_file
def is_about_torch(file: SourceFile) -> bool:
    return _ABOUT_TORCH.search("\n".join(file.lines)) is not None


@cached_on_file
def _training_lines(file: SourceFile) -> list[int]:
    """Searching for the plain words first is ten times as fast as the pattern alone."""
    text = "\n".join(file.lines)
    lines = set()
    for word in _TRAINING_WORDS:
        position, number = 0, 1
        while (found := text.find(word, position)) >= 0:
            number += text.count("\n", position, found)
            position = found + 1
            lines.add(number)
    return [number for number in lines if _TRAINS.search(file.lines[number - 1])]


def _trains(file: SourceFile, node: ast.stmt) -> bool:
    return any(node.lineno <= line <= (node.end_lineno or line) for line in _training_lines(file))


def _text(file: SourceFile, node: ast.AST) -> str:
    return "\n".join(file.lines[getattr(node, "lineno", 1) - 1 : getattr(node, "end_lineno", None)])


@cached_on_file
def certainly_has_weights(file: SourceFile, definition: ast.AST) -> bool:
    """The class makes a trainable layer unconditionally in its constructor, and never touches the flags."""
    text = _text(file, definition)
    return "requires_grad" not in text and _HAS_WEIGHTS.search(text) is not None


@cached_on_file
def only_initialises(file: SourceFile, definition: ast.AST) -> bool:
    """It fills weights with their first values, and stores and flags nothing."""
    text = _text(file, definition)
    return _FILLS.search(text) is not None and _DOES_MORE.search(text) is None


@dataclass(slots=True)
class Effort:
    entry: SourceFile
    in_package: bool
    thorough: bool = True
    is_program: bool = True  # so the user is told where its analysis stops
    spent: Counter[ast.AST] = field(default_factory=Counter)  # by definition, with all that it called
    without_torch: int = 0
    long_runs: int = 0
    importing: int = 0  # steps, which no entry point's budget counts
    imported_text: int = 0

    def affords_an_import(self, length: int) -> bool:
        """Whether a module may run only for its side effects. If so, it counts against the limit."""
        if self.imported_text + length > _MOST_IMPORTED_TEXT or self.importing > _STEPS_OF_SIDE_EFFECTS:
            return False
        self.imported_text += length
        return True

    @property
    def affords_a_long_run(self) -> bool:
        return self.thorough and self.long_runs < _MOST_LONG_RUNS

    def begin(self, node: ast.AST) -> None:
        """Starts an entry point: a definition, or the file's top level."""
        parts = [node] if isinstance(node, ast.stmt) else []
        if isinstance(node, ast.Module):
            parts = [s for s in node.body if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
        self.thorough = not self.in_package or any(_trains(self.entry, part) for part in parts)
        # A package's class is run in a state that is only guessed, where many paths end early.
        self.is_program = self.thorough and not (self.in_package and isinstance(node, ast.ClassDef))

    def can_wait(self, statement: ast.stmt) -> bool:
        """Whether it is a long table of settings in a package, which need not be built unless it is used."""
        if self.thorough or (statement.end_lineno or 0) - statement.lineno < _LONGEST_EAGER_TABLE:
            return False
        return _ABOUT_TENSORS.search(_text(self.entry, statement)) is None

    def skips_function(self, function: Function, has_tensors: bool) -> bool:
        file, node = function.scope.file, function.node
        if not is_about_torch(file) and not has_tensors:
            if self.without_torch > (
                _STEPS_WITHOUT_TORCH if is_about_torch(self.entry) else _STEPS_FROM_OUTSIDE
            ):
                return True
        if self.thorough:
            is_dear = self.spent[node] > _STEPS_OF_A_HELPER and file is not self.entry and not has_tensors
            return is_dear and function.owner is None and _ABOUT_TENSORS.search(_text(file, node)) is None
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
