"""Notebooks that are Python files, and cells whose language has another name."""

from tests.cli.project import BUG, RULE
from tests.source.test_marimo import MAKE, TRAIN, marimo


def test_a_marimo_notebook_has_findings_hovers_and_hints_at_its_own_lines(editor, project):
    text = marimo("print(loss, trial.grad)", TRAIN, MAKE)
    uri = editor.open(project / "flow.py", text)
    assert "MulBackward0" in editor.hover(uri, "trial.sum")
    (found,) = editor.diagnostics(uri, RULE)
    assert found["range"] == editor.range(uri, "trial.grad")
    assert editor.hints(uri)[editor.range(uri, "trial = ")["start"]["line"] + 1] == "non-leaf"


def test_a_script_with_cells_has_hovers_behind_its_magics(editor, project):
    uri = editor.open(project / "cells.py", "# %%\n!ls (\n" + BUG.replace("trial = ", "%time trial = "))
    assert "CloneBackward0" in editor.hover(uri, "trial = ")
    (found,) = editor.diagnostics(uri, RULE)
    assert found["relatedInformation"][0]["location"]["range"] == editor.range(uri, "start.clone()")


def test_a_cell_s_language_is_read_as_by_the_command(editor, project):
    cells = {"cell:spark": ("pyspark", BUG), "cell:sage": ("sage", "y = x^2")}
    notebook = {"uri": (project / "k.ipynb").as_uri(), "version": 0, "notebookType": "jupyter-notebook"}
    editor.notify(
        "notebookDocument/didOpen",
        {
            "notebookDocument": notebook | {"cells": [{"kind": 2, "document": uri} for uri in cells]},
            "cellTextDocuments": [
                editor.item(uri, text, language) for uri, (language, text) in cells.items()
            ],
        },
    )
    assert editor.diagnostics("cell:spark", RULE) and editor.diagnostics("cell:sage", "unchecked-cell")
    for uri, text, can_ignore in (("cell:spark", "trial.grad", True), ("cell:sage", "y = ", False)):
        titles = [action["title"].lower() for action in editor.actions(uri, text)]
        assert any("ignore" in title for title in titles) == can_ignore
    editor.notify("notebookDocument/didClose", {"notebookDocument": notebook, "cellTextDocuments": []})
    editor.diagnostics("cell:spark")
    editor.buffers.clear()
