"""Runs Markdown suites from anywhere, and prints each disagreement."""

from __future__ import annotations

import argparse
import sys
import textwrap
import traceback
from pathlib import Path

from tests.harness.judging import analyse_case, gradsight_problems, torch_problems
from tests.harness.markdown import Case, read_suite


def problems_of(case: Case, only: str | None) -> list[str]:
    try:
        analysis = None if only == "torch" else analyse_case(case)
    except Exception:
        return [traceback.format_exc(limit=-4)]
    problems = gradsight_problems(case, analysis) if analysis else []
    if only != "gradsight" and "no-run" not in case.flags:
        problems += torch_problems(case, analysis)
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.harness", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="suites, or folders of them")
    parser.add_argument("-k", default="", help="only cases whose heading contains this")
    parser.add_argument("--only", choices=("gradsight", "torch"), help="leave the other side out")
    options = parser.parse_args()
    suites = [suite for path in options.paths for suite in (sorted(path.rglob("*.md")) or [path])]
    cases = [case for suite in suites for case in read_suite(suite) if options.k in case.title]
    failed = 0
    for case in cases:
        if problems := problems_of(case, options.only):
            failed += 1
            print(f"{case.origin} {case.title}", textwrap.indent("\n".join(problems), "  "), sep="\n")
    print(f"{len(cases) - failed} of {len(cases)} cases pass")
    sys.exit(bool(failed or not cases))


if __name__ == "__main__":
    main()
