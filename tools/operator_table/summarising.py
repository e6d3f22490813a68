"""Condenses the sightings of one overload into its entry in the table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradsight.semantics.operators import dtypes
from gradsight.semantics.operators.arguments import operands_in, shape_of
from gradsight.semantics.operators.behaviour import Behaviour, Recording, merge_behaviours
from gradsight.semantics.operators.binding import Signature
from gradsight.semantics.operators.features import family
from gradsight.semantics.operators.shapes.general import GENERAL
from gradsight.semantics.operators.shapes.rules import OWN_RULES, pieces_of, result_shape
from gradsight.semantics.operators.signature import DType, Gradient, Operand, Packing, Shape
from gradsight.semantics.operators.table import MOST_ROLES
from tools.operator_table.observing import gradient_of
from tools.operator_table.survey import Sighting

# The generator runs with this default and float32 samples, to tell the two apart in results.
DEFAULT_DTYPE = "float64"
Rows = dict[tuple[str, ...], Behaviour]
Outputs = list[tuple[Sighting, Operand]]


class WrongRule(Exception):
    """A shape rule written by hand disagrees with torch."""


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
    rows: Rows = {}
    for sighting in sightings:
        key = tuple(sighting.features.values())
        behaviour = _for_roles(sighting.behaviour, positions)._replace(gradient=gradients[_words(sighting)])
        rows[key] = merge_behaviours([rows.get(key, behaviour), behaviour])
    keys, rows = _without_idle_features(features, rows)
    by_output = list(_by_output(sightings))
    _check_own_shapes(name, roles, sightings)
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
        [_dtype_rules(roles, outputs) for outputs in by_output],
        [_shape_rule(name, roles, outputs) for outputs in by_output],
    ]


def _bits(pattern: int) -> list[int]:
    return [bit for bit in range(pattern.bit_length()) if pattern >> bit & 1]


def _words(sighting: Sighting) -> tuple[str, ...]:
    return tuple(value for value in sighting.values.values() if isinstance(value, str))


def _gradients(function: Callable[..., Any], sightings: list[Sighting]) -> dict[tuple[str, ...], Gradient]:
    """A gradient may be zero by chance, so it takes all the samples with the same text options to say so."""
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


def _without_idle_features(features: list[str], rows: Rows) -> tuple[list[str], Rows]:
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


def _stored(behaviour: Behaviour) -> list[Any]:
    patterns: dict[Recording, list[int]] = {}
    for pattern, recording in sorted(behaviour.recordings.items()):
        if not recording.is_empty:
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


def _by_output(sightings: list[Sighting]) -> Iterator[Outputs]:
    for index in range(max(len(sighting.behaviour.aliases) for sighting in sightings)):
        yield [
            (sighting, output)
            for sighting in sightings
            for position, output in enumerate(sighting.outputs)
            if position == index or (index == 0 and sighting.behaviour.packing is Packing.REPEATED)
        ]


def _dtype_rules(roles: list[str], outputs: Outputs) -> list[str]:
    asked = [
        (seen.values["dtype"], output) for seen, output in outputs if seen.values.get("dtype") is not None
    ]
    rules = ["asked"] if asked and all(dtype == DType(output.dtype) for dtype, output in asked) else []
    unasked = [(seen, output) for seen, output in outputs if seen.values.get("dtype") is None]
    for rule in (*dtypes.FIXED, *dtypes.RULES):
        answers = [
            (answer, output.dtype)
            for seen, output in unasked
            if (answer := dtypes.result_dtype([rule], seen.values, roles, DEFAULT_DTYPE))
        ]
        if answers and all(dtypes.join_dtypes(answer, dtype) == answer for answer, dtype in answers):
            if rule != "shared":
                return [*rules, rule]
            if any(_floating_operands(seen) > 1 for seen, _ in unasked):
                rules.append(rule)
    return rules


def _floating_operands(sighting: Sighting) -> int:
    return sum(operand.dtype == "float32" for operand in operands_in(sighting.values.values()))


def _allows(predicted: Shape, actual: Sequence[int | None]) -> bool:
    if predicted is None:
        return True
    return len(predicted) == len(actual) and all(
        size in (None, true) for size, true in zip(predicted, actual, strict=True)
    )


def _shape_rule(name: str, roles: list[str], outputs: Outputs) -> str | None:
    firsts = {shape_of(seen.values[roles[0]]) for seen, _ in outputs} if roles else set()
    if family(name) in OWN_RULES or len(firsts - {None}) < 3:
        return None
    for rule in GENERAL:
        answers = [(result_shape(name, rule, seen.values, roles), output.shape) for seen, output in outputs]
        if any(answer is not None for answer, _ in answers) and all(_allows(*pair) for pair in answers):
            return rule
    return None


def _check_own_shapes(name: str, roles: list[str], sightings: list[Sighting]) -> None:
    for sighting in sightings:
        actual = [shape_of(output) for output in sighting.outputs]
        if any(0 in shape for shape in actual):
            continue
        each = [result_shape(name, None, sighting.values, roles)] * len(actual)
        pieces = pieces_of(name, sighting.values) if sighting.behaviour.packing is Packing.REPEATED else None
        for predicted in (each, pieces or each):
            if len(predicted) != len(actual) or not all(map(_allows, predicted, actual)):
                raise WrongRule(f"{name}{dict(sighting.values)} gives {actual}, not {predicted}")
