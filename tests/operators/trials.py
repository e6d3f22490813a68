"""Seeded trials of `predict` and `predict_layer`, with all facts known and with some blanked."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from gradsight.semantics.operators.features import family
from gradsight.semantics.operators.layers import construct, predict_layer
from gradsight.semantics.operators.predict import GET_ITEM, predict
from gradsight.semantics.operators.signature import Layer, Packing, Prediction
from tests.operators.judge import Blanker, faults, perturbed, random_pattern, truth_of
from tests.operators.layer_cases import built, described
from tools.operator_table import names, samples
from tools.operator_table.calls import Call, abstract, abstract_call, tensors_in
from tools.operator_table.survey import RESIZING, UNCHECKED

_BLANKING = (0.0, 0.2, 0.6)


class Trial(NamedTuple):
    description: str
    fully_known: bool
    prediction: Prediction | None
    faults: list[str]

    @property
    def is_answered(self) -> bool:
        return self.prediction is not None and self.prediction.packing is not Packing.UNKNOWN


def _as_list(item: Any) -> Any:
    return list(map(_as_list, item)) if isinstance(item, tuple) else item


def _subscript(tensor: torch.Tensor, index: Any) -> torch.Tensor:
    """Copying a call turns its lists into tuples, so those within an index are turned back."""
    return tensor[tuple(_as_list(index)) if isinstance(index, tuple) else index]


def call_trials(name: str, call: Call, rng: random.Random) -> Iterator[Trial]:
    pattern = random_pattern(call, rng)
    truth = truth_of(_subscript if name == GET_ITEM else names.resolve(name), call, pattern)
    if truth and name in RESIZING:
        truth = truth._replace(done=truth.done._replace(written=True))
    for probability in _BLANKING if truth else ():
        blanker = Blanker(rng, probability, pattern)
        args, kwargs = blanker.call(call)
        prediction = predict(name, args, kwargs, "float32")
        found = list(faults(prediction, truth, blanker.places)) if prediction else []
        yield Trial(
            f"{name} {args} {kwargs} really {abstract_call(call)} {pattern}",
            not probability,
            prediction,
            found,
        )


def operator_trials(name: str, count: int, rng: random.Random) -> Iterator[Trial]:
    """On torch's samples, of which the generator ran only a few, perturbed at random."""
    own, _ = samples.samples_for(name)
    pool = [*samples.usable(own)]
    for info_id in samples.infos_for(name):
        pool += samples.usable(samples.info_samples(info_id, 4 * count))
    for call in rng.choices(pool, k=count) if pool else ():
        yield from call_trials(name, call if family(name) in UNCHECKED else perturbed(call, rng), rng)


def layer_trials(name: str, made: Call, given: Call, training: bool, rng: random.Random) -> Iterator[Trial]:
    module = built(name, made).train(training)
    if "Lazy" in name:
        module(*given.args, **given.kwargs)
    held = {key: parameter.detach() for key, parameter in module.named_parameters()}

    def forward(call: Any, parameters: Any) -> Any:
        args, kwargs = call
        replaced = dict(zip(held, parameters, strict=True))
        result = torch.func.functional_call(module, replaced, args, kwargs)
        return tuple(tensors_in(result)) if type(result) is tuple else result

    whole = Call(((given.args, given.kwargs), tuple(held.values())), {})
    pattern = random_pattern(whole, rng)
    truth = truth_of(forward, whole, pattern)
    for probability in _BLANKING if truth else ():
        layer = described(name, made)
        if probability:
            blanked = construct(name, *Blanker(rng, probability / 2, [False] * 9).call(made))
            layer = blanked if _held(blanked) == list(held) else layer
        blanker = Blanker(rng, probability, pattern)
        args, kwargs = blanker.call(given)
        parameters = tuple(blanker.value(abstract(tensor)) for tensor in held.values())
        mode = None if rng.random() < probability else training
        prediction = predict_layer(name, layer, parameters, args, kwargs, mode, "float32")
        if given.kwargs.get("need_weights") is False:  # the second result is None
            prediction = prediction._replace(outputs=prediction.outputs[:1])
        description = (
            f"{name} {layer.settings} {args} {kwargs} {parameters} {mode} really {made} {pattern} {training}"
        )
        yield Trial(description, not probability, prediction, list(faults(prediction, truth, blanker.places)))


def _held(layer: Layer) -> list[str]:
    return [tensor.name for tensor in layer.tensors if tensor.present is not False and not tensor.is_buffer]
