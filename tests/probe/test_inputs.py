"""A verdict covers every file that its runs read."""

import json

import pytest

from gradsight.probe.inputs import changed_input
from gradsight.source.store import SourceStore
from gradsight.workspace.repair import Repairer
from gradsight_server.cli.main import main
from tests.cli.project import BUG

pytestmark = pytest.mark.torch

READS = """
    import json, pathlib, helper
    size = json.loads(pathlib.Path("config.json").read_text())
    try:
        open("local.json")
    except OSError:
        pass
    open("log.txt", "a").write("started")
    torch.load("weights.pt", mmap=True)
"""


@pytest.fixture
def changed(bench):
    """Names the input of a verdict that has changed, given the editor's buffers."""
    import torch

    for name in ("helper.py", "config.json", "log.txt", "unread.py"):
        (bench.folder / name).write_text("1")
    torch.save(1, bench.folder / "weights.pt")
    verdict = bench.after(READS)
    assert verdict.verified and "whole program" in verdict.summary, verdict.summary
    probed = SourceStore()
    probed.content(bench.path)

    def changed(**buffers):
        current = SourceStore({str(bench.folder / f"{name}.py"): text for name, text in buffers.items()})
        path = changed_input(verdict.inputs, probed, current)
        return path and path.removeprefix(f"{bench.folder}/")

    return changed


@pytest.mark.parametrize("name", ["main.py", "helper.py", "config.json", "local.json", "weights.pt"])
def test_a_change_on_disk_outdates_the_verdict(bench, changed, name):
    assert changed() is None
    (bench.folder / name).write_text("2")
    assert changed() == name


def test_a_buffer_outdates_it_only_if_it_differs(changed):
    assert changed(helper="1", unread="2") is None
    assert changed(helper="2") == "helper.py"


def test_a_file_that_was_not_read_does_not_matter(bench, changed):
    for name in ("unread.py", "log.txt"):
        (bench.folder / name).write_text("2")
    assert changed() is None


@pytest.mark.parametrize("options", [[], ["--diff"]])
def test_fix_does_not_apply_an_outdated_verdict(tmp_path, monkeypatch, capfd, options):
    text = 'open("config.json").read()\n' + BUG
    (tmp_path / "train.py").write_text(text)
    (tmp_path / "config.json").write_text("1")
    verify = Repairer.verify_all

    def verify_then_change(*args, **kwargs):
        verdicts = verify(*args, **kwargs)
        assert any(verdict.verified for verdict in verdicts.verdicts)
        (tmp_path / "config.json").write_text("2")
        return verdicts

    monkeypatch.setattr(Repairer, "verify_all", verify_then_change)
    monkeypatch.chdir(tmp_path)
    assert main(["fix", "--no-cache", "--output-format", "json", *options]) == 2
    (row,) = json.loads(capfd.readouterr().out)
    assert not any(fix["applied"] or fix["status"] == "verified" for fix in row["fixes"])
    assert "not verified: config.json has changed since it was read" in [
        fix["summary"] for fix in row["fixes"]
    ]
    assert (tmp_path / "train.py").read_text() == text
