import pytest

from tests.lsp.programs import NON_LEAF_RULE

MARKUP, CODE = 1, 2
CELLS = {
    "cell:title": (MARKUP, "markdown", "# Not = Python ("),
    "cell:make": (
        CODE,
        "python",
        "%matplotlib inline\n!ls\nimport torch\nweight = torch.ones(3, requires_grad=True)",
    ),
    "cell:query": (CODE, "sql", "weight = 1"),
    "cell:train": (CODE, "python", "%%time\nhidden = weight * 2\nhidden.sum().backward()"),
    "cell:read": (CODE, "python", "print(hidden.grad)"),
}


@pytest.fixture
def change(editor, project):
    """Opens the notebook, and gives a function that changes its cells."""
    notebook = {"uri": (project / "a.ipynb").as_uri(), "version": 0}
    cells = [{"kind": kind, "document": uri} for uri, (kind, _, _) in CELLS.items()]
    editor.notify(
        "notebookDocument/didOpen",
        {
            "notebookDocument": notebook | {"notebookType": "jupyter-notebook", "cells": cells},
            "cellTextDocuments": [
                editor.item(uri, text, language) for uri, (_, language, text) in CELLS.items()
            ],
        },
    )
    yield lambda **cells: editor.notify(
        "notebookDocument/didChange", {"notebookDocument": notebook, "change": {"cells": cells}}
    )
    editor.notify("notebookDocument/didClose", {"notebookDocument": notebook, "cellTextDocuments": []})
    editor.diagnostics("cell:read")
    editor.buffers.clear()


def test_cells_are_one_program(editor, change):
    (found,) = editor.diagnostics("cell:read", NON_LEAF_RULE)
    assert found["range"] == editor.range("cell:read", "hidden.grad")
    cause = found["relatedInformation"][0]["location"]
    assert (cause["uri"], cause["range"]["start"]["line"]) == ("cell:train", 1)
    assert "[cell 2, line 4](cell:make)" in editor.hover("cell:read", "hidden")
    assert editor.hints("cell:train") == {2: "non-leaf"}
    assert editor.hover("cell:query", "weight") is None


def test_an_edit_to_one_cell_refreshes_another(editor, change):
    editor.diagnostics("cell:read", NON_LEAF_RULE)
    document, changes = editor.changed("cell:train", " * 2", "")
    change(textContent=[{"document": document, "changes": changes}])
    editor.diagnostics("cell:read")


def test_cells_count_in_document_order_as_they_come_move_and_go(editor, change):
    cell = {"kind": CODE, "document": "cell:new"}
    opened = [editor.item("cell:new", "hidden = weight")]
    editor.diagnostics("cell:read", NON_LEAF_RULE)
    change(structure={"array": {"start": 4, "deleteCount": 0, "cells": [cell]}, "didOpen": opened})
    editor.diagnostics("cell:read")
    swapped = [cell, {"kind": CODE, "document": "cell:train"}]
    change(structure={"array": {"start": 3, "deleteCount": 2, "cells": swapped}})
    editor.diagnostics("cell:read", NON_LEAF_RULE)
    change(structure={"array": {"start": 4, "deleteCount": 1}, "didClose": [{"uri": "cell:train"}]})
    editor.close("cell:train")  # as VS Code does too
    assert "`is_leaf` **True**" in editor.hover("cell:read", "hidden")


@pytest.mark.torch
def test_a_cell_is_probed_with_the_cells_before_it(editor, change):
    editor.run(editor.action("cell:train", "hidden =", "Probe this line")["command"])
    assert "MulBackward0" in editor.messages()[-1]


@pytest.mark.torch
def test_a_run_of_a_notebook_follows_its_cells(editor, change):
    editor.run({"command": "gradsight.run", "arguments": ["cell:train"]})
    note = {"array": {"start": 0, "deleteCount": 0, "cells": [{"kind": CODE, "document": "cell:new"}]}}
    change(structure=note | {"didOpen": [editor.item("cell:new", "# a note")]})
    assert editor.hints("cell:train") == {2: "non-leaf, |grad| 1.7"}
