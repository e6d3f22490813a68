"""Records small programs, as `gradsight run` does, with one warm worker for all tests."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from pathlib import Path

from gradsight.project.settings import Options
from gradsight.results.findings import Evidence, Finding, Severity
from gradsight.workspace.repair import Repairer
from gradsight.workspace.runs import RunReport, folded, run_program
from gradsight.workspace.snapshot import Workspace

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"

# The source does not show which class this gives, so only a run can tell what trains.
NET = """
build = eval("nn.Sequential")
net = build(eval("nn.Linear")(3, 4), nn.Tanh(), eval("nn.Linear")(4, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
"""


def loop(loss: str = "net(x).square().mean()", passes: int = 6) -> str:
    lines = ["opt.zero_grad()", f"loss = {loss}", "loss.backward()", "opt.step()"]
    return "\n    ".join([f"for i, x in enumerate(torch.randn({passes}, 5, 3)):", *lines])


def observed(report: RunReport) -> list[Finding]:
    """The errors and warnings that the run itself showed."""
    findings = report.analysis.findings
    return [f for f in findings if f.evidence is not Evidence.INFERRED and f.severity is not Severity.HINT]


def table(report: RunReport) -> dict[str, str]:
    return {group.pattern: group.state.value for group in folded(report.parameters)}


@dataclass
class Runs:
    repairer: Repairer
    folder: Path

    @property
    def path(self) -> str:
        return str(self.folder / "main.py")

    @property
    def workspace(self) -> Workspace:
        cache = str(self.folder / "cache")
        return Workspace(Options(raise_crashes=True, cache=True, cache_folder=cache))

    def write(self, *parts: str) -> None:
        text = "".join(textwrap.dedent(part).strip("\n") + "\n" for part in parts)
        Path(self.path).write_text(HEADER + text)

    def record(self, *parts: str, steps: int = 0, **options) -> RunReport:
        self.write(*parts)
        repairer = self.repairer.with_options(self.repairer._options._replace(**options))
        return run_program(self.workspace, repairer, self.path, steps=steps)

    def text_at(self, span) -> str:
        return self.workspace.sources.read(span.path).text_at(span)

    def places(self, finding: Finding) -> list[str]:
        """The source text of its place, then of those that it points to."""
        return [self.text_at(label.span) for label in (finding.primary, *finding.related)]
