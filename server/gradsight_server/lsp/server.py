"""Runs the language server on standard input and output."""

from __future__ import annotations

import gc
import logging
import os
import sys
import threading
from typing import NoReturn

from gradsight.workspace.worker.client import Worker
from gradsight.workspace.worker.stdio import take_standard_output

_STACK_BYTES = 32 * 2**20  # parsing recurses deeply, and a thread's own stack can be tiny


def serve() -> NoReturn:
    """Ends the process when the client exits."""
    protocol_output = take_standard_output()
    worker = Worker()  # first, so that it loads the analysis while this process loads pygls
    logging.getLogger(__package__).setLevel(logging.INFO)
    threading.stack_size(_STACK_BYTES)

    # Collecting garbage while the libraries define their classes would only slow the start.
    gc.disable()
    from gradsight_server.lsp.application import create_server

    server = create_server(worker, _end)
    gc.freeze()
    gc.enable()

    server.start_io(sys.stdin.buffer, protocol_output)
    _end(1)


def _end(status: int) -> NoReturn:
    """A normal exit would wait for the thread that is blocked on reading the input."""
    logging.shutdown()
    os._exit(status)
