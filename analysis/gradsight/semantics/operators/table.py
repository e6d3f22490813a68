"""The generated tables: one line a name, decoded when the name is first asked for."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from gradsight.semantics.operators.behaviour import Behaviour, Recording
from gradsight.semantics.operators.binding import Parameter, Signature
from gradsight.semantics.operators.signature import Alias, Blank, Gradient, Packing

FOLDER = os.path.join(os.path.dirname(__file__), "generated")
OPERATORS, LAYERS, PLAIN_RESULTS = "operators.tsv", "layers.tsv", "plain_results.tsv"
MOST_ROLES = 4  # with more floating operands than this, only some patterns of requires_grad are run


class Overload(NamedTuple):
    signature: Signature
    roles: tuple[str, ...]  # the parameters that take tensors
    seen: Mapping[str, frozenset[str]]  # per feature, the values with which torch accepted the call
    keys: tuple[str, ...]  # the features that make a difference
    rows: Mapping[tuple[str, ...], Behaviour]
    every_pattern: bool  # each pattern of requires_grad was tried
    dtype_rules: tuple[tuple[str, ...], ...]  # per output
    shape_rules: tuple[str | None, ...]  # per output


class Recipe(NamedTuple):
    """The one call that a layer's `forward` makes.

    Each argument is ("argument", name of forward's), ("self", attribute) or ("constant", value).
    """

    function: str
    args: tuple[tuple[str, Any], ...]
    kwargs: tuple[tuple[str, tuple[str, Any]], ...]


class LayerClass(NamedTuple):
    bases: tuple[str, ...]
    constructor: Signature
    forward: Signature
    recipe: Recipe | None


@cache
def lines_of(table: str) -> Mapping[str, str]:
    with open(os.path.join(FOLDER, table), encoding="utf-8") as stream:
        return dict(line.rstrip("\n").split("\t", 1) for line in stream)


@cache
def overloads_of(name: str) -> tuple[Overload, ...]:
    """Empty for a name that the table lacks. A line may refer to another that says the same."""
    line = lines_of(OPERATORS).get(name)
    if line is None:
        return ()
    stored = json.loads(line)
    return overloads_of(stored) if isinstance(stored, str) else tuple(map(_overload, stored))


@cache
def layer_class(name: str) -> LayerClass:
    bases, constructor, forward, recipe = _frozen(json.loads(lines_of(LAYERS)[name]))
    return LayerClass(bases, _signature(constructor), _signature(forward), recipe and Recipe(*recipe))


def _frozen(stored: Any) -> Any:
    if type(stored) is dict:  # a default that JSON cannot hold
        return Blank.OTHER
    return tuple([_frozen(item) if type(item) in (list, dict) else item for item in stored])


def _signature(stored: Any) -> Signature:
    return tuple(Parameter(*parameter) for parameter in stored)


def _overload(stored: Any) -> Overload:
    signature, roles, seen, keys, rows, every_pattern, dtype_rules, shape_rules = _frozen(stored)
    return Overload(
        _signature(signature),
        roles,
        {feature: frozenset(tokens) for feature, tokens in seen},
        keys,
        {key: _behaviour(*behaviour) for key, behaviour in rows},
        every_pattern,
        dtype_rules,
        shape_rules,
    )


def _behaviour(
    packing: str, fields: Any, in_place: Any, gradient: str, aliases: Any, contiguous: Any, recordings: Any
) -> Behaviour:
    return Behaviour(
        Packing(packing),
        fields,
        in_place,
        Gradient(gradient),
        tuple(map(Alias, aliases)),
        contiguous,
        {pattern: Recording(*recording) for patterns, recording in recordings for pattern in patterns},
    )
