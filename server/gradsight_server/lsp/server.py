"""Runs the language server on standard input and output."""

from __future__ import annotations

import gc
import logging
import os
import sys
import threading
from typing import NoReturn

_STACK_BYTES = 32 * 2**20  # parsing recurses deeply, and a thread's own stack can be tiny
# An analysis leaves its whole heap as garbage: collect seldom while it runs, but then all generations soon.
_GC_THRESHOLDS = (100_000, 0, 0)


def serve() -> NoReturn:
    """Ends the process when the client exits."""
    protocol_output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # A stray print, here or in a child process, must not reach the protocol.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s", level=logging.ERROR)
    logging.getLogger(__package__).setLevel(logging.INFO)
    threading.stack_size(_STACK_BYTES)

    # Collecting garbage while lsprotocol defines its classes would add a tenth of a second to the start.
    gc.disable()
    from gradsight_server.lsp.deferred_types import import_lsprotocol

    import_lsprotocol()
    from gradsight_server.lsp.application import create_server

    server = create_server(_end)
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    gc.enable()

    server.start_io(sys.stdin.buffer, protocol_output)
    _end(1)


def _end(status: int) -> NoReturn:
    """A normal exit would wait for the thread that is blocked on reading the input."""
    logging.shutdown()
    os._exit(status)
