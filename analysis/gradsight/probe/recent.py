"""The last runs of whole programs, so that findings share their run of the unedited program."""

from __future__ import annotations

from collections import deque
from typing import Final, NamedTuple

from gradsight.probe.inputs import changed_input
from gradsight.probe.runner.protocol import Request, RunResult
from gradsight.source.store import SourceStore

_KEPT: Final = 6
_MAY_DIFFER: Final = ("watchpoints", "companions", "edited", "texts", "configs", "notebooks")


class _Kept(NamedTuple):
    request: Request
    sources: SourceStore
    result: RunResult


def _conditions(request: Request) -> dict[str, object]:
    return {key: value for key, value in request.items() if key not in _MAY_DIFFER}


class RecentRuns:
    """The run that verifies one fix is also the run before the next, if it watched that place too."""

    def __init__(self) -> None:
        self._runs: deque[_Kept] = deque(maxlen=_KEPT)

    def keep(self, request: Request, sources: SourceStore, result: RunResult) -> None:
        """Not a run that was stopped for its own watchpoints, nor one that its edited lines gave doubts."""
        is_whole = request["guess"] is None and result["ending"] in ("finished", "raised")
        # A missing file or package may be there next time.
        if is_whole and not (result["doubts"] or (result["failure"] and not result["failure"]["autograd"])):
            self._runs.appendleft(_Kept(request, sources, result))

    def find(self, request: Request, sources: SourceStore) -> RunResult | None:
        for earlier, then, result in self._runs if request["watchpoints"] else ():
            watched = earlier["watchpoints"] + earlier["companions"]
            if (
                _conditions(earlier) == _conditions(request)
                and all(watchpoint in watched for watchpoint in request["watchpoints"])
                and not changed_input(frozenset(result["read"].items()), then, sources)
            ):
                return result
        return None
