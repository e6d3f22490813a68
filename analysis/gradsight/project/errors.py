"""Mistakes in what the user asked for."""

from __future__ import annotations

from collections.abc import Iterable


class UsageError(Exception):
    """A wrong path, option, configuration or baseline. The message is one line that says where and what."""


class NothingFound(UsageError):
    """A search found no file. A wrong folder or pattern must not pass for a clean project."""


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """The end of a message about a misspelt name; empty if nothing is close."""
    from difflib import get_close_matches

    close = get_close_matches(wrong.lower().replace("_", "-"), sorted(choices), n=1)
    return f"; did you mean `{close[0]}`?" if close else ""
