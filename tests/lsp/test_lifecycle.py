"""The server outlives bad requests, never blocks, and ends with its client."""

import subprocess
import sys

import pytest

from tests.lsp.client import TIMEOUT, Client, ResponseError
from tests.lsp.editor import SERVER
from tests.lsp.programs import NON_LEAF, SLOW

INVALID_PARAMS, METHOD_NOT_FOUND, INTERNAL_ERROR = -32602, -32601, -32603
INVALID_REQUEST, NOT_INITIALIZED = -32600, -32002
CANCELLED, CONTENT_MODIFIED = -32800, -32801


def error_of(editor, number):
    with pytest.raises(ResponseError) as raised:
        editor.result(number)
    return raised.value.code


def test_a_failing_request_is_answered_and_logged_and_the_server_lives_on(start, project):
    editor = start()
    assert error_of(editor, editor.start("textDocument/hover", {"position": "here"})) == INVALID_PARAMS
    assert error_of(editor, editor.start("no/suchMethod", {})) == METHOD_NOT_FOUND
    assert error_of(editor, editor.start("gradsight/status", {})) == INTERNAL_ERROR
    editor.close("file:///never/opened.py")
    editor.process.stdin.write(b"Content-Length: 3\r\n\r\n{{{")
    assert "MulBackward0" in editor.hover(editor.open(project / "a.py", NON_LEAF), "hidden =")
    assert "Traceback" in editor.log.read_text()
    assert not editor.messages()


def test_a_document_that_is_not_open_has_no_answers(editor, project):
    (project / "a.py").write_text(NON_LEAF)
    where = {"textDocument": {"uri": (project / "a.py").as_uri()}, "position": {"line": 3, "character": 0}}
    assert editor.request("textDocument/hover", where) is None


def test_a_request_that_waits_for_the_analysis_can_be_cancelled_or_overtaken(editor, project):
    uri = editor.open(project / "a.py", SLOW)
    cancelled, overtaken = (editor.start("textDocument/hover", editor.at(uri, "hidden =")) for _ in range(2))
    editor.notify("$/cancelRequest", {"id": cancelled})
    editor.replace(uri, SLOW, NON_LEAF.replace("* 2", "+ 2"))
    assert error_of(editor, cancelled) == CANCELLED
    assert error_of(editor, overtaken) == CONTENT_MODIFIED
    assert "AddBackward0" in editor.hover(uri, "hidden =")


def test_exit_without_shutdown_has_status_1(start):
    editor = start()
    editor.notify("exit")
    assert editor.process.wait(TIMEOUT) == 1


def test_it_ends_when_its_input_closes_during_an_analysis(start, project):
    editor = start({})
    editor.start("textDocument/hover", editor.at(editor.open(project / "a.py", SLOW), "hidden ="))
    editor.process.stdin.close()
    assert editor.process.wait(TIMEOUT) == 1


def test_it_ends_when_the_clients_process_does(start, project):
    with subprocess.Popen(
        [sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE
    ) as client:
        editor = start(processId=client.pid)
        editor.hover(editor.open(project / "a.py", NON_LEAF), "hidden =")
    assert editor.process.wait(TIMEOUT) == 1


def test_requests_are_refused_before_initialize_and_after_shutdown(project):
    client = Client(SERVER)
    where = {"textDocument": {"uri": "untitled:1"}, "position": {"line": 3, "character": 0}}
    early = {"uri": "untitled:1", "languageId": "python", "version": 1, "text": NON_LEAF}
    client.notify("textDocument/didOpen", {"textDocument": early})
    assert error_of(client, client.start("textDocument/hover", where)) == NOT_INITIALIZED
    client.initialize([project], {})
    assert client.request("textDocument/hover", where) is None
    assert error_of(client, client.start("initialize", {"capabilities": {}})) == INVALID_REQUEST
    client.request("shutdown")
    assert error_of(client, client.start("textDocument/hover", where)) == INVALID_REQUEST
    client.notify("exit")
    assert client.process.wait(TIMEOUT) == 0


@pytest.mark.torch
def test_shutdown_during_a_probe_is_clean(start, project):
    editor = start()
    uri = editor.open(project / "a.py", f"import time\ntime.sleep(50)\n{NON_LEAF}")
    editor.start("workspace/executeCommand", editor.action(uri, "hidden.grad", "Verify")["command"])
    editor.until(lambda: editor.sent("$/progress"))
    assert editor.stop() == 0
    assert "ERROR" not in editor.log.read_text()
