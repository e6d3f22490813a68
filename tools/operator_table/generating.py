"""Builds the text of each table."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from gradsight.semantics.operators import table
from gradsight.semantics.operators.predict import GET_ITEM, HAND_WRITTEN
from tools.operator_table import layer_classes, names
from tools.operator_table.fitting import DEFAULT_DTYPE
from tools.operator_table.samples import default_dtype
from tools.operator_table.summarising import summarise
from tools.operator_table.survey import Survey


def generate() -> dict[str, str]:
    """By file name."""
    layers = {name: _compact(layer_classes.describe(layer)) for name, layer in names.layer_classes().items()}
    plain = {name: kind for name, kind in names.plain_results().items() if name not in HAND_WRITTEN}
    operators = operator_lines(name for name in names.tensor_names() if name not in {*HAND_WRITTEN, GET_ITEM})
    return {
        table.OPERATORS: _text(_sharing_lines(operators)),
        table.LAYERS: _text(layers),
        table.PLAIN_RESULTS: _text(plain),
    }


def operator_lines(wanted: Iterable[str]) -> dict[str, str]:
    """A name for which torch accepted no sample gets no line."""
    lines = {}
    with _laboratory():
        for name in wanted:
            survey = Survey(name)
            survey.complete()
            overloads = [
                summarise(name, survey.function, signature, sightings)
                for signature, sightings in zip(survey.signatures, survey.sightings, strict=True)
                if sightings
            ]
            if overloads:
                lines[name] = _compact(overloads)
    return lines


@contextmanager
def _laboratory() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings(), default_dtype(getattr(torch, DEFAULT_DTYPE)):
            warnings.simplefilter("ignore")
            with torch.backends.mkldnn.flags(enabled=False):  # its use depends on the processor
                yield
    finally:
        torch.set_num_threads(threads)


def _compact(stored: Any) -> str:
    return json.dumps(stored, separators=(",", ":"), default=lambda _: {})


def _sharing_lines(lines: Mapping[str, str]) -> dict[str, str]:
    """A line that repeats an earlier one only names it."""
    first: dict[str, str] = {}
    return {
        name: line if first.setdefault(line, name) == name else _compact(first[line])
        for name, line in lines.items()
    }


def _text(lines: Mapping[str, str]) -> str:
    return "".join(f"{name}\t{lines[name]}\n" for name in sorted(lines))
