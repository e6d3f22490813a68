"""Refines an overload's rows: spreads doubt to those with few samples, and drops idle features."""

from __future__ import annotations

from collections.abc import Mapping

from gradsight.semantics.operators.behaviour import Behaviour, Recording, join_aliases, merge_behaviours
from gradsight.semantics.operators.signature import Alias

Rows = dict[tuple[str, ...], Behaviour]


def with_shared_doubt(rows: Rows, counts: Mapping[tuple[str, ...], int], parameters: int) -> Rows:
    """A fact that varied in a well sampled row is unknown in the thinner rows one argument away.

    The first `parameters` features are arguments; the rest are ranks and the like, sampled in full.
    """
    doubted = dict(rows)
    for thin in rows:
        for rich, behaviour in rows.items():
            if counts[rich] >= 2 * counts[thin] and rich[parameters:] == thin[parameters:]:
                differences = sum(ours != theirs for ours, theirs in zip(thin, rich, strict=True))
                if differences == 1 and len(behaviour.aliases) == len(rows[thin].aliases):
                    doubted[thin] = _doubting(doubted[thin], behaviour)
    return doubted


def _doubting(thin: Behaviour, rich: Behaviour) -> Behaviour:
    aliases = tuple(
        join_aliases(ours, theirs)
        if theirs in (Alias.VIEW_OR_FRESH, Alias.SELF_OR_NEW) and not thin.in_place
        else ours
        for ours, theirs in zip(thin.aliases, rich.aliases, strict=True)
    )
    recordings = {
        pattern: _doubting_recording(ours, rich.recordings.get(pattern, ours))
        for pattern, ours in thin.recordings.items()
    }
    return thin._replace(aliases=aliases, recordings=recordings)


def _doubting_recording(thin: Recording, rich: Recording) -> Recording:
    if thin.is_empty or rich.is_empty:
        return thin
    facts = (
        tuple(
            None if theirs is None else ours
            for ours, theirs in zip(getattr(thin, name), getattr(rich, name), strict=True)
        )
        for name in ("grad_fn", "saved_outputs", "saved_roles")
    )
    return Recording(thin.requires_grad, *facts, None if rich.frees is None else thin.frees)


def without_idle_features(features: list[str], rows: Rows) -> tuple[list[str], Rows]:
    """Drops each feature without which no row would say less."""
    for position in reversed(range(len(features))):
        groups: dict[tuple[str, ...], list[tuple[tuple[str, ...], Behaviour]]] = {}
        for key, behaviour in rows.items():
            groups.setdefault(key[:position] + key[position + 1 :], []).append((key, behaviour))
        merged = {key: merge_behaviours(behaviour for _, behaviour in group) for key, group in groups.items()}
        if all(
            _loses_nothing(behaviour, merged[key]) for key, group in groups.items() for _, behaviour in group
        ):
            features, rows = features[:position] + features[position + 1 :], merged
    return features, rows


def _loses_nothing(part: Behaviour, whole: Behaviour) -> bool:
    same_results = part._replace(recordings={}) == whole._replace(recordings={})
    return same_results and all(
        whole.recordings[pattern] == seen for pattern, seen in part.recordings.items()
    )
