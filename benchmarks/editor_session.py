"""A language server with files open, driven as an editor would. Not for Windows."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.command import ENVIRONMENT
from tests.lsp.client import Client, Message, ResponseError

_CAPABILITIES = {
    "textDocument": {"hover": {"contentFormat": ["markdown"]}},
    "workspace": {"codeLens": {"refreshSupport": True}},
}
_TIMEOUT_SECONDS = 600
_SETTLING_SECONDS = 0.2  # for the system to take back the memory of the last server


class Session:
    """Hovers and edits are in the last of the open files, at the line that starts with the given text."""

    def __init__(self, command: Sequence[str], folder: Path, names: Sequence[str]) -> None:
        # Every server sees this environment, and so the same torch.
        search_path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = ENVIRONMENT | {"VIRTUAL_ENV": sys.prefix, "PATH": search_path}
        self.client = Client(
            command, cwd=folder, env=environment, stderr=subprocess.DEVNULL, start_new_session=True
        )
        self.client.timeout = _TIMEOUT_SECONDS
        self.client.initialize([folder], _CAPABILITIES)
        for name in names:
            self.uri, text = (folder / name).as_uri(), (folder / name).read_text()
            document = {"uri": self.uri, "languageId": "python", "version": 0, "text": text}
            self.client.notify("textDocument/didOpen", {"textDocument": document})
        self.version, self._lines = 0, text.split("\n")

    def hover(self, start: str) -> str:
        """Asks until there is an answer: a server may refuse while it is busy."""
        question = {"textDocument": {"uri": self.uri}, "position": self._position(start)}
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                if answer := self.client.request("textDocument/hover", question):
                    return str(answer["contents"])
            except ResponseError:
                pass
            time.sleep(0.002)
        raise TimeoutError(f"no hover on `{start}`")

    def edit(self, start: str, rest: str) -> None:
        """Replaces what follows `start` on its line."""
        self.version += 1
        first = self._position(start)
        end = first | {"character": len(self._lines[first["line"]])}
        self._lines[first["line"]] = " " * first["character"] + start + rest
        change = {"range": {"start": first, "end": end}, "text": start + rest}
        document = {"uri": self.uri, "version": self.version}
        self.notify("textDocument/didChange", {"textDocument": document, "contentChanges": [change]})

    def notify(self, method: str, params: Message) -> None:
        """Forgets what the server has sent, so that the next wait is for its answer to this."""
        self.client.received.clear()
        self.client.notify(method, params)

    def diagnostics(self) -> list[Message]:
        """Waits for those of the latest version."""

        def published() -> list[Message]:
            sent = self.client.sent("textDocument/publishDiagnostics")
            return [each for each in sent if (each["uri"], each.get("version")) == (self.uri, self.version)]

        return self.client.until(published)[-1]["diagnostics"]

    def caught_up(self) -> None:
        """gradsight asks for a refresh once it has analysed every open file."""
        self.client.until(lambda: self.client.sent("workspace/codeLens/refresh"))

    def megabytes(self) -> float:
        """The resident memory of the server and its direct children."""
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
        rows = [[int(number) for number in row.split()] for row in table.splitlines()]
        return sum(rss for pid, parent, rss in rows if self.client.process.pid in (pid, parent)) / 1024

    def _position(self, start: str) -> dict[str, int]:
        line = next(number for number, text in enumerate(self._lines) if text.lstrip().startswith(start))
        return {"line": line, "character": self._lines[line].index(start)}


@contextmanager
def opened(command: Sequence[str], folder: Path, *names: str) -> Iterator[Session]:
    session = Session(command, folder, names)
    try:
        yield session
    finally:
        # With its children: jedi's would keep a core busy while the next server starts.
        os.killpg(session.client.process.pid, signal.SIGKILL)
        session.client.process.wait()
        time.sleep(_SETTLING_SECONDS)
