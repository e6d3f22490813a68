"""Stopping work whose result nobody waits for."""


class Cancelled(BaseException):
    """Not an `Exception`, so that the handlers that contain crashes let it through."""
