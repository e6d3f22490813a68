"""Keeps each entry file's result between runs, as data only."""

from __future__ import annotations

from gradsight.resolve.cache import load_entry, store_entry
from gradsight.workspace.jobs import Job, Result
from gradsight.workspace.serialising import from_json, to_json


def load_result(folder: str, job: Job) -> Result | None:
    """The caller still has to ask whether it holds for today's files."""
    body = load_entry(folder, job.path, to_json(job))
    try:
        return None if body is None else from_json(body, Result)
    except ValueError:
        return None


def store_result(folder: str, job: Job, result: Result) -> None:
    store_entry(folder, job.path, to_json(result).encode(), to_json(job))
