"""Plans the runs that give a selector its other values: another class, another config file."""

from __future__ import annotations

import ast
import os
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Final, NamedTuple

from gradsight.domain.points import Site
from gradsight.domain.values import Class, Function, Value
from gradsight.results.findings import Finding
from gradsight.rules.reporting import Violation
from gradsight.semantics.data import DATASET
from gradsight.semantics.run_options import Offer, RunOptions
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.source.usage import usage_of
from gradsight.trace.options import Option

MOST_VARIANTS: Final = 6  # each costs a run of the whole program, or for a config file two
VARIANT_STEPS: Final = 20_000  # no other starts once they have taken so many together


class Variant(NamedTuple):
    option: Option
    value: str
    selected: Value | None  # the class or function that the value names
    is_file: bool


def _own_statements(selected: Value | None) -> list[ast.stmt]:
    """Those in its methods, or in the function, which run only if it is used."""
    functions = (
        selected.methods if type(selected) is Class else [selected] if type(selected) is Function else []
    )
    return [
        statement for each in functions if isinstance(each.node.body, list) for statement in each.node.body
    ]


def _outline(selected: Value | None) -> object:
    """Equal for functions that differ only in numbers and text, as the sizes of one model do."""
    if type(selected) is not Function:
        return object()
    usage = usage_of(*selected.site)
    constants = (node.value for node in ast.walk(selected.node) if type(node) is ast.Constant)
    switches = tuple(value for value in constants if type(value) is bool)
    return selected.scope.file.path, tuple(usage.names), frozenset(usage.attributes), switches


class Coverage:
    """What the program's runs with the defaults, and without them, have run and found on offer."""

    def __init__(self) -> None:
        self.executed: set[ast.AST] = set()
        self.variant_steps = 0
        self._offers: dict[Option, Offer] = {}
        self._called: set[Site | None] = set()
        self._files_that_select: set[str] = set()

    def add(self, options: RunOptions, executed: set[ast.AST]) -> None:
        self.executed |= executed
        self._called |= options.called
        self._offers = options.offers | self._offers
        self._files_that_select |= {option.file for option in options.code_selectors}

    def _variants_of(self, option: Option, offer: Offer, offered: Counter[ast.stmt]) -> list[Variant]:
        if offer.has_default and offer.files is not None and offer.files.isdisjoint(self._files_that_select):
            return []  # such a file only holds settings, and one run has taken those as unknown
        variants = []
        only_lists = offer.lookup is not None and offer.lookup not in self._called  # as a dump of settings
        known = {
            _outline(each)
            for each in offer.values.values()
            if self.executed.intersection(_own_statements(each))
        }
        for value, selected in offer.values.items():
            is_data = type(selected) is Class and DATASET in selected.ancestors
            if is_data or (outline := _outline(selected)) in known:
                continue
            known.add(outline)
            own = _own_statements(selected)
            # Code that has run has another role, as a block or a teacher. So may what two selectors offer.
            has_role = (
                not self.executed.isdisjoint(own)
                if offer.has_default or only_lists
                else any(offered[s] > 1 for s in own)
            )
            if not has_role:
                variants.append(Variant(option, value, selected, offer.files is not None))
        return variants

    def variants(self) -> list[Variant]:
        """One selector changes in each. They take turns, so that the limit leaves none out."""
        offers = self._offers.values()
        offered = Counter(
            s for offer in offers for each in offer.values.values() for s in _own_statements(each)
        )
        lists = [self._variants_of(option, offer, offered) for option, offer in self._offers.items()]
        return [variant for turn in zip_longest(*lists) for variant in turn if variant][:MOST_VARIANTS]


class Novelty(NamedTuple):
    """The code that only a variant runs. A finding elsewhere may stem from options that clash."""

    variant: Variant
    executed: set[ast.AST]
    covered: set[ast.AST]

    def _statements_at(self, span: Span, sources: SourceStore) -> Iterator[ast.stmt]:
        file = sources.read(span.path)
        line = file.tree_line(span.cell, span.line)
        for node in ast.walk(file.tree):
            if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or node.lineno):
                if not isinstance(node, ast.FunctionDef | ast.ClassDef):
                    yield node

    def admitted(self, found: dict[Finding, Violation], sources: SourceStore) -> dict[Finding, Violation]:
        """The findings that stand in that code or point to it, each with a note on the choice."""
        new = (self.executed - self.covered).union(_own_statements(self.variant.selected))
        value = os.path.basename(self.variant.value) if self.variant.is_file else self.variant.value
        note = f"this is with {self.variant.option} set to `{value}`"
        return {
            finding._replace(notes=(*finding.notes, note)): violation
            for finding, violation in found.items()
            for labels in [(finding.primary, *finding.related)]
            if any(not new.isdisjoint(self._statements_at(label.span, sources)) for label in labels)
        }
