"""The inlining policy: how many steps each entry point and each call may take.

A program is a script, or code in a package that trains. Its calls get a share of what their caller has left.
In the rest of a package every definition is an entry point of its own, so there all the calls of a
definition share a few steps. Only the first visit to one in the entry file is treated as a program's call.
"""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import dataclass, field
from typing import Final

from gradsight.domain.points import Site
from gradsight.interp.traits import is_main_guard, leads_to_training, rough_length, uses_torch
from gradsight.source.file import SourceFile
from gradsight.source.usage import usage_of

TOP_LEVEL_STEPS: Final = 60_000
TRAINING_STEPS: Final = 15_000
DEFINITION_STEPS: Final = 6_000
SMALLEST_ALLOWANCE: Final = 100
_LIBRARY_STEPS: Final = 120  # for all the calls of one definition
_TRIVIAL_STEPS: Final = 8  # a call that takes no more is as cheap to follow as to leave out
_NODES_PER_STEP: Final = 3  # of a definition's syntax tree: a low guess at what a call of it costs
_CALL_SHARE: Final = 7 / 8
_MODEL_SHARE: Final = 1 / 2  # for the outermost module, since a program builds and runs several
_MOST_LONG_RUNS: Final = 2  # of a file's definitions; a script has few that train, and a framework many
_STEPS_WITHOUT_TORCH: Final = 3000  # in all the files that never use it, for a program that does
_STEPS_FROM_OUTSIDE: Final = 300  # the same for any other entry point
_MOST_IMPORTED_STATEMENTS: Final = 4000  # in the modules that run before a name from them is used
_STEPS_OF_SIDE_EFFECTS: Final = 20_000
INSTALLED_STEPS: Final = 12_000  # for one call into an installed package; its caller is not charged
_STEPS_OF_ALL_INSTALLED: Final = 30_000  # in one job

DefinitionKey = tuple[str, int] | ast.AST


def _key(definition: Site) -> DefinitionKey:
    """One outside a function goes by its number, which another job would know again."""
    file, node = definition
    return (file.path, file.definitions[node]) if node in file.definitions else node


@dataclass(slots=True)
class InliningPolicy:
    entry: SourceFile
    in_package: bool
    is_program: bool = True
    reports_endings: bool = True  # whether the user is told where the analysis stops
    costs: Counter[ast.AST] = field(default_factory=Counter)  # of each definition, in all its calls
    exceeded: dict[DefinitionKey, int] = field(default_factory=dict)  # the allowance that was not enough
    steps_without_torch: int = 0
    long_runs: int = 0
    top_level_steps: int = 0  # once it has run
    definition_steps: int = 0  # of the other entry points
    import_steps: int = 0  # which no entry point's budget counts
    imported_statements: int = 0
    installed_steps: int = _STEPS_OF_ALL_INSTALLED  # after which no further call into such code starts

    def begin(self, node: ast.AST) -> None:
        """Starts an entry point: a definition, or the file's top level."""
        if not self.in_package:
            self.is_program = True
        elif isinstance(node, ast.Module):
            parts = [s for s in node.body if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
            self.is_program = any(map(is_main_guard, parts)) or (
                uses_torch(self.entry) and any(leads_to_training(self.entry, part) for part in parts)
            )
        else:
            self.is_program = leads_to_training(self.entry, node)
        # A package's class is run in a state that is only guessed, where many paths end early.
        self.reports_endings = self.is_program and not (self.in_package and isinstance(node, ast.ClassDef))

    @property
    def steps_of_definition(self) -> int:
        is_long = self.is_program and self.long_runs < _MOST_LONG_RUNS
        return TRAINING_STEPS if is_long else DEFINITION_STEPS

    def allowance(self, definition: Site, remainder: int, is_model: bool, is_first_visit: bool) -> int | None:
        """The steps for a call, given what its caller has left. None if it is known to need more."""
        file, node = definition
        steps = int(remainder * (_MODEL_SHARE if is_model else _CALL_SHARE))
        if not self.is_program and not (is_first_visit and file is self.entry):
            steps = min(steps, _LIBRARY_STEPS)
            guess = usage_of(file, node).size // _NODES_PER_STEP
            if max(self.costs[node], guess) > _LIBRARY_STEPS:
                return None
        # A second try is worth it only with many more steps.
        too_few = self.exceeded.get(_key(definition), 0) if self.exceeded else 0
        return None if 2 * too_few > max(steps, SMALLEST_ALLOWANCE) else steps

    def note_exceeded(self, definition: Site, steps: int) -> None:
        self.exceeded[_key(definition)] = steps

    def count_call(self, definition: ast.AST, steps: int) -> None:
        if steps > _TRIVIAL_STEPS:
            self.costs[definition] += steps

    def affords_installed_code(self, caller: SourceFile, spent: int) -> bool:
        return (self.is_program or caller is self.entry) and spent < self.installed_steps

    def affords_code_without_torch(self) -> bool:
        most = _STEPS_WITHOUT_TORCH if self.is_program and uses_torch(self.entry) else _STEPS_FROM_OUTSIDE
        return self.steps_without_torch <= most

    def affords_imports(self) -> bool:
        """Whether another module may run only for its side effects."""
        has_room = self.imported_statements < _MOST_IMPORTED_STATEMENTS
        return has_room and self.import_steps <= _STEPS_OF_SIDE_EFFECTS

    def count_import(self, file: SourceFile) -> None:
        self.imported_statements += rough_length(file)
