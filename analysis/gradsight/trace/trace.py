"""All that one entry point did. Rules and views read nothing else of a run."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from gradsight.source.spans import Span
from gradsight.trace.events import Event
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.options import Option

E = TypeVar("E", bound=Event)
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    path: str
    events: Mapping[str, tuple[Event, ...]]  # in order, by the name of their class
    parameters: tuple[Tensor, ...]
    escaped_nodes: frozenset[Node]  # handed to code that is not followed
    options_tested: frozenset[Option]  # the options whose default decided something
    partial: bool  # some of the program was not followed, so "never happens" cannot be concluded
    stopped: bool  # nor when the run ended early for a hover, though all that it saw is exact
    # For each method that is called on a value of unknown class, where the first such value comes from.
    unknown_calls: Mapping[str, Span] = field(default_factory=dict)
    torch_version: tuple[int, int] | None = None  # known once the program has done what depends on it
    config_files: frozenset[str] = frozenset()  # that the options come from, as `Option.file` names them

    def of(self, kind: type[E]) -> Sequence[E]:
        return cast("Sequence[E]", self.events.get(kind.__name__, ()))


def derived(compute: F) -> F:
    """Computes once for each trace, which is the function's first argument."""
    results: weakref.WeakKeyDictionary[Trace, Any] = weakref.WeakKeyDictionary()

    @functools.wraps(compute)
    def cached(trace: Trace, *more: Any) -> Any:
        if trace not in results:
            results[trace] = compute(trace, *more)
        return results[trace]

    return cast(F, cached)
