"""Checks pinned public packages, and shows how the errors and warnings differ from the recorded list.

The status is 1 if they differ. After reading each difference, run again with --record and give each new
row of the list a verdict (`real` or `false`) and a short reason.
"""

from __future__ import annotations

import argparse
import csv
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.command import alarms_in
from benchmarks.packages import VERSIONS, add_packages_option, copy_package, count_lines

RECORDED = Path(__file__).with_name("ecosystem.tsv")
VERDICTS = ("real", "false", "unlabelled")
COLUMNS = ("file", "line", "rule", "severity", "model-labelled verdict", "reason")


class Alarm(NamedTuple):
    file: str
    line: int
    rule: str
    severity: str

    @property
    def package(self) -> str:
        return self.file.partition("/")[0]

    def __str__(self) -> str:
        return f"{self.file}:{self.line} {self.severity}[{self.rule}]"


class Label(NamedTuple):
    verdict: str = "unlabelled"
    reason: str = ""


def read_list(path: Path) -> dict[Alarm, Label]:
    if not path.exists():
        return {}
    labels = {}
    with path.open(encoding="utf-8", newline="") as stream:
        for number, row in enumerate(csv.reader(stream, delimiter="\t"), 1):
            match row:
                case [file, line, rule, severity, verdict, *reason] if line.isdigit() and verdict in VERDICTS:
                    labels[Alarm(file, int(line), rule, severity)] = Label(verdict, " ".join(reason))
                case _ if row and tuple(row) != COLUMNS:
                    sys.exit(f"{path}:{number}: expected {', '.join(COLUMNS)}, with a verdict in {VERDICTS}")
    return labels


def write_list(path: Path, labels: Mapping[Alarm, Label]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerows([COLUMNS, *((*alarm, *label) for alarm, label in sorted(labels.items()))])


def check_package(name: str, store: Path) -> tuple[dict[Alarm, str], int]:
    """The alarms with their messages, and the number of lines checked."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        lines = count_lines(copy_package(name, store, folder))
        rows = alarms_in(name, folder=folder)
    return {
        Alarm(*(row[key] for key in ("path", "line", "rule", "severity"))): row["message"] for row in rows
    }, lines


def summary(labels: Mapping[Alarm, Label], lines: int) -> str:
    count = Counter((alarm.severity, label.verdict) for alarm, label in labels.items())
    parts = [
        f"{severity}s: {', '.join(f'{count[severity, verdict]} {verdict}' for verdict in VERDICTS)}"
        for severity in ("error", "warning")
    ]
    rate = 100_000 * count["warning", "false"] / max(lines, 1)
    return f"{lines:,} lines; {'; '.join(parts)}; {rate:.2f} false warnings per 100,000 lines"


def compare(names: Collection[str], store: Path, path: Path, record: bool) -> int:
    recorded = read_list(path)
    current: dict[Alarm, Label] = {}
    lines = differences = 0
    for name in names:
        found, size = check_package(name, store)
        known = {alarm for alarm in recorded if alarm.package == name}
        for alarm in sorted(known ^ found.keys()):
            differences += 1
            print(
                f"+ {alarm} {found[alarm]}" if alarm in found else f"- {alarm} was {recorded[alarm].verdict}"
            )
        print(f"{name} {VERSIONS[name]}: {len(found)} errors and warnings in {size:,} lines", flush=True)
        current |= {alarm: recorded.get(alarm, Label()) for alarm in found}
        lines += size
    print(f"{summary(current, lines)}\n{differences} differences from {path.name}")
    if record:
        write_list(path, {a: label for a, label in recorded.items() if a.package not in names} | current)
    return int(differences > 0 and not record)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=VERSIONS, default=list(VERSIONS), metavar="PACKAGE")
    parser.add_argument("--record", action="store_true", help="rewrite the list, keeping known verdicts")
    parser.add_argument("--list", type=Path, default=RECORDED, metavar="FILE", help="the recorded list")
    add_packages_option(parser)
    options = parser.parse_args(arguments)
    return compare(sorted(set(options.only)), options.packages, options.list, options.record)


if __name__ == "__main__":
    sys.exit(main())
