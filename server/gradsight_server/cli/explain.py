"""Shows what is inferred for each tensor, and why."""

from __future__ import annotations

import argparse
import os
import re
import sys
from dataclasses import dataclass

from gradsight.results.explanations import Explanation, TensorFacts
from gradsight.source.spans import Span
from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import Excerpts, is_notebook
from gradsight.workspace.rules import ALWAYS_SELECTED
from gradsight.workspace.settings import Detail
from gradsight.workspace.snapshot import Workspace
from gradsight_server.cli.arguments import add_common, options_from, report_failures
from gradsight_server.cli.explanations import explanation_row, explanation_text
from gradsight_server.cli.formats.data import dumped
from gradsight_server.cli.frames import headline
from gradsight_server.cli.places import shown_place
from gradsight_server.cli.probing import add_probe_options, observe_values, observed_row, refuse_probe_options
from gradsight_server.cli.terminal import Progress, Style, emit, note

_PLACE = re.compile(r"(.+?)(?::cell ?(\d{1,9}))?(?::(\d{1,9}))?(?::(\d{1,9}))?:?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Place:
    path: str  # absolute; a file or a folder
    cell: int | None = None
    line: int | None = None
    column: int | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("places", nargs="+", metavar="PATH[:LINE[:COL]]", help="in a notebook, 'PATH:cell N[:LINE[:COL]]'")
    add("--output-format", choices=("full", "concise", "json"), default="full")
    add("--probe", action="store_true", help="run the program on torch, and show what it observes too")
    add_probe_options(parser)
    add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.probe:
        refuse_probe_options(arguments, "--probe")
    workspace = Workspace(options_from(arguments)._replace(apply_baseline=False))
    places = [parse_place(text, workspace) for text in arguments.places]
    detail = Detail.ASSIGNMENTS if all(place.line is None for place in places) else Detail.EXPRESSIONS
    with Progress("Analysing") as progress:
        analysis = workspace.analyse([place.path for place in places], detail, progress)
    as_json = arguments.output_format == "json"
    chosen = {row for place in places for row in _rows_at(place, analysis.explanations, as_json)}
    rows = [row for row in analysis.explanations if row in chosen]
    seen = observe_values((row.span.path for row in rows), workspace, arguments) if arguments.probe else {}
    if as_json:
        tensors = [(row, row.facts) for row in rows if isinstance(row.facts, TensorFacts)]
        documents = [explanation_row(row, facts) for row, facts in tensors]
        for document, (row, _) in zip(documents, tensors, strict=True):
            if arguments.probe:
                document.update(observed=None, synthesized=None)
            if value := seen.get(row.span):
                document["synthesized" if value.synthesized else "observed"] = observed_row(value)
        emit(dumped(documents))
    elif rows:
        style, in_full = Style.of(sys.stdout), arguments.output_format == "full"
        probed = {}
        for span, value in seen.items():
            label = style("in a slice" if value.synthesized else "observed", "dim")
            probed[span] = f"    {label} {value.describe()}\n"
        texts = (explanation_text(row, in_full, style) + probed.get(row.span, "") for row in rows)
        emit(("\n" if in_full else "").join(texts))
    else:
        note("gradsight knows of no tensor there.")
    problems = [finding for finding in analysis.findings if finding.rule in ALWAYS_SELECTED]
    for problem in problems:
        note(f"{shown_place(problem.primary.span)}: {headline(problem, Style())}")
    report_failures(analysis.failures)
    return 2 if analysis.failures else int(bool(problems))


def parse_place(text: str, workspace: Workspace) -> Place:
    """Reads a place as `check` prints it. Raises `UsageError` if the file has no such place."""
    match = None if os.path.lexists(text) else _PLACE.fullmatch(text)
    path = match[1] if match else text
    if not os.path.lexists(path):
        raise UsageError(f"no such file or folder: {path}")
    numbers = [None if number is None else int(number) for number in match.groups()[1:]] if match else []
    place = Place(os.path.abspath(path), *numbers)
    if place.cell is None and place.line is None:
        return place
    if is_notebook(path) and place.cell is None:
        raise UsageError(f"name the cell too, as in '{path}:cell 2:{place.line}'")
    line = 1 if place.line is None else place.line
    if Excerpts(workspace.sources).line(Span(place.path, place.cell or 0, line, 1, line, 1)) is None:
        raise UsageError(f"no such line of code: {text}")
    return place


def _rows_at(place: Place, explanations: tuple[Explanation, ...], as_json: bool) -> list[Explanation]:
    inside = os.path.join(place.path, "")
    rows = [
        row
        for row in explanations
        if (row.span.path == place.path or row.span.path.startswith(inside))
        and place.cell in (None, row.span.cell)
    ]
    if place.line is None:
        return [row for row in rows if row.is_target]
    if place.column is not None:
        around = [row for row in rows if row.span.contains(place.line, place.column)]
        return sorted(around, key=lambda row: len(row.text))[:1]
    rows = [row for row in rows if row.span.line == place.line]
    targets = [row for row in rows if row.is_target]
    return targets if targets or as_json else rows
