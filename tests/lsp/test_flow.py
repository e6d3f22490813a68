"""The request behind the flow panel."""

from tests.lsp.editor import CAPABILITIES
from tests.lsp.programs import NETWORK

CUT = NETWORK.replace("loss.backward()", "extra = net.spare.argmax()\ntotal = loss + extra\ntotal.backward()")


def flow_at(editor, uri, text, **more):
    return editor.request("gradsight/flow", editor.at(uri, text) | more)


def test_a_flow_has_its_boxes_and_cuts_at_their_places(editor, project):
    uri = editor.open(project / "a.py", CUT)
    flow = flow_at(editor, uri, "total.backward")["flow"]
    assert flow["title"] == "total.backward()"
    (cut,) = (edge for edge in flow["edges"] if edge["kind"] == "cut")
    assert "argmax" in cut["reason"]
    assert (cut["place"]["uri"], cut["place"]["name"]) == (uri, "line 18")
    target = next(node for node in flow["nodes"] if node["id"] == flow["target"])
    assert (target["label"], target["state"]) == ("total", "non-leaf")
    assert flow_at(editor, uri, "extra\n")["flow"]["title"] == "extra"


def test_a_flow_says_what_it_assumes(editor, project):
    uri = editor.open(project / "a.py", "import torch\ndef step(x):\n    x.sum().backward()\n")
    assert "no caller" in flow_at(editor, uri, "x.sum().backward")["flow"]["assumes"][0]


def test_a_line_without_a_tensor_says_so_or_gives_way_to_the_last_backward(editor, project):
    uri = editor.open(project / "a.py", CUT)
    missing = flow_at(editor, uri, "import")
    assert missing["flow"] is None
    assert "total.backward()" in missing["problem"]
    last = flow_at(editor, uri, "import", orLast=True)
    assert last["anchor"]["range"]["start"] == editor.range(uri, "total.backward")["start"]


def test_a_client_with_the_panel_gets_its_lens_and_hears_of_each_analysis(start, project):
    editor = start(CAPABILITIES, initializationOptions={"flowPanel": True})
    uri = editor.open(project / "a.py", CUT)
    lens = editor.lenses(uri)[-2]
    assert lens["arguments"] == [{"uri": uri, "position": editor.range(uri, "total.backward")["start"]}]
    assert editor.request("textDocument/hover", editor.at(uri, "total ="))["onTensor"]
    assert "onTensor" not in editor.request("textDocument/hover", editor.at(uri, "net ="))
    editor.until(lambda: editor.sent("gradsight/didAnalyse"))


def test_a_closed_file_has_its_flow_from_the_disk_while_it_is_there(editor, project):
    (project / "a.py").write_text(CUT)
    uri = (project / "a.py").as_uri()
    editor.item(uri, CUT)
    assert flow_at(editor, uri, "total.backward")["flow"]["title"] == "total.backward()"
    (project / "a.py").unlink()
    editor.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": uri, "type": 3}]})
    assert flow_at(editor, uri, "total.backward")["problem"] == "The file has been moved or deleted."
