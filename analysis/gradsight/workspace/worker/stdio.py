"""Reserves standard output for messages, in a worker and in the language server."""

from __future__ import annotations

import logging
import os
import sys
from typing import BinaryIO


def take_standard_output() -> BinaryIO:
    """From now on the log and any `print`, here or in a child process, go to standard error."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s", level=logging.ERROR)
    return output
