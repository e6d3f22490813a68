"""Source in, flow out."""

from __future__ import annotations

import sys
from pathlib import Path

from gradsight.project.settings import Options
from gradsight.results.flow import Flow, NoFlow
from gradsight.workspace.snapshot import Workspace
from tests.harness.program import ENTRY, Files, written

PROGRAMS = Path(__file__).parent / "programs"
IMPORTS = "import torch\nfrom torch import nn\n"


def program(name: str) -> str:
    return (PROGRAMS / f"{name}.py").read_text(encoding="utf-8")


def workspace() -> Workspace:
    return Workspace(Options(python=sys.prefix, cache=False, jobs=1, raise_crashes=True))


def flow_of(files: Files | str, at: str | None = None, file: str = ENTRY) -> Flow:
    """`at` is some text on the line to ask for."""
    files = {ENTRY: files} if isinstance(files, str) else files
    line = None if at is None else files[file][: files[file].index(at)].count("\n") + 1
    with written(files) as folder:
        return workspace().flow(str(folder / file), line=line)


def backward_flows(files: Files) -> dict[tuple[str, int], Flow]:
    """By the file and line of each `backward()` call."""
    flows = {}
    with written(files) as folder:
        for file in files:
            try:
                workspace().flow(str(folder / file), line=1 << 30)
            except NoFlow as error:
                for line in {anchor.span.line for anchor in error.anchors if anchor.is_backward}:
                    flows[file, line] = workspace().flow(str(folder / file), line=line)
    return flows


# Each means something to DOT, Mermaid, Markdown, HTML or a terminal.
AWKWARD_NAMES = (
    'a"]; b -> c',
    "ends in \\",
    "\\N\\l",
    "<script>x</script>",
    "&amp; #quot; #35;",
    "__bold__ *it* `c`",
    "[link](x) ~~s~~",
    "direction LR",
    "style a:#f00;",
    "%%{init: {}}%%",
    "$$x^2$$ fa:fa-car",
    "end",
    "1) a --> b | c",
    "größe 重み 🙂",
    "\x1b[31mred\u202e",
)
AWKWARD = f"""{IMPORTS}
parts = nn.ModuleDict({{{", ".join(f"{name!r}: nn.Linear(2, 2)" for name in AWKWARD_NAMES)}}})
x = torch.ones(2)
{"".join(f"x = parts[{name!r}](x); " for name in AWKWARD_NAMES)}
x.sum().backward()
"""
