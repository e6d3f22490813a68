from pathlib import Path

import pytest

from tests.lsp.editor import CAPABILITIES, Editor


@pytest.fixture
def project(tmp_path) -> Path:
    folder = tmp_path.resolve() / "my prøject"
    folder.mkdir()
    return folder


@pytest.fixture
def start(tmp_path, project):
    """Starts a server of the test's own."""
    started = []

    def start(capabilities=CAPABILITIES, folders=(project,), **initialize) -> Editor:
        started.append(Editor(tmp_path, list(folders), capabilities, **initialize))
        return started[-1]

    yield start
    for editor in started:
        editor.stop()


@pytest.fixture(scope="session")
def shared_editor(tmp_path_factory):
    home = tmp_path_factory.mktemp("editor")
    editor = Editor(home, [home], CAPABILITIES)
    yield editor
    assert editor.stop() == 0


@pytest.fixture
def editor(shared_editor):
    """A server that the tests share, to save a start each. It must log no failure."""
    shared_editor.configure()
    shared_editor.received.clear()
    handlers, logged = dict(shared_editor.handlers), len(shared_editor.log.read_text())
    yield shared_editor
    shared_editor.handlers = handlers
    for uri in shared_editor.buffers:
        shared_editor.close(uri)
    shared_editor.buffers.clear()
    assert "ERROR" not in shared_editor.log.read_text()[logged:]
