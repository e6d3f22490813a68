"""Names the statements that a run has executed, so that another job can tell which of its own are new.

A name is made of positions among statements, so an edit in one function leaves the others' names alone.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.engine.reports import Skipped
from gradsight.interp.context import Program
from gradsight.source.outline import has_run, own_statements


def _bodies(program: Program) -> Iterator[tuple[str, list[ast.stmt]]]:
    """Each module's top level, and each function that has run, by the name of its `def`."""
    pending: list[tuple[str, ast.AST]] = [(path, scope.file.tree) for path, scope in program.modules.items()]
    for name, owner in pending:
        statements = own_statements(owner)
        yield name, statements
        pending += [
            (f"{name}:{n}", one) for n, one in enumerate(statements) if has_run(one, program.executed)
        ]


def statement_names(program: Program) -> dict[ast.AST, str]:
    return {one: f"{name}:{n}" for name, statements in _bodies(program) for n, one in enumerate(statements)}


def skipped_statements(program: Program) -> Skipped:
    skipped = {
        name: tuple(n for n, statement in enumerate(statements) if statement not in program.executed)
        for name, statements in _bodies(program)
    }
    return tuple(sorted(skipped.items()))


def new_statements(program: Program, earlier: Skipped) -> set[ast.AST]:
    """Those that this run has executed, and the earlier one has not."""
    skipped = dict(earlier)
    return {
        statement
        for name, statements in _bodies(program)
        for n, statement in enumerate(statements)
        if statement in program.executed and (name not in skipped or n in skipped[name])
    }
