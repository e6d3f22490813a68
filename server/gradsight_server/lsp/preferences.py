"""The editor's own settings, under `gradsight`. The project's come from its configuration file."""

from __future__ import annotations

import asyncio
import logging
import os
from typing import Any, NamedTuple

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from gradsight.workspace.environment import find_command
from gradsight_server.lsp.documents import OpenFile, path_of

logger = logging.getLogger(__name__)

SECTION = "gradsight"
_INLAY_HINTS = ("changes", "all", "off")
_ANSWER_SECONDS = 5


class Preferences(NamedTuple):
    python: str | None = None  # overrides the configuration file
    default_python: str | None = None  # what the editor found; the configuration file overrides it
    inlay_hints: str = "changes"
    code_lens: bool = True
    allow_gpu: bool = False


def parse(settings: object, folder: str) -> Preferences:
    """A value of the wrong kind is logged, and its default stands."""
    defaults = Preferences()
    inlay_hints = _setting(settings, "inlayHints", defaults.inlay_hints)
    if inlay_hints not in _INLAY_HINTS:
        logger.warning(
            "gradsight.inlayHints is %r; it must be one of %s", inlay_hints, ", ".join(_INLAY_HINTS)
        )
        inlay_hints = defaults.inlay_hints
    return Preferences(
        python=_interpreter(_setting(settings, "python", ""), folder),
        default_python=_interpreter(_setting(settings, "defaultPython", ""), folder),
        inlay_hints=inlay_hints,
        code_lens=_setting(settings, "codeLens", defaults.code_lens),
        allow_gpu=_setting(settings, "probe.allowGpu", defaults.allow_gpu),
    )


def lookup(data: object, key: str) -> Any:
    """The value under a dotted key of some JSON, or `None`."""
    for part in key.split("."):
        data = data.get(part) if isinstance(data, dict) else None
    return data


def _setting(settings: object, key: str, default: Any) -> Any:
    value = lookup(settings, key)
    if isinstance(value, type(default)):
        return value
    if value is not None:
        logger.warning("gradsight.%s is %r; it must be a %s", key, value, type(default).__name__)
    return default


def _interpreter(written: str, folder: str) -> str | None:
    if not written:
        return None
    place = os.path.join(folder, os.path.expanduser(written.replace("${workspaceFolder}", folder)))
    is_command = not os.path.dirname(written) and not os.path.exists(place)
    return (find_command(written) if is_command else None) or os.path.normpath(place)


class PreferenceStore:
    """Asks the editor once for each open file, since folders and notebook kernels may differ."""

    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._pushed: object = None
        self._known: dict[str, asyncio.Task[Preferences]] = {}

    def reset(self, pushed: object = None) -> None:
        """`pushed` holds the settings of an editor that cannot be asked."""
        self._pushed = pushed or self._pushed
        self._known.clear()

    def forget(self, path: str) -> None:
        self._known.pop(path, None)

    async def of(self, file: OpenFile) -> Preferences:
        if file.path not in self._known:
            self._known[file.path] = asyncio.create_task(self._load(file))
        return await asyncio.shield(self._known[file.path])

    async def _load(self, file: OpenFile) -> Preferences:
        holders = [
            folder for folder in folders(self._server) if file.path.startswith(os.path.join(folder, ""))
        ]
        folder = max(holders, key=len, default=os.path.dirname(file.path))
        return parse(await self._ask(file.uri) or self._pushed, folder)

    async def _ask(self, uri: str) -> object:
        workspace = self._server.client_capabilities.workspace
        if not (workspace and workspace.configuration):
            return None
        question = types.ConfigurationParams([types.ConfigurationItem(scope_uri=uri, section=SECTION)])
        try:
            answer = await asyncio.wait_for(
                self._server.workspace_configuration_async(question), _ANSWER_SECONDS
            )
        except (JsonRpcException, asyncio.TimeoutError) as error:
            logger.warning("The editor did not give its settings: %r", error)
            return None
        return answer[0] if answer else None


def folders(server: LanguageServer) -> list[str]:
    uris = [folder.uri for folder in server.workspace.folders.values()] or [server.workspace.root_uri or ""]
    return [path for uri in uris if (path := path_of(uri))]
