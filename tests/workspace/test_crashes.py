"""A rule, a fix or an entry point that crashes costs only itself, and the crash is reported."""

import ast

import pytest

from gradsight.engine import entry
from gradsight.engine.reports import Detail
from gradsight.interp import driver, entries
from gradsight.project.settings import Options
from gradsight.rules.catalogue import all_checkers
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace
from gradsight_server.lsp import requests
from tests.harness.program import analyse

PROGRAM = """\
import torch

w = torch.ones(3, requires_grad=True)
(w * 2).numpy()

class Model(torch.nn.Module):
    def forward(self, x):
        return x

def first():
    del nothing

def second():
    torch.ones(1).backward()
"""
BOTH = ["needs-detach", "graph-cut"]


def crash(*_):
    raise KeyError("planted")


def break_rule(patch):
    patch.setitem(all_checkers(), "needs-detach", all_checkers()["needs-detach"]._replace(check=crash))


PLANTS = {
    "the rule `needs-detach`": (break_rule, ["graph-cut"]),
    "a fix for `needs-detach`": (lambda patch: patch.setattr(entry, "with_fixes", crash_on_detach()), BOTH),
    "the analysis of main.py:11": (lambda patch: patch.setitem(driver._STATEMENTS, ast.Delete, crash), BOTH),
    "the analysis of main.py:6": (lambda patch: patch.setattr(entries, "_run_class", crash), BOTH),
    "the explanations": (lambda patch: patch.setattr(entry, "backward_reaches", crash), BOTH),
}


def crash_on_detach():
    real = entry.with_fixes
    return lambda finding, *rest: (crash if finding.rule == "needs-detach" else real)(finding, *rest)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    return str(tmp_path / "main.py")


@pytest.mark.parametrize("part", PLANTS)
def test_the_other_findings_come_out_and_the_crash_is_reported(path, monkeypatch, part):
    plant, rules = PLANTS[part]
    plant(monkeypatch)
    analysis = Workspace().analyse([path], Detail.EXPRESSIONS)
    assert [finding.rule for finding in analysis.findings] == rules
    (failure,) = analysis.failures
    assert failure.message.startswith(f"KeyError: 'planted', in {part}")
    assert "in crash" in failure.traceback


@pytest.mark.parametrize("part", PLANTS)
def test_a_crash_raises_on_request_and_in_the_test_harness(path, monkeypatch, part):
    PLANTS[part][0](monkeypatch)
    with pytest.raises(KeyError, match="planted"):
        Workspace(Options(raise_crashes=True)).analyse([path], Detail.EXPRESSIONS)
    with pytest.raises(KeyError, match="planted"):
        analyse(PROGRAM)


def test_the_code_after_a_statement_that_crashes_is_checked(tmp_path, monkeypatch):
    (tmp_path / "main.py").write_text(f"del nothing\n{PROGRAM}")
    monkeypatch.setitem(driver._STATEMENTS, ast.Delete, crash)
    analysis = Workspace().analyse([str(tmp_path)])
    assert [finding.rule for finding in analysis.findings] == BOTH
    assert analysis.failures[0].message.endswith("main.py:1, and 1 more")


def test_a_result_with_a_crash_is_not_cached(path, tmp_path, monkeypatch):
    options, memory = Options(cache=True, cache_folder=str(tmp_path / "cache")), MemoryCache()
    with monkeypatch.context() as patch:
        break_rule(patch)
        assert Workspace(options, memory=memory).analyse([path]).failures
        assert Workspace(options, memory=memory).analyse([path]).failures
    assert [finding.rule for finding in Workspace(options, memory=memory).analyse([path]).findings] == BOTH


def test_the_editor_gets_the_findings_and_the_crash(path, monkeypatch, caplog):
    break_rule(monkeypatch)
    results = requests.analyse_file(path, Workspace())
    assert [finding.rule for finding in results.findings] == ["graph-cut"]
    assert "the rule `needs-detach`" in results.problem
    assert "in crash" in caplog.text
