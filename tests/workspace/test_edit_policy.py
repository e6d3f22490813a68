"""A fix changes only the project's own files, and those that the user named."""

import pytest

from gradsight.project.configuration import Configuration
from gradsight.project.edit_policy import EditPolicy
from gradsight.project.settings import Options
from gradsight.results.findings import Finding, Fix, Label, Severity
from gradsight.source.spans import Edit, Span
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project

NET = """\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(2))
    def forward(self, x):
        return (x * self.w).detach()
"""
MAIN = "import torch\nfrom third_party.net import Net\nNet()(torch.ones(2)).sum().backward()\n"
OTHERS = [
    "third_party/net.py",
    "third_party/own_settings/net.py",
    "by_option.py",
    "build/net.py",
    "tools/net.py",
    "lib/site-packages/net.py",
    "../outside/net.py",
    "link_out.py",
    "link_in.py",
    "linked/net.py",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path.resolve() / "project").write({"main.py": MAIN, "own/net.py": NET})
    project.write({name: NET for name in OTHERS if not name.startswith("link")})
    project.write({"gradsight.toml": 'exclude = ["third_party/"]', ".gitignore": "build\n"})
    project.write({"third_party/own_settings/gradsight.toml": "", "tools/pyvenv.cfg": ""})
    (project.root / "link_out.py").symlink_to("../outside/net.py")
    (project.root / "link_in.py").symlink_to("third_party/net.py")
    (project.root / "linked").symlink_to("../outside")
    monkeypatch.chdir(project.root)
    return project


def workspace(project, *named, **options):
    paths = tuple(str((project.root / name).parent.resolve() / (project.root / name).name) for name in named)
    return Workspace(Options(named=paths, exclude=("by_option.py",), **options))


@pytest.mark.parametrize("named", ["", "main.py"])
def test_only_the_project_s_own_files_may_be_edited(project, named):
    editable = filter(workspace(project, named).may_edit, ["main.py", "own/net.py", *OTHERS])
    assert list(editable) == ["main.py", "own/net.py"]


def test_naming_the_very_file_allows_it(project):
    assert all(workspace(project, "main.py", name).may_edit(name) for name in OTHERS[:-1])
    assert not workspace(project, "third_party").may_edit("third_party/net.py")
    assert not workspace(project, "third_party/net.py", force_exclude=True).may_edit("third_party/net.py")


def test_a_workspace_that_is_reached_through_a_link_may_be_edited(project):
    (project.root.parent / "alias").symlink_to(project.root)
    alias = project.root.parent / "alias"
    assert Workspace(Options(named=(str(alias),))).may_edit(str(alias / "own/net.py"))


@pytest.mark.parametrize("named", [[], ["main.py"]], ids=["editor", "command"])
@pytest.mark.parametrize("analysed", [["main.py"], ["main.py", "third_party/net.py"]])
def test_the_finding_stays_and_says_why_it_has_no_fix(project, named, analysed):
    first = workspace(project, *named)
    (finding,) = first.over(first.sources).analyse(analysed).findings
    assert not finding.fixes
    assert finding.notes[-1].startswith("no fix is offered, as it would edit net.py, which is excluded")
    (finding,) = workspace(project, "main.py", "third_party/net.py").analyse(analysed).findings
    assert finding.fixes


def test_a_lesser_fix_is_not_applied_in_place_of_a_barred_one(project):
    def fix_in(name):
        return Fix(name, (Edit(Span(str(project.root / name), 0, 1, 1, 1, 1), ""),))

    fixes = tuple(map(fix_in, ["main.py", "build/net.py", "own/net.py"]))
    finding = Finding("r", Severity.ERROR, "m", Label(fixes[0].edits[0].span, ""), fixes=fixes)
    kept = EditPolicy(Configuration(Options()), (), [str(project.root)]).applied_to(finding).fixes
    assert [(fix.title, fix.needs_intent) for fix in kept] == [("main.py", False), ("own/net.py", True)]


def test_fix_leaves_an_excluded_file_alone(project):
    done = project.run("fix", "main.py", "--allow-unverified")
    assert done.returncode == 1 and "net.py, which is excluded" in done.stdout
    assert (project.root / "third_party/net.py").read_text() == NET
