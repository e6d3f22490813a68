"""A long differential run. Prints each distinct failure, shrunk, as a Markdown case."""

from __future__ import annotations

import argparse
import re
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.differential import properties
from tests.differential.properties import Failure
from tests.differential.shrinking import shrink
from tests.differential.strategy import programs
from tests.harness.real_torch import TorchCrashed

Judge = Callable[[str], list[Failure]]


class Hunt:
    def __init__(self, most_per_kind: int) -> None:
        self.counts: Counter[str] = Counter()
        self.failing: Counter[str] = Counter()
        self._most_per_kind = most_per_kind
        self._printed: set[tuple[str, str]] = set()

    def try_program(self, source: str, choice: int) -> None:
        clean, runs = properties.without_what_raises(source)
        self.counts["programs"] += 1

        def counting_facts(source: str) -> list[Failure]:
            verdict = properties.judge_claims(source, runs)
            self.counts.update(facts=verdict.facts, decided=verdict.decided)
            return verdict.failures

        self._report(clean, _or_crash(counting_facts, clean), _judge_if_it_runs)
        values = properties.values_in(clean)
        opaque = properties.made_opaque(clean, values[choice % len(values)])
        failures = _or_crash(lambda source: properties.judge_opacity(source, runs), opaque)
        self._report(opaque, failures, _judge_opacity_if_it_runs)

    def _report(self, source: str, failures: list[Failure], judge: Judge) -> None:
        if not failures:
            return
        kind = failures[0].kind
        self.failing[kind] += 1
        if self.failing[kind] > self._most_per_kind:
            return

        def same_failures(candidate: str) -> list[Failure]:
            return [failure for failure in _or_crash(judge, candidate) if failure.kind == kind]

        source = shrink(source, lambda candidate: bool(same_failures(candidate)))
        failure, lines = same_failures(source)[0], source.splitlines()
        shape = kind, re.sub(r"\b[abcd]\b|torch\.\w+\(2, 2[^)]*\)", "_", source)
        if shape not in self._printed:
            self._printed.add(shape)
            lines[failure.line - 1] += f"  # {failure.message}"
            print(f"## {kind} ({len(self._printed)})", "```py", *lines, "```\n", sep="\n", flush=True)


def _judge_if_it_runs(source: str) -> list[Failure]:
    runs = properties.runs_of(source)
    return [] if any(run.raised for run in runs) else properties.judge_claims(source, runs).failures


def _judge_opacity_if_it_runs(source: str) -> list[Failure]:
    runs = properties.runs_of(source)
    return [] if any(run.raised for run in runs) else properties.judge_opacity(source, runs)


def _or_crash(judge: Judge, source: str) -> list[Failure]:
    try:
        return judge(source)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return [Failure(f"crash in {frame.name}", 1, f"{error!r} at {frame.filename}:{frame.lineno}")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", type=int, default=5, metavar="N", help="failures to shrink of each kind")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The recursion limit")  # the engine raises it
    hunt = Hunt(options.shrink)

    @seed(options.seed)
    @settings(
        max_examples=options.programs,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(), st.integers(0, 999))
    def run(source: str, choice: int) -> None:
        try:
            hunt.try_program(source, choice)
        except TorchCrashed:
            print("## torch itself crashes", "```py", source, "```\n", sep="\n", flush=True)

    run()
    decided = 100 * hunt.counts["decided"] / max(hunt.counts["facts"], 1)
    print(f"{hunt.counts['programs']} programs, {hunt.counts['facts']} facts, {decided:.1f}% decided")
    for kind, count in hunt.failing.most_common():
        print(f"- {kind}: {count} programs")
    sys.exit(bool(hunt.failing))


if __name__ == "__main__":
    main()
