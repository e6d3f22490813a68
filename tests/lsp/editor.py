"""A scripted editor: keeps buffers, applies the server's edits and finds places by their text."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from textwrap import dedent
from typing import Any

from pygls.uris import to_fs_path

from tests.lsp.client import Client, Message

SERVER = [sys.executable, "-c", "from gradsight_server.lsp.server import serve; serve()"]
PUBLISH = "textDocument/publishDiagnostics"
CAPABILITIES = {
    "notebookDocument": {"synchronization": {}},
    "textDocument": {
        "hover": {"contentFormat": ["markdown"]},
        "codeAction": {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix"]}}},
    },
    "window": {"workDoneProgress": True, "showDocument": {"support": True}},
    "workspace": {
        "applyEdit": True,
        "configuration": True,
        "workspaceEdit": {"documentChanges": True},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
        "inlayHint": {"refreshSupport": True},
        "codeLens": {"refreshSupport": True},
    },
}
EVERYTHING = {"start": {"line": 0, "character": 0}, "end": {"line": 10_000, "character": 0}}


def source(text: str) -> str:
    return dedent(text).lstrip("\n")


class Editor(Client):
    def __init__(self, home: Path, folders: list[Path], capabilities: Message, **initialize: Any) -> None:
        self.log, self.cache = home / "server.log", home / "cache"
        with self.log.open("ab") as log:
            super().__init__(
                SERVER, stderr=log, cwd=home, env=os.environ | {"XDG_CACHE_HOME": str(self.cache)}
            )
        self.buffers: dict[str, str] = {}
        self.versions: dict[str, int] = {}
        self.settings: Message = {}
        self.handlers["workspace/configuration"] = lambda params: [self.settings for _ in params["items"]]
        self.handlers["workspace/applyEdit"] = lambda params: {"applied": self.apply(params["edit"])}
        self.handlers["window/showDocument"] = lambda _: {"success": True}
        self.capabilities = self.initialize(folders, capabilities, **initialize)

    def open(self, place: Path | str, text: str) -> str:
        uri = place if isinstance(place, str) else place.as_uri()
        self.notify("textDocument/didOpen", {"textDocument": self.item(uri, text)})
        return uri

    def item(self, uri: str, text: str, language: str = "python") -> Message:
        self.buffers[uri], self.versions[uri] = text, self.versions.get(uri, 0) + 1
        return {"uri": uri, "languageId": language, "version": self.versions[uri], "text": text}

    def close(self, uri: str) -> None:
        self.notify("textDocument/didClose", {"textDocument": {"uri": uri}})

    def replace(self, uri: str, old: str, new: str) -> None:
        document, changes = self.changed(uri, old, new)
        self.notify("textDocument/didChange", {"textDocument": document, "contentChanges": changes})

    def changed(self, uri: str, old: str, new: str) -> tuple[Message, list[Message]]:
        change = {"range": self.range(uri, old), "text": new}
        self.buffers[uri] = self.buffers[uri].replace(old, new, 1)
        self.versions[uri] += 1
        return {"uri": uri, "version": self.versions[uri]}, [change]

    def apply(self, edit: Message) -> bool:
        """For ASCII text."""
        for change in edit["documentChanges"]:
            uri = change["textDocument"]["uri"]
            if change["textDocument"]["version"] is None:
                self.open(uri, Path(to_fs_path(uri)).read_text())
            else:
                assert change["textDocument"]["version"] == self.versions[uri]
            lines = self.buffers[uri].splitlines(keepends=True)
            text = self.buffers[uri]
            for each in reversed(change["edits"]):
                start, end = (
                    len("".join(lines[: each["range"][side]["line"]])) + each["range"][side]["character"]
                    for side in ("start", "end")
                )
                text = text[:start] + each["newText"] + text[end:]
            self.replace(uri, self.buffers[uri], text)
        return True

    def configure(self, **settings: Any) -> None:
        self.settings = settings
        self.notify("workspace/didChangeConfiguration", {"settings": None})

    def range(self, uri: str, text: str) -> Message:
        """Of the first occurrence, in the units that the server chose."""
        codec, width = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}[
            self.capabilities["positionEncoding"]
        ]

        def position(offset: int) -> Message:
            lines = self.buffers[uri][:offset].split("\n")
            return {"line": len(lines) - 1, "character": len(lines[-1].encode(codec)) // width}

        start = self.buffers[uri].index(text)
        return {"start": position(start), "end": position(start + len(text))}

    def at(self, uri: str, text: str) -> Message:
        return {"textDocument": {"uri": uri}, "position": self.range(uri, text)["start"]}

    def hover(self, uri: str, text: str) -> str | None:
        answer = self.request("textDocument/hover", self.at(uri, text))
        return answer and answer["contents"]["value"]

    def hints(self, uri: str) -> dict[int, str]:
        """By line, from 1."""
        hints = self.request("textDocument/inlayHint", {"textDocument": {"uri": uri}, "range": EVERYTHING})
        return {hint["position"]["line"] + 1: hint["label"] for hint in hints}

    def lenses(self, uri: str) -> list[Message]:
        return [
            lens["command"] for lens in self.request("textDocument/codeLens", {"textDocument": {"uri": uri}})
        ]

    def actions(self, uri: str, text: str, **context: Any) -> list[Message]:
        where = {"textDocument": {"uri": uri}, "range": self.range(uri, text)}
        return self.request("textDocument/codeAction", where | {"context": {"diagnostics": [], **context}})

    def action(self, uri: str, text: str, title: str) -> Message:
        return next(action for action in self.actions(uri, text) if action["title"].startswith(title))

    def run(self, command: Message) -> None:
        self.request("workspace/executeCommand", {key: command[key] for key in ("command", "arguments")})

    def messages(self) -> list[str]:
        return [params["message"] for params in self.sent("window/showMessage")]

    def questions(self) -> list[str]:
        return [params["message"] for params in self.sent("window/showMessageRequest")]

    def diagnostics(self, uri: str, *rules: str | None) -> list[Message]:
        """Waits until those last pushed are for the current version and have exactly these rules."""

        def latest() -> Message | None:
            last = next((params for params in reversed(self.sent(PUBLISH)) if params["uri"] == uri), None)
            current = last and last.get("version", self.versions[uri]) == self.versions[uri]
            return (
                last if current and tuple(each.get("code") for each in last["diagnostics"]) == rules else None
            )

        return self.until(latest)["diagnostics"]
