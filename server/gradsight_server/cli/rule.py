"""Lists the rules, explains one, or finds those for one of torch's messages."""

from __future__ import annotations

import argparse
import sys

from gradsight.workspace.errors import UsageError
from gradsight.workspace.rules import Rule, expand_rules, known_rules, rules_for
from gradsight_server.cli.formats.data import dumped
from gradsight_server.cli.terminal import Style, emit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = "a rule, a family to list, or torch's message in quotes"
    parser.add_argument("name", nargs="?", default="all", metavar="NAME", help=what)
    parser.add_argument("--output-format", choices=("full", "json"), default="full")


def _names(text: str) -> list[str]:
    if len(text.split()) < 2:
        return sorted(expand_rules([text]))
    if names := rules_for(text):
        return names
    raise UsageError("no rule is known for this message; `gradsight run` shows what the program does")


def run(arguments: argparse.Namespace) -> int:
    rules = [known_rules()[name] for name in _names(arguments.name)]
    single = known_rules().get(arguments.name)
    style = Style.of(sys.stdout)
    if arguments.output_format == "json":
        emit(dumped(_row(single) if single else [_row(rule) for rule in rules]))
    elif single:
        title = f"{style(single.name, 'bold')} ({single.severity.value}, {single.family})"
        emit(f"{title}\n\n{single.doc.strip()}\n")
    else:
        emit(_listing(rules, style))
    return 0


def _summary(rule: Rule) -> str:
    return rule.doc.partition("\n")[0]


def _row(rule: Rule) -> dict[str, str]:
    level = rule.severity.value
    return {
        "name": rule.name,
        "severity": level,
        "family": rule.family,
        "summary": _summary(rule),
        "doc": rule.doc,
    }


def _listing(rules: list[Rule], style: Style) -> str:
    width = max(len(rule.name) for rule in rules)
    sections = []
    for family in sorted({rule.family for rule in rules}):
        lines = (_entry(rule, width, style) for rule in rules if rule.family == family)
        sections.append(f"{style(family, 'bold')}\n{''.join(lines)}")
    return "\n".join(sections)


def _entry(rule: Rule, width: int, style: Style) -> str:
    level = rule.severity.value
    return f"  {rule.name:{width}}  {style(f'{level:7}', level)}  {_summary(rule)}\n"
