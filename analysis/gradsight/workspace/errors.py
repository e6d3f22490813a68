"""The errors that front ends catch or raise. Each message is one line for the user."""

from gradsight.project.errors import UsageError, suggestion
from gradsight.source.errors import EditRefused, UnreadableSource

__all__ = ["EditRefused", "UnreadableSource", "UsageError", "suggestion"]
