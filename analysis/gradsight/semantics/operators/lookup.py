"""Finds what the table says of one call: the rows that fit its features, merged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod

from gradsight.semantics.operators.arguments import Values
from gradsight.semantics.operators.behaviour import Behaviour, Recording, merge_behaviours, merge_recordings
from gradsight.semantics.operators.features import (
    A_NUMBER,
    A_SEQUENCE,
    COMPLEX,
    FLOATING,
    Tokens,
    extra_tokens,
    tokens_of,
)
from gradsight.semantics.operators.table import Overload
from gradsight.trace.tri import Tri

_FLAGS = frozenset({"True", "False"})
# What stands in for a value that no sample had, since torch takes the two alike.
_STAND_INS = {
    COMPLEX: frozenset({FLOATING}),
    "True": frozenset({A_NUMBER}),
    "False": frozenset({A_NUMBER}),
    A_SEQUENCE: frozenset({A_NUMBER}),
    A_NUMBER: _FLAGS | {A_SEQUENCE},
}


def behaviour_of(name: str, overload: Overload, values: Values) -> Behaviour | None:
    """None when an argument is unlike any with which torch accepted the call."""
    features = {parameter: tokens_of(parameter, value) for parameter, value in values.items()}
    possible: dict[str, frozenset[str]] = {}
    for feature, tokens in (features | extra_tokens(name, values)).items():
        possible[feature] = _among(tokens, overload.seen.get(feature, frozenset()))
        if not possible[feature] and feature in features:
            return None
    options = [key for key in overload.keys if key in values and key not in overload.roles]
    rows = _rows(overload, possible, overload.keys)
    combinations = {tuple(row[overload.keys.index(key)] for key in options) for row in rows}
    if len(combinations) < prod(len(possible[key]) for key in options):
        # This combination was never run, so only what holds for its neighbours on both sides counts.
        rows = _rows(overload, possible, [key for key in overload.keys if key not in options])
        rows += _rows(overload, possible, [key for key in overload.keys if key not in overload.roles])
    return merge_behaviours(overload.rows[row] for row in rows or overload.rows)


def _among(tokens: Tokens, seen: frozenset[str]) -> frozenset[str]:
    if tokens is None:
        return seen
    return tokens & seen or seen & frozenset().union(*(_STAND_INS.get(token, ()) for token in tokens))


def _rows(
    overload: Overload, possible: Mapping[str, frozenset[str]], keys: Sequence[str]
) -> list[tuple[str, ...]]:
    columns = [(overload.keys.index(key), possible[key]) for key in keys]
    return [row for row in overload.rows if all(row[index] in tokens for index, tokens in columns)]


def ever_flows(overload: Overload, role: int) -> bool:
    alone = (behaviour.recordings.get(1 << role) for behaviour in overload.rows.values())
    return any(recording is not None and not recording.is_empty for recording in alone)


def recording_of(behaviour: Behaviour, requires_grad: Sequence[Tri], every_pattern: bool) -> Recording | None:
    """What is recorded if anything is, given which roles require grad. None: certainly nothing."""
    must = sum(1 << role for role, flag in enumerate(requires_grad) if flag)
    may = sum(1 << role for role, flag in enumerate(requires_grad) if flag is not False)
    if not may:
        return None
    fitting = [
        recording
        for pattern, recording in behaviour.recordings.items()
        if pattern & must == must and pattern | may == may
    ]
    if not every_pattern or (must and not fitting):
        fitting = list(behaviour.recordings.values())
    recorded = [recording for recording in fitting if not recording.is_empty]
    return reduce(merge_recordings, recorded) if recorded else None
