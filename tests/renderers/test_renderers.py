"""Real Graphviz and Mermaid draw the output, and show every name as the user wrote it."""

import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gradsight_server.cli.graphs.dot import as_dot
from gradsight_server.cli.graphs.mermaid import as_mermaid
from gradsight_server.cli.graphs.view import View, expanded
from gradsight_server.cli.terminal import printable
from tests.flow.flows import AWKWARD, AWKWARD_NAMES, flow_of, program

MERMAID = Path(__file__).parent / "node_modules/mermaid/dist/cli.js"
RENDERERS = {
    "dot": (as_dot, ["dot", "-Tsvg"]),
    "mermaid": (as_mermaid, ["node", str(MERMAID), "render", "--format", "svg", "--warnings"]),
}
each_renderer = pytest.mark.parametrize("renderer", RENDERERS)


def squeezed(text):
    """Mermaid wraps long lines."""
    return "".join(text.replace("\N{ZERO WIDTH SPACE}", "").split())


def drawn_text(view, renderer):
    write, command = RENDERERS[renderer]
    done = subprocess.run(command, input=write(view), capture_output=True, encoding="utf-8", timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    svg = ElementTree.fromstring(done.stdout)
    assert not svg.findall(".//{*}script") + svg.findall(".//{*}a") + svg.findall(".//{*}img")
    texts = svg.findall(".//{*}text") + svg.findall(".//{*}foreignObject")
    return squeezed("".join(part for text in texts for part in text.itertext()))


@each_renderer
@pytest.mark.parametrize(
    ("name", "everything"), [("dead_term", True), ("gan", True), ("resnet", False), ("gpt", False)]
)
def test_every_box_and_cut_is_drawn(renderer, name, everything):
    view = View(expanded(flow_of(program(name)), (), everything))
    text = drawn_text(view, renderer)
    for box in view.boxes.values():
        assert squeezed("".join(view.lines(box))) in text
    for edge in view.edges:
        assert edge.reason in text
    assert squeezed(view.flow.summary) in text


@each_renderer
@pytest.mark.parametrize("everything", [False, True], ids=["as boxes", "as frames"])
def test_names_are_shown_and_not_obeyed(renderer, everything):
    flow = expanded(flow_of(AWKWARD), ["parts"], everything)
    text = drawn_text(View(flow), renderer)
    assert [name for name in AWKWARD_NAMES if squeezed(printable(name)) not in text] == []
