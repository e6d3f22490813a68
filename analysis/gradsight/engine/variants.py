"""Plans the runs that give a selector its other values: another class, another config file."""

from __future__ import annotations

import ast
import os
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Final, NamedTuple

from gradsight.domain.values import Class, Function, Value
from gradsight.engine.executed import new_statements, skipped_statements, statement_names
from gradsight.engine.reports import Variant
from gradsight.interp.context import Program
from gradsight.results.findings import Finding
from gradsight.rules.reporting import Violation
from gradsight.semantics.data import DATASET
from gradsight.semantics.run_options import Offer, RunOptions
from gradsight.source.outline import has_run
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.source.usage import usage_of
from gradsight.trace.options import Option

MOST_VARIANTS: Final = 6  # each costs a run of the whole program, or for a config file two


def _own_functions(selected: Value | None) -> list[ast.AST]:
    """Its methods, or the function itself, which run only if it is used."""
    functions = (
        selected.methods if type(selected) is Class else [selected] if type(selected) is Function else []
    )
    return [each.node for each in functions if type(each.node) is not ast.Lambda]


def _outline(selected: Value | None) -> object:
    """Equal for functions that differ only in numbers and text, as the sizes of one model do."""
    if type(selected) is not Function:
        return object()
    usage = usage_of(*selected.site)
    constants = (node.value for node in ast.walk(selected.node) if type(node) is ast.Constant)
    switches = tuple(value for value in constants if type(value) is bool)
    return selected.scope.file.path, tuple(usage.names), frozenset(usage.attributes), switches


def _values_to_try(
    offer: Offer, options: RunOptions, program: Program, offered: Counter[ast.AST]
) -> list[str]:
    def was_used(selected: Value | None) -> bool:
        return any(has_run(function, program.executed) for function in _own_functions(selected))

    files_that_select = {option.file for option in options.code_selectors}
    if offer.has_default and offer.files is not None and offer.files.isdisjoint(files_that_select):
        return []  # such a file only holds settings, and one run has taken those as unknown
    values = []
    only_lists = offer.lookup is not None and offer.lookup not in options.called  # as a dump of settings
    known = {_outline(each) for each in offer.values.values() if was_used(each)}
    for value, selected in offer.values.items():
        is_data = type(selected) is Class and DATASET in selected.ancestors
        if is_data or (outline := _outline(selected)) in known:
            continue
        known.add(outline)
        # Code that has run has another role, as a block or a teacher. So may what two selectors offer.
        has_role = (
            was_used(selected)
            if offer.has_default or only_lists
            else any(offered[function] > 1 for function in _own_functions(selected))
        )
        if not has_role:
            values.append(value)
    return values


def plan_variants(options: RunOptions, program: Program) -> list[Variant]:
    """After a program's top level. One selector changes in each, and they take turns to reach the limit."""
    offers = options.offers
    offered = Counter(
        function
        for one in offers.values()
        for each in one.values.values()
        for function in _own_functions(each)
    )
    lists: list[list[tuple[Option, str]]] = [
        [(option, value) for value in _values_to_try(offer, options, program, offered)]
        for option, offer in offers.items()
    ]
    chosen = [choice for turn in zip_longest(*lists) for choice in turn if choice][:MOST_VARIANTS]
    if not chosen:
        return []
    names, skipped = statement_names(program), skipped_statements(program)

    def variant(option: Option, value: str) -> Variant:
        own = tuple(names[one] for one in _own_functions(offers[option].values[value]) if one in names)
        return Variant(option, value, offers[option].files is not None, own, skipped)

    return [variant(*choice) for choice in chosen]


class Novelty(NamedTuple):
    """The code that only a variant runs. A finding elsewhere may stem from options that clash."""

    variant: Variant
    statements: set[ast.AST]
    functions: set[ast.AST]  # of what it selects

    @staticmethod
    def of(variant: Variant, program: Program) -> Novelty:
        own = {node for node, name in statement_names(program).items() if name in variant.functions}
        return Novelty(variant, new_statements(program, variant.skipped), own)

    def _includes(self, span: Span, sources: SourceStore) -> bool:
        file = sources.read(span.path)
        line = file.tree_line(span.cell, span.line)

        def new_code() -> Iterator[ast.stmt]:
            for node in ast.walk(file.tree):
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    yield from node.body if node in self.functions else ()
                elif isinstance(node, ast.stmt) and node in self.statements:
                    yield node

        return any(node.lineno <= line <= (node.end_lineno or node.lineno) for node in new_code())

    def admitted(self, found: dict[Finding, Violation], sources: SourceStore) -> dict[Finding, Violation]:
        """The findings that stand in that code or point to it, each with a note on the choice."""
        value = os.path.basename(self.variant.value) if self.variant.is_file else self.variant.value
        note = f"this is with {self.variant.option} set to `{value}`"
        return {
            finding._replace(notes=(*finding.notes, note)): violation
            for finding, violation in found.items()
            if any(self._includes(label.span, sources) for label in (finding.primary, *finding.related))
        }
