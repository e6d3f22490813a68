"""Asks on the terminal which of a finding's fixes is meant."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence

from gradsight.workspace.fixer import Attempt, Choice
from gradsight.workspace.verdicts import Status
from gradsight_server.cli.frames import headline
from gradsight_server.cli.patches import change_lines
from gradsight_server.cli.places import shown_place
from gradsight_server.cli.terminal import Style, printable


def ask(clear_progress: Callable[[], None], attempt: Attempt, choices: Sequence[Choice]) -> Choice | None:
    """It writes to standard error, so that standard output can still be a patch or JSON."""
    clear_progress()
    print(*_question(attempt, choices, Style.of(sys.stderr)), sep="\n", file=sys.stderr)
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    while True:
        print(
            f"Apply which? [{', '.join(numbered)}, or Enter for none] ", end="", file=sys.stderr, flush=True
        )
        answer = sys.stdin.readline().strip()
        if not answer or answer in numbered:
            return numbered.get(answer)


def _question(attempt: Attempt, choices: Sequence[Choice], style: Style) -> Iterator[str]:
    finding = attempt.finding
    yield f"{shown_place(finding.primary.span)}: {headline(finding, style)}"
    if finding.doubt:
        yield style(f"  {printable(finding.doubt)}", "dim")
    for fix, verdict in attempt.tried:
        if verdict.status is Status.REJECTED:
            yield style(printable(f"  not offered: {fix.title}: {verdict.summary}"), "dim")
    for number, (fix, verdict, after) in enumerate(choices, 1):
        yield f"  {style(f'{number}.', 'hint')} {style(printable(fix.title), 'bold')}"
        yield f"     {printable(verdict.summary)}"
        yield from (f"     * {printable(effect)}" for effect in verdict.effects)
        yield from (f"     {line}" for line in change_lines(attempt.before, after, style, context=1))
