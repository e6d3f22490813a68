"""Condenses the sightings of one overload into its entry in the table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from gradsight.semantics.operators.arguments import operands_in
from gradsight.semantics.operators.behaviour import Behaviour, Recording, merge_behaviours
from gradsight.semantics.operators.binding import Signature
from gradsight.semantics.operators.features import family
from gradsight.semantics.operators.shapes.rules import OWN_RULES
from gradsight.semantics.operators.signature import Gradient
from gradsight.semantics.operators.table import MOST_ROLES
from tools.operator_table import fitting
from tools.operator_table.observing import gradient_of
from tools.operator_table.rows import Rows, with_shared_doubt, without_idle_features
from tools.operator_table.survey import Sighting


def summarise(
    name: str, function: Callable[..., Any], signature: Signature, sightings: list[Sighting]
) -> list[Any]:
    """The stored form of `table.Overload`."""
    positions = [
        position
        for position, parameter in enumerate(signature)
        if any(operands_in((sighting.values[parameter.name],)) for sighting in sightings)
    ]
    roles = [signature[position].name for position in positions]
    features = list(sightings[0].features)
    seen = [[feature, sorted({sighting.features[feature] for sighting in sightings})] for feature in features]
    gradients = _gradients(function, sightings)
    by_output = list(fitting.by_output(sightings))
    shape_rules = [fitting.shape_rule(name, roles, outputs) for outputs in by_output]
    is_regular = _lays_out_regularly(name, shape_rules)
    rows: Rows = {}
    for sighting in sightings:
        key = tuple(sighting.features.values())
        behaviour = _for_roles(sighting.behaviour, positions)._replace(gradient=gradients[_words(sighting)])
        if not is_regular:
            behaviour = behaviour._replace(contiguous=(None,) * len(behaviour.contiguous))
        rows[key] = merge_behaviours([rows.get(key, behaviour), behaviour])
    counts = Counter(tuple(sighting.features.values()) for sighting in sightings)
    keys, rows = without_idle_features(features, with_shared_doubt(rows, counts, len(signature)))
    fitting.check_own_shapes(name, roles, sightings)
    floating = {
        role for sighting in sightings for pattern in sighting.behaviour.recordings for role in _bits(pattern)
    }
    return [
        [
            list(parameter) if parameter.default is not None else list(parameter[:2])
            for parameter in signature
        ],
        roles,
        seen,
        keys,
        [[key, _stored(rows[key])] for key in sorted(rows)],
        len(floating) <= MOST_ROLES,
        [fitting.dtype_rules(function, roles, outputs) for outputs in by_output],
        shape_rules,
    ]


def _lays_out_regularly(name: str, shape_rules: list[str | None]) -> bool:
    """LAPACK, FFT and other special kernels pick strides in ways that a few samples do not show."""
    if (
        family(name).startswith(("linalg.", "fft.", "matrix_", "unsafe_", "nonzero", "argwhere"))
        or "solve" in name
    ):
        return False
    return family(name) in OWN_RULES or all(rule not in (None, "same rank") for rule in shape_rules)


def _bits(pattern: int) -> list[int]:
    return [bit for bit in range(pattern.bit_length()) if pattern >> bit & 1]


def _words(sighting: Sighting) -> tuple[str, ...]:
    return tuple(str(sighting.values.get(name)) for name in ("rounding_mode", "reduce"))


def _gradients(function: Callable[..., Any], sightings: list[Sighting]) -> dict[tuple[str, ...], Gradient]:
    """A gradient may be zero by chance, so it takes all the samples in the same mode to say so."""
    found: dict[tuple[str, ...], set[Gradient | None]] = {}
    for sighting in sightings:
        kinds = found.setdefault(_words(sighting), set())
        records = any(not recording.is_empty for recording in sighting.behaviour.recordings.values())
        if records and Gradient.NORMAL not in kinds:
            kinds.add(gradient_of(function, sighting.call))
    certain = {words: kinds - {None} for words, kinds in found.items()}
    return {words: kinds.pop() if len(kinds) == 1 else Gradient.NORMAL for words, kinds in certain.items()}


def _for_roles(behaviour: Behaviour, positions: list[int]) -> Behaviour:
    recordings = {
        sum(1 << positions.index(bit) for bit in _bits(pattern)): recording._replace(
            saved_roles=tuple(recording.saved_roles[position] for position in positions)
        )
        for pattern, recording in behaviour.recordings.items()
    }
    return behaviour._replace(recordings=recordings)


def _stored(behaviour: Behaviour) -> list[Any]:
    patterns: dict[Recording, list[int]] = {}
    for pattern, recording in sorted(behaviour.recordings.items()):
        patterns.setdefault(recording, []).append(pattern)
    return [
        behaviour.packing.value,
        behaviour.fields,
        behaviour.in_place,
        behaviour.gradient.value,
        [alias.value for alias in behaviour.aliases],
        behaviour.contiguous,
        [[listed, recording] for recording, listed in patterns.items()],
    ]
