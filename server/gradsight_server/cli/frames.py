"""A finding with the source lines that it points at."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from gradsight.results.findings import Finding, Label
from gradsight.workspace.files import Excerpts
from gradsight_server.cli.places import shown_place
from gradsight_server.cli.terminal import Style, printable

_MAX_CHARACTERS = 200  # of a source line


@dataclass(frozen=True, slots=True)
class _Mark:
    start: int  # in terminal cells
    end: int
    message: str
    primary: bool


def headline(finding: Finding, style: Style) -> str:
    level = finding.severity.value
    return f"{style(f'{level}[{finding.rule}]', level)}: {style(printable(finding.message), 'bold')}"


def frame(finding: Finding, excerpts: Excerpts, style: Style) -> str:
    labels = list(dict.fromkeys((finding.primary, *finding.related)))
    margin = " " * max(len(str(label.span.line)) for label in labels)
    rows = [headline(finding, style)]
    for part in dict.fromkeys((label.span.path, label.span.cell) for label in labels):
        own = [label for label in labels if (label.span.path, label.span.cell) == part]
        arrow = "-->" if own[0] is finding.primary else ":::"
        rows.append(f"{margin}{style(arrow, 'frame')} {shown_place(own[0].span)}")
        rows += _excerpt(sorted(own), finding, excerpts, margin, style)
    remarks = [("note", text) for text in finding.notes]
    remarks += [("help", finding.help)] if finding.help else []
    remarks += [("fix", fix.title) for fix in finding.fixes]
    rows += [
        f"{margin} {style('=', 'frame')} {style(kind, 'bold')}: {printable(text)}" for kind, text in remarks
    ]
    return "\n".join(rows) + "\n"


def _excerpt(
    labels: list[Label], finding: Finding, excerpts: Excerpts, margin: str, style: Style
) -> Iterator[str]:
    previous = None
    for number, group in groupby(labels, key=lambda label: label.span.line):
        on_line = list(group)
        line = excerpts.line(on_line[0].span)
        if line is None:
            continue
        if previous is not None and number > previous + 1:
            yield style("...", "frame")
        previous = number
        text, marks = _lay_out(line, on_line, finding.primary)
        yield f"{style(f'{number:>{len(margin)}} |', 'frame')} {text}".rstrip()
        for row in _mark_rows(marks, finding.severity.value, style):
            yield f"{margin} {style('|', 'frame')} {row}"


def _lay_out(line: str, labels: list[Label], primary: Label) -> tuple[str, list[_Mark]]:
    anchor = (primary if primary in labels else labels[0]).span.column
    skipped = max(0, min(anchor - _MAX_CHARACTERS // 2, len(line) - _MAX_CHARACTERS))
    window = line[skipped : skipped + _MAX_CHARACTERS]
    lead, trail = "..." * (skipped > 0), "..." * (skipped + len(window) < len(line))

    def cells_before(column: int) -> int:
        return _width(lead + _visible(window[: max(0, column - 1 - skipped)]))

    marks = []
    for label in labels:
        span = label.span
        start = cells_before(span.column)
        end = cells_before(span.end_column if span.end_line == span.line else len(line.rstrip()) + 1)
        marks.append(_Mark(start, max(end, start + 1), printable(label.message), label is primary))
    return lead + _visible(window) + trail, marks


def _visible(code: str) -> str:
    return printable(code.replace("\t", "    ").replace("\f", ""))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # slow to import

    return wcswidth(text)


def _mark_rows(marks: list[_Mark], level: str, style: Style) -> Iterator[str]:
    """Marks side by side share a row; one that overlaps another gets a row of its own."""
    layers: list[list[_Mark]] = []
    for mark in sorted(marks, key=lambda mark: not mark.primary):
        free = (layer for layer in layers if all(m.end <= mark.start or mark.end <= m.start for m in layer))
        layer = next(free, None)
        if layer is None:
            layers.append(layer := [])
        layer.append(mark)
    for layer in layers:
        layer.sort(key=lambda mark: mark.start)
        row, used = "", 0
        for mark in layer:
            line = ("^" if mark.primary else "-") * (mark.end - mark.start)
            line += f" {mark.message}" if mark is layer[-1] and mark.message else ""
            row += " " * (mark.start - used) + style(line, level if mark.primary else "frame")
            used = mark.end
        yield row
        for mark in reversed(layer[:-1]):
            if mark.message:
                yield " " * mark.start + style(mark.message, level if mark.primary else "frame")
