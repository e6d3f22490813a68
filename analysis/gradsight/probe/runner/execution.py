"""Chooses the kind of run for a request."""

from __future__ import annotations

from typing import NoReturn

from .protocol import Request
from .recorded_run import RecordedRun
from .verification_run import VerificationRun


def execute(request: Request) -> NoReturn:
    (VerificationRun if request["recording"] is None else RecordedRun)(request).start()
