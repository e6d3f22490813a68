"""Runs the programs of fixes.md through the check, the candidates and the probe."""

import re
from pathlib import Path

import pytest

from gradsight.project.settings import Options
from gradsight.workspace.fixer import Fixer
from gradsight.workspace.snapshot import Workspace

pytestmark = pytest.mark.torch

SUITE = (Path(__file__).parent / "fixes.md").read_text(encoding="utf-8")
HEADER = re.search(r"```py\n(.*?)```", SUITE, re.DOTALL)[1]
CASES = dict(re.findall(r"^## (.+)\n```diff\n((?s:.*?))```", SUITE, re.MULTILINE))


def version(diff, sign):
    return HEADER + "".join(line[1:] for line in diff.splitlines(True) if line[0] in (" ", sign))


@pytest.mark.parametrize("title", CASES)
def test_fix(title, repairer, tmp_path):
    path = str(tmp_path / "main.py")
    Path(path).write_text(version(CASES[title], "-"), encoding="utf-8")
    fixer = Fixer(Workspace(Options(raise_crashes=True)), [path], lambda _: repairer, allow_unverified=False)
    attempts = list(fixer.fix(path, lambda step: None))
    story = "\n".join(
        f"{attempt.finding.rule}: {[(fix.title, verdict.summary) for fix, verdict in attempt.tried]}"
        for attempt in attempts
    )
    assert attempts, "nothing is reported"
    assert fixer.sources.content(path) == version(CASES[title], "+"), story
    assert len({bool(attempt.applied) for attempt in attempts}) == 1, story
