"""Scores gradsight on the whole programs in tests/programs/, and lists the misses."""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gradsight.engine.reports import Detail
from tests.harness.program import ENTRY, analyse
from tests.harness.real_torch import run_on_torch
from tests.harness.syntax import Place, statement_start, statements

FOLDER = Path(__file__).parents[1] / "programs"

_CHECK = re.compile(r"^# --- check ---.*", re.MULTILINE | re.DOTALL)
_GIVEAWAY = re.compile(r"^# (?:kind|symptom): .*|\s*# <- (cause|symptom).*")


@dataclass
class Program:
    name: str  # "basics-loss-grad/bug"
    files: dict[str, str] = field(default_factory=dict)  # with nothing left that gives the bug away
    causes: set[Place] = field(default_factory=set)
    symptoms: set[Place] = field(default_factory=set)
    check: str = ""  # asserts that prove the right behaviour


@dataclass
class Score:
    counts: Counter[str] = field(default_factory=Counter)
    misses: list[str] = field(default_factory=list)

    def percent(self, part: str, whole: str) -> float:
        return round(100 * self.counts[part] / max(self.counts[whole], 1), 1)


def load_programs(folder: Path = FOLDER) -> list[Program]:
    programs = []
    for side in sorted([*folder.glob("*/bug*"), *folder.glob("*/ok*")]):
        program = Program(f"{side.parent.name}/{side.stem}")
        for path in sorted(side.rglob("*.py")) if side.is_dir() else [side]:
            _add_file(program, path.relative_to(side).as_posix() if side.is_dir() else ENTRY, path)
        programs.append(program)
    return programs


def _add_file(program: Program, file: str, path: Path) -> None:
    text = path.read_text(encoding="utf-8")
    program.check += "".join(_CHECK.findall(text))
    lines = _CHECK.sub("", text).splitlines()
    source = program.files[file] = "".join(f"{_GIVEAWAY.sub('', line)}\n" for line in lines)
    for number, line in enumerate(lines, 1):
        if (marker := _GIVEAWAY.search(line)) and marker[1]:
            marks = program.causes if marker[1] == "cause" else program.symptoms
            marks.add((file, statement_start(source, number)))


def score_findings(programs: list[Program]) -> Score:
    """A bug is caught by an error or warning that stands on its symptom, or on or pointing to its cause."""
    score = Score()
    for program in programs:
        analysis = analyse(program.files, Detail.FINDINGS)
        if not program.causes:
            score.counts["false_alarms"] += bool(analysis.alarms)
            score.misses += [f"false alarm {program.name}: {alarm.rule}" for alarm in analysis.alarms]
            continue
        named = any(analysis.places(alarm) & program.causes for alarm in analysis.alarms)
        caught = named or any(analysis.place(a.primary.span) in program.symptoms for a in analysis.alarms)
        score.counts.update(bugs=1, caught=caught, cause_named=named)
        if not named:
            score.misses.append(f"{'no cause' if caught else 'missed'} {program.name}")
    return score


def score_facts(programs: list[Program]) -> Score:
    """Over every assignment that holds a tensor, in the programs that run to their end."""
    score = Score()
    for program in programs:
        assignments = {
            (file, node.lineno)
            for file, source in program.files.items()
            for node in statements(source).values()
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
        }
        run = run_on_torch(program.files, watch=assignments)
        if run.raised:
            continue
        analysis = analyse(program.files, Detail.ASSIGNMENTS)
        for place, index in run.seen:
            for fact, said in analysis.state(place, index).items():
                seen = run.values(place, fact, index)
                right = said == ("varies" if len(seen) > 1 else min(seen))
                verdict = "right" if right else "undecided" if said in ("unknown", "varies") else "wrong"
                if fact in ("requires_grad", "is_leaf"):
                    score.counts.update(["flags", f"flags_{verdict}"])
                elif verdict != "undecided" and (fact, said) != ("grad_fn", "none"):
                    score.counts.update([fact, f"{fact}_{verdict}"])
                if verdict == "wrong":
                    score.misses.append(f"wrong {program.name} {place}: {fact}={said}, was {sorted(seen)}")
    return score


def main() -> None:
    findings, facts = score_findings(load_programs()), score_facts(load_programs())
    print(*findings.misses, *facts.misses, sep="\n")
    print(*(f"{name}={findings.percent(name, 'bugs')}" for name in ("caught", "cause_named")), end=" ")
    print(f"false_alarms={findings.counts['false_alarms']}")
    shares = ("flags_right", "flags_wrong", "grad_fn_wrong", "grad_wrong")
    print(*(f"{name}={facts.percent(name, name.rpartition('_')[0])}" for name in shares))


if __name__ == "__main__":
    main()
