"""Defaults follow the release of torch that the project's environment has."""

import pytest

from tests.cli.project import Project

CLEARED = """\
import torch
net = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net(torch.ones(2)).sum().backward()
{clear}
print(net.weight.grad.norm())
"""
SITE = "env/lib/python3.9/site-packages"


def project_with(tmp_path, version, source):
    files = {f"{SITE}/torch-{version}.dist-info/METADATA": f"Name: torch\nVersion: {version}\n"}
    return Project(tmp_path.resolve()).write({**files, "main.py": source})


def alarms(project):
    return [line for _, line, _ in project.found("main.py", "--python", "env")]


@pytest.mark.parametrize(
    ("version", "clear", "lines"),
    [
        ("1.13.1+cu117", "optimizer.zero_grad()", []),
        ("1.9.0", "net.zero_grad()", []),
        ("1.13.1", "optimizer.zero_grad(set_to_none=True)", [6]),
        ("2.0.0", "optimizer.zero_grad()", [6]),
        ("2.10.0a0+git1", "net.zero_grad()", [6]),
    ],
)
def test_zero_grad_leaves_zeros_before_torch_2(tmp_path, version, clear, lines):
    assert alarms(project_with(tmp_path, version, CLEARED.format(clear=clear))) == lines


def test_an_upgrade_outdates_the_cached_result(tmp_path):
    project = project_with(tmp_path, "1.13.1", CLEARED.format(clear="optimizer.zero_grad()"))
    assert alarms(project) == []
    (project.root / SITE / "torch-1.13.1.dist-info").rename(project.root / SITE / "torch-2.1.0.dist-info")
    assert alarms(project) == [6]


@pytest.mark.parametrize(("version", "tracked"), [("2.1.0", None), ("2.13.0", True)])
def test_asarray_keeps_the_flag_only_in_recent_releases(tmp_path, version, tracked):
    source = "import torch\nsame = torch.asarray(torch.ones(2, requires_grad=True))\n"
    rows = project_with(tmp_path, version, source).rows("main.py", "--python", "env", verb="explain")
    assert [row["requires_grad"] for row in rows if row["name"] == "same"] == [tracked]
