"""Keeps each entry file's result between runs, as data only."""

from __future__ import annotations

from gradsight.resolve.cache import load_entry, store_entry
from gradsight.workspace.jobs import Job, Result


def _slot(job: Job) -> str:
    """A file has a result for each of its runs, and as many for each fix that is tried on it."""
    later = job.options.later_run
    run = later and (
        later.takes_the_rest,
        later.variant and later.variant[:2],
        later.resumes and later.resumes[:2],
    )
    return f"{job.path} {job.trial} {run}"


def load_result(folder: str, job: Job) -> Result | None:
    """The stored result, which may be stale: the caller checks it with `brought_up_to_date`."""
    body = load_entry(folder, _slot(job), repr(job))
    if body is None:
        return None
    from gradsight.workspace.serialisation import from_json  # cattrs is slow to import

    try:
        return from_json(body, Result)
    except ValueError:
        return None


def store_result(folder: str, job: Job, result: Result) -> None:
    from gradsight.workspace.serialisation import to_json  # cattrs is slow to import

    store_entry(folder, _slot(job), to_json(result).encode(), repr(job))
