import pytest

from benchmarks import ecosystem
from benchmarks.packages import VERSIONS

BUG = "import torch\nw = torch.ones(2, requires_grad=True) * 2\nw.sum().backward()\nprint(w.grad)\n"


@pytest.fixture
def run(tmp_path):
    """Compares a stand-in for timm, with the given code in it, with a list of the test's own."""
    (tmp_path / f"timm-{VERSIONS['timm']}.dist-info").mkdir()
    (tmp_path / "timm").mkdir()

    def run(code, *options):
        (tmp_path / "timm" / "train.py").write_text(code)
        places = ["--packages", str(tmp_path), "--list", str(tmp_path / "list.tsv")]
        return ecosystem.main(["--only", "timm", *places, *options])

    return run


def test_a_new_and_a_lost_finding_both_count_as_differences(run, capsys):
    assert run(BUG) == 1
    assert "+ timm/train.py:4 warning[grad-of-non-leaf]" in capsys.readouterr().out
    assert run(BUG, "--record") == 0
    assert run(BUG) == 0
    assert run("import torch\n") == 1
    assert "- timm/train.py:4 warning[grad-of-non-leaf] was unlabelled" in capsys.readouterr().out


def test_recording_again_keeps_a_verdict(run, tmp_path):
    run(BUG, "--record")
    recorded = tmp_path / "list.tsv"
    recorded.write_text(recorded.read_text().replace("unlabelled\t", "real\tit is a product"))
    run(BUG, "--record")
    assert list(ecosystem.read_list(recorded).values()) == [ecosystem.Label("real", "it is a product")]


def test_every_recorded_finding_has_a_verdict_and_a_reason():
    labels = ecosystem.read_list(ecosystem.RECORDED).values()
    assert labels
    assert all(label.verdict != "unlabelled" and label.reason for label in labels)
