"""The `gradsight` command."""

from __future__ import annotations

import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence

from gradsight.workspace.errors import UsageError
from gradsight_server.cli.commands import dispatch
from gradsight_server.cli.terminal import note

FAILED = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Syntax trees are many objects and no garbage, and the default threshold scans them again and again.
    gc.set_threshold(400_000, 20, 20)
    try:
        return dispatch(list(sys.argv[1:] if argv is None else argv))
    except UsageError as error:
        note(f"gradsight: {error}")
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if os.environ.get("GRADSIGHT_RAISE"):
            raise
        summary = traceback.format_exception_only(error)[-1].strip()
        note(f"gradsight: internal error: {summary} (GRADSIGHT_RAISE=1 shows where)")
    finally:
        if argv is None:
            gc.freeze()  # spares the process its last collection, a tenth of a short run
    return FAILED
