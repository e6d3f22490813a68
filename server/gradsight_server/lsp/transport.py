"""pygls's server, with the behaviour changed that would hang a client or trouble its user."""

from __future__ import annotations

import logging
from typing import Any

from lsprotocol import types
from pygls.exceptions import (
    FeatureRequestError,
    JsonRpcException,
    JsonRpcInvalidParams,
    JsonRpcInvalidRequest,
)
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from gradsight import __version__

logger = logging.getLogger(__name__)

_DOCUMENT_SYNC = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.NOTEBOOK_DOCUMENT_DID_OPEN,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE,
)


class ContentModified(JsonRpcException):
    CODE = types.LSPErrorCodes.ContentModified.value
    MESSAGE = "The document has changed"


class _NotInitialized(JsonRpcException):
    CODE = types.ErrorCodes.ServerNotInitialized.value
    MESSAGE = "The server has not been initialized"


def _is_a_failure(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[0] is ContentModified)


class _Protocol(LanguageServerProtocol):
    def handle_message(self, message: Any) -> None:
        """Refuses what comes before `initialize` or after `shutdown`, as the specification has it."""
        method = getattr(message, "method", None)
        refusal = self._refusal(method) if method and method != types.EXIT else None
        if refusal is None:
            if method == types.SHUTDOWN:
                # pygls 2 cancels these while it iterates over them, and each removes itself.
                for future in list(self._request_futures.values()):
                    future.cancel()
            super().handle_message(message)
        elif hasattr(message, "id"):
            self._send_response(message.id, error=refusal.to_response_error())

    def _refusal(self, method: str) -> JsonRpcException | None:
        if self._shutdown:
            return JsonRpcInvalidRequest("The server has been shut down")
        if self._workspace is None:
            return None if method == types.INITIALIZE else _NotInitialized()
        return (
            JsonRpcInvalidRequest("The server is initialized already") if method == types.INITIALIZE else None
        )

    def structure_message(self, data: dict[str, Any]) -> Any:
        """Answers a malformed request, which pygls would leave waiting for ever."""
        try:
            return super().structure_message(data)
        except JsonRpcException:
            if "id" in data and "method" in data:
                error = JsonRpcInvalidParams(f"The parameters of {data['method']} are not valid")
                self._send_response(data["id"], error=error.to_response_error())
            raise


class Transport(LanguageServer):
    def __init__(self) -> None:
        # Every cell is synchronised, so that cells are numbered as in the file.
        notebooks = types.NotebookDocumentSyncOptions(
            notebook_selector=[types.NotebookDocumentFilterWithNotebook(notebook="jupyter-notebook")]
        )
        super().__init__("gradsight", __version__, notebook_document_sync=notebooks, protocol_cls=_Protocol)
        # The open documents are kept in `documents`; pygls need not keep a second copy.
        for method in _DOCUMENT_SYNC:
            del self.protocol.fm.builtin_features[method]
        logging.getLogger("pygls.protocol.json_rpc").addFilter(_is_a_failure)

    def report_server_error(self, error: Exception, source: Any) -> None:
        """Logs where pygls would show a pop-up. It has logged a failed request already."""
        if source is not FeatureRequestError:
            logger.error("%s", error, exc_info=error.__context__)
