"""Diagnostics within a file and across files, folders and configuration."""

import shutil
from pathlib import Path

from pygls.uris import to_fs_path

from tests.cli.project import Project
from tests.configs import programs
from tests.lsp.editor import CAPABILITIES, PUBLISH, source
from tests.lsp.programs import CALLER, CRASHING_MODEL, NON_LEAF, NON_LEAF_RULE

MODEL = "def prepare(value):\n    result = value * 2\n    return result\n"
TRAIN = source("""
    import torch
    from model import prepare

    hidden = prepare(torch.ones(3, requires_grad=True))
    hidden.sum().backward()
    print(hidden.grad)
""")


def changed_on_disk(editor, path: Path, text: str) -> None:
    path.write_text(text)
    editor.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": path.as_uri(), "type": 2}]})


def test_a_diagnostic_has_its_cause_its_help_and_a_page_for_its_rule(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF)
    (found,) = editor.diagnostics(uri, NON_LEAF_RULE)
    assert (found["severity"], found["source"], found["range"]) == (
        2,
        "gradsight",
        editor.range(uri, "hidden.grad"),
    )
    assert "\nhelp: " in found["message"]
    assert found["relatedInformation"][0]["location"]["range"]["start"]["line"] == 3
    assert "retain_grad" in Path(to_fs_path(found["codeDescription"]["href"])).read_text()
    assert not list(project.iterdir())
    editor.close(uri)
    editor.diagnostics(uri)
    del editor.buffers[uri]


def test_a_burst_of_edits_publishes_only_for_the_last(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF)
    editor.diagnostics(uri, NON_LEAF_RULE)
    editor.received.clear()
    for _ in range(20):
        editor.replace(uri, "import", "\nimport")
    editor.replace(uri, "hidden.grad", "weight.grad")
    editor.diagnostics(uri)
    assert [params["version"] for params in editor.sent(PUBLISH) if params["uri"] == uri] == [
        editor.versions[uri]
    ]


def test_a_client_that_pulls_is_asked_to_pull_again_and_gets_nothing_pushed(start, project):
    editor = start(
        {"textDocument": {"diagnostic": {}}, "workspace": {"diagnostics": {"refreshSupport": True}}}
    )
    assert editor.capabilities["diagnosticProvider"]["interFileDependencies"]
    uri = editor.open(project / "a.py", NON_LEAF)
    report = editor.request("textDocument/diagnostic", {"textDocument": {"uri": uri}})
    assert [each["code"] for each in report["items"]] == [NON_LEAF_RULE]
    editor.until(lambda: editor.sent("workspace/diagnostic/refresh"))
    assert not editor.sent(PUBLISH)


def test_an_unsaved_edit_to_either_file_refreshes_the_other(editor, project):
    (project / "model.py").write_text(MODEL)
    train, model = editor.open(project / "train.py", TRAIN), editor.open(project / "model.py", MODEL)
    (found,) = editor.diagnostics(train, NON_LEAF_RULE)
    assert found["relatedInformation"][0]["location"]["uri"] == model
    editor.replace(model, "value * 2", "value")
    editor.diagnostics(train)
    assert "`requires_grad` **True**" in editor.hover(model, "result =")
    editor.replace(train, ", requires_grad=True", "")
    assert "`requires_grad` **False**" in editor.hover(model, "result =")


def test_a_file_is_understood_through_a_caller_that_is_not_open(editor, project):
    (project / "train.py").write_text(TRAIN)
    model = editor.open(project / "model.py", MODEL)
    assert "MulBackward0" in editor.hover(model, "result =")
    (at_cause,) = editor.diagnostics(model, NON_LEAF_RULE)
    assert "(train.py:6)" in at_cause["message"]
    editor.open(project / "train.py", TRAIN)
    editor.diagnostics(model)


def test_a_config_file_that_the_program_reads_is_watched(editor, project):
    Project(project).write(programs.FILES)
    train = editor.open(project / "train.py", programs.TRAIN)
    editor.diagnostics(train)
    changed_on_disk(editor, project / "conf/model/net.yaml", programs.BROKEN)
    editor.diagnostics(train, "everything-frozen")


def test_watched_files_and_the_configuration_are_reread(editor, project):
    (project / "model.py").write_text(MODEL)
    train = editor.open(project / "train.py", TRAIN)
    editor.diagnostics(train, NON_LEAF_RULE)
    changed_on_disk(editor, project / "model.py", MODEL.replace(" * 2", ""))
    editor.diagnostics(train)
    changed_on_disk(editor, project / "model.py", MODEL)
    editor.diagnostics(train, NON_LEAF_RULE)
    changed_on_disk(editor, project / "gradsight.toml", f'ignore = ["{NON_LEAF_RULE}"]\n')
    editor.diagnostics(train)
    changed_on_disk(editor, project / "gradsight.toml", "ignroe = []\n")
    (problem,) = editor.diagnostics(train, None)
    assert "gradsight.toml" in problem["message"]
    assert not editor.messages()


def test_folders_keep_their_own_modules_and_an_untitled_file_sees_the_first(start, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for folder, model in ((first, MODEL), (second, MODEL.replace(" * 2", ""))):
        folder.mkdir()
        (folder / "model.py").write_text(model)
    editor = start(CAPABILITIES, [first, second])
    editor.diagnostics(editor.open(first / "train.py", TRAIN), NON_LEAF_RULE)
    editor.diagnostics(editor.open(second / "train.py", TRAIN))
    editor.diagnostics(editor.open("untitled:Untitled-1", TRAIN), NON_LEAF_RULE)
    (registration,) = editor.sent("client/registerCapability")[0]["registrations"]
    assert {"globPattern": "**/gradsight.toml"} in registration["registerOptions"]["watchers"]

    removed = [{"uri": first.as_uri(), "name": "first"}]
    editor.notify("workspace/didChangeWorkspaceFolders", {"event": {"added": [], "removed": removed}})
    editor.diagnostics(editor.open("untitled:Untitled-2", TRAIN))


def test_a_crash_in_a_closed_file_shows_at_the_call_and_names_it_once_open(editor, project):
    (project / "model.py").write_text(CRASHING_MODEL)
    train = editor.open(project / "train.py", CALLER)
    (at_call,) = editor.diagnostics(train, "needs-detach")
    assert at_call["range"] == editor.range(train, "net(torch.ones(2))")
    assert "(model.py:5)" in at_call["message"]
    (at_crash,) = editor.diagnostics(editor.open(project / "model.py", CRASHING_MODEL), "needs-detach")
    assert "\nreached from train.py:4\n" in at_crash["message"]
    assert at_crash["relatedInformation"][-1]["location"] == {"uri": train, "range": at_call["range"]}
    editor.diagnostics(train)


def test_a_document_without_a_tab_counts_as_closed(editor, project):
    model, train = editor.open(project / "model.py", MODEL), editor.open(project / "train.py", TRAIN)
    editor.diagnostics(train, NON_LEAF_RULE)
    editor.notify("gradsight/didHide", {"uris": [train]})
    editor.diagnostics(train)
    assert "MulBackward0" not in (editor.hover(model, "result =") or "")
    editor.replace(train, "import", "\nimport")
    editor.notify("gradsight/didHide", {"uris": []})
    assert editor.diagnostics(train, NON_LEAF_RULE)[0]["range"] == editor.range(train, "hidden.grad")


def test_a_folder_of_callers_may_go_and_come_back(editor, project, tmp_path):
    files = {"gradsight.toml": 'source-roots = ["."]\n', "model.py": MODEL, "scripts/deep/train.py": TRAIN}
    Project(project).write(files)
    model, folder = editor.open(project / "model.py", MODEL), project / "scripts"
    editor.diagnostics(model, NON_LEAF_RULE)
    shutil.move(folder, tmp_path / "away")
    editor.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": folder.as_uri(), "type": 3}]})
    editor.diagnostics(model)
    shutil.move(tmp_path / "away", folder)
    editor.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": folder.as_uri(), "type": 1}]})
    editor.diagnostics(model, NON_LEAF_RULE)


def test_a_caller_that_appears_among_data_files_counts(editor, project):
    data = {f"{folder}/{number}/sample.npy": "" for folder in ("data", "runs") for number in range(40)}
    Project(project).write({"gradsight.toml": "", "model.py": MODEL, **data})
    model, watched, unwatched = project / "model.py", project / "data/7/train.py", project / "runs/7/train.py"
    model = editor.open(model, MODEL)
    editor.diagnostics(model)
    changed_on_disk(editor, watched, TRAIN)
    editor.diagnostics(model, NON_LEAF_RULE)
    changed_on_disk(editor, watched, "")
    editor.diagnostics(model)
    unwatched.write_text(TRAIN)
    editor.close(editor.open(unwatched, TRAIN))
    editor.diagnostics(model, NON_LEAF_RULE)


# Its first run is long. The second mistake shows only in the run without the option's default.
TWO_RUNS = (
    "import argparse, torch\n"
    "parser = argparse.ArgumentParser()\n"
    "parser.add_argument('--twice', action='store_true')\n"
    "args = parser.parse_args()\n" + "n = 0\n" * 1000 + "weight = torch.ones(2, requires_grad=True)\n"
    "weight += 1\n"
    "if args.twice:\n"
    "    torch.ones(2, requires_grad=True).exp().numpy()\n"
)


def test_a_new_finding_of_a_long_program_shows_before_its_other_runs_end(editor, project):
    def published(version):
        sent = (each for each in editor.sent(PUBLISH) if each.get("version") == version)
        return [[found["code"] for found in each["diagnostics"]] for each in sent]

    both = ["inplace-on-leaf", "needs-detach"]
    uri = editor.open(project / "a.py", TWO_RUNS)
    editor.diagnostics(uri, *both)
    assert published(1) == [both[:1], both]
    editor.replace(uri, "weight += 1", "weight += 2")
    editor.diagnostics(uri, *both)
    assert published(2) == [both]
