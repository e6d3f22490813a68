"""The process that analyses: a hover overtakes its other work, and it lives and dies with the server."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lsp.client import TIMEOUT, Client
from tests.lsp.editor import PUBLISH
from tests.lsp.programs import NON_LEAF, NON_LEAF_RULE, SLOW

pytestmark = pytest.mark.skipif(os.name != "posix", reason="finds the process with `ps`")


def worker_of(editor):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    (child,) = (
        pid for pid, parent in map(str.split, table.splitlines()) if int(parent) == editor.process.pid
    )
    return int(child)


def test_a_hover_is_answered_in_the_middle_of_the_whole_analysis(start, project):
    editor = start({})
    editor.diagnostics(editor.open(project / "loaded.py", NON_LEAF), NON_LEAF_RULE)
    uri = editor.open(project / "a.py", SLOW)
    assert "MulBackward0" in editor.hover(uri, "hidden =")
    assert uri not in [params["uri"] for params in editor.sent(PUBLISH)]
    editor.diagnostics(uri, NON_LEAF_RULE)


def test_a_crash_is_shown_on_the_file_and_the_next_edit_starts_another_worker(start, project):
    editor = start({})
    worker = worker_of(editor)
    os.kill(worker, signal.SIGSTOP)
    uri = editor.open(project / "a.py", NON_LEAF)
    hover = editor.start("textDocument/hover", editor.at(uri, "hidden ="))
    assert (
        editor.request("textDocument/hover", editor.at(uri, "loss") | {"textDocument": {"uri": "a:b"}})
        is None
    )
    os.kill(worker, signal.SIGKILL)
    assert editor.result(hover) is None
    (notice,) = editor.diagnostics(uri, None)
    assert "its analysis process ended with status -9" in notice["message"]
    editor.replace(uri, "* 2", "+ 2")
    assert "AddBackward0" in editor.hover(uri, "hidden =")
    editor.diagnostics(uri, NON_LEAF_RULE)


def test_the_worker_ends_when_the_server_is_killed(project):
    command = [sys.executable, "-m", "gradsight_server", "server"]
    client = Client(command, stderr=subprocess.PIPE)
    client.initialize([project], {})
    worker_of(client)
    client.process.kill()
    client.process.wait()
    log = client.process.stderr
    # Both write to this pipe, so it ends only when both have.
    assert subprocess.run(["cat"], stdin=log, capture_output=True, timeout=TIMEOUT).stdout == b""
    log.close()
    client.stop()


def test_no_module_is_imported_from_the_working_directory(project):
    for name in ("pickle", "json", "logging", "gradsight"):
        (project / f"{name}.py").write_text("open('imported', 'w')")
    client = Client([str(Path(sys.executable).with_name("gradsight")), "server"], cwd=project)
    client.initialize([project], {})
    document = {"uri": (project / "a.py").as_uri(), "languageId": "python", "version": 1, "text": NON_LEAF}
    client.notify("textDocument/didOpen", {"textDocument": document})
    (published,) = client.until(lambda: client.sent(PUBLISH))
    assert [each.get("code") for each in published["diagnostics"]] == [NON_LEAF_RULE]
    assert client.stop() == 0
    assert not (project / "imported").exists()
