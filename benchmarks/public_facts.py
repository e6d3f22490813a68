"""Measures how right `gradsight explain` is on real scripts, by running them on real torch.

Each script runs with its default arguments in a scratch copy of its folder. That is no sandbox: give only
scripts that you would run yourself. A script counts only if it runs to its end. Not for Windows.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.command import Row, rows_of
from benchmarks.recorded_run import Observed, Run, Site, run_recorded


@dataclass(frozen=True)
class Judgement:
    site: Site
    fact: str
    verdict: str  # right, wrong or undecided
    said: object
    was: object


def judge(site: Site, seen: Observed, claim: Row) -> Iterator[Judgement]:
    """True or false must hold on every execution; "varies" is right only where it did vary."""
    for fact in ("requires_grad", "is_leaf"):
        said = claim.get(fact)
        was = "varies" if len(seen[fact]) > 1 else next(iter(seen[fact]))
        verdict = "right" if said == was else "wrong" if isinstance(said, bool) else "undecided"
        yield Judgement(site, fact, verdict, said, was)
    if name := claim.get("grad_fn"):
        verdict = "right" if seen["grad_fn"] == {name} else "wrong"
        yield Judgement(site, "grad_fn", verdict, name, " or ".join(sorted(map(str, seen["grad_fn"]))))


def observe(script: Path, stand_ins: Sequence[Path], seconds: int) -> tuple[dict[Site, Row], Run]:
    with tempfile.TemporaryDirectory() as scratch:
        # Nested, because scripts often write to `../../data`.
        folder = Path(scratch).resolve() / "outer" / "inner" / "script"
        shutil.copytree(script.parent, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        rows = rows_of("explain", ".", folder=folder)
        claims = {(row["path"], row["line"], row["name"]): row for row in rows}
        return claims, run_recorded(folder / script.name, stand_ins, seconds)


def reason(claim: Row | None) -> str:
    if claim is None:
        return "no row"
    return "; ".join(f"{step['message']} ({step.get('line')})" for step in claim["why"][-2:])


def summary(judgements: Sequence[Judgement]) -> str:
    flags = Counter(each.verdict for each in judgements if each.fact != "grad_fn")
    names = Counter(each.verdict for each in judgements if each.fact == "grad_fn")

    def percent(count: Counter[str], verdict: str) -> str:
        return f"{100 * count[verdict] / max(count.total(), 1):.1f}"

    return (
        f"facts={flags.total()} right={percent(flags, 'right')} wrong={percent(flags, 'wrong')} "
        f"grad_fn_named={names.total()} grad_fn_wrong={percent(names, 'wrong')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="+", type=Path, metavar="SCRIPT")
    parser.add_argument(
        "--stand-ins",
        type=Path,
        action="append",
        default=[],
        metavar="FOLDER",
        help="modules that the run can import and gradsight does not see, such as offline data sets",
    )
    parser.add_argument("--seconds", type=int, default=120, help="the time limit of each script")
    options = parser.parse_args()
    for path in (*options.scripts, *options.stand_ins):
        if not path.exists():
            parser.error(f"{path} does not exist")
    stand_ins = [path.resolve() for path in options.stand_ins]
    judgements: list[Judgement] = []
    finished = 0
    for script in options.scripts:
        claims, run = observe(script, stand_ins, options.seconds)
        if run.error:
            print(f"left out   {script}: {run.error[:200]}")
            continue
        own = [j for site, seen in sorted(run.sites.items()) for j in judge(site, seen, claims.get(site, {}))]
        for each in own:
            if each.verdict != "right":
                file, line, name = each.site
                print(
                    f"{each.verdict:10} {script.parent / file}:{line} {name}.{each.fact}: "
                    f"said {each.said}, was {each.was} | {reason(claims.get(each.site))}"
                )
        print(f"ran        {script}: {summary(own)}")
        judgements += own
        finished += 1
    print(f"scripts={finished} left_out={len(options.scripts) - finished} {summary(judgements)}")
    if not finished:
        sys.exit("no script ran to its end")


if __name__ == "__main__":
    main()
