"""Runs the samples of one name and their variations, and files what it sees by overload."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gradsight.semantics.operators import binding
from gradsight.semantics.operators.arguments import Values, operands_in
from gradsight.semantics.operators.behaviour import Behaviour
from gradsight.semantics.operators.binding import Signature
from gradsight.semantics.operators.features import extra_tokens, family, tokens_of
from gradsight.semantics.operators.predict import MANY_PATHS
from gradsight.semantics.operators.signature import Argument
from tools.operator_table import samples, variations
from tools.operator_table.calls import Call, abstract, abstract_call, is_dense, tensors_in
from tools.operator_table.names import resolve
from tools.operator_table.observing import observe, run
from tools.operator_table.signatures import signatures_of
from tools.operator_table.variations import Arguments

UNKNOWN_TOKEN = "<other>"
# How many tensors these return depends on sizes or on the number of operands.
_REPEATED_FAMILIES = """split split_with_sizes unsafe_split unsafe_split_with_sizes split_copy
    split_with_sizes_copy chunk unsafe_chunk unbind unbind_copy tensor_split hsplit vsplit dsplit meshgrid
    broadcast_tensors atleast_1d atleast_2d atleast_3d gradient where nonzero unravel_index dequantize
    quantize_per_tensor"""
_REPEATED = frozenset(_REPEATED_FAMILIES.split())
# They count as writes even when the size stays, since the shape may change all the same.
RESIZING = frozenset({"torch.Tensor.resize_", "torch.Tensor.resize_as_", "torch.resize_as_"})
# Their kernels trust their arguments, and read or write out of bounds on those that do not fit.
_UNCHECKED_FAMILIES = """lu_unpack lu_solve linalg.lu_solve linalg.ldl_solve native_batch_norm
    batch_norm_update_stats embedding_renorm fused_moving_avg_obs_fake_quant quantized_batch_norm
    sparse_resize sparse_resize_and_clear segment_reduce"""
UNCHECKED = frozenset(_UNCHECKED_FAMILIES.split())


class Sighting(NamedTuple):
    call: Call
    arguments: Arguments
    values: Values
    features: dict[str, str]
    behaviour: Behaviour  # its roles are all the parameters
    outputs: tuple[Argument, ...]


class Survey:
    def __init__(self, name: str) -> None:
        self.name = name
        self.function = resolve(name)
        self.signatures = signatures_of(name)
        self.sightings: list[list[Sighting]] = [[] for _ in self.signatures]
        self._tried: set[str] = set()

    def complete(self) -> None:
        own, borrowed = samples.samples_for(self.name)
        for sample in own:
            self._try(sample)
        own_counts = [len(found) for found in self.sightings]
        for sample in borrowed:
            self._try(sample)
        if family(self.name) in UNCHECKED:
            return
        for index, signature in enumerate(self.signatures):
            if len(self.sightings[index]) < 3:
                self._vary(signature, samples.guesses(signature))
        for signature, found, own_count in zip(self.signatures, self.sightings, own_counts, strict=True):
            for base in found[:own_count] + _richest(found[own_count:], 1 if own_count else 2):
                self._vary(signature, variations.of_options(self.name, signature, base.arguments))
                self._vary(signature, variations.of_shape(base.arguments))
        if family(self.name) in MANY_PATHS:  # what they save is not predicted
            return
        for signature, found in zip(self.signatures, self.sightings, strict=True):
            alike: dict[tuple[str, ...], list[Sighting]] = {}
            for sighting in found:
                alike.setdefault(tuple(sighting.features.values()), []).append(sighting)
            for group in alike.values():
                self._vary(signature, variations.of_layout(_richest(group, 1)[0].arguments))

    def _vary(self, signature: Signature, variants: Iterable[Arguments]) -> None:
        for arguments in variants:
            self._try(variations.call_with(signature, arguments))

    def _try(self, sample: Call) -> None:
        args, kwargs = abstract_call(sample)
        key = repr((args, kwargs, [tensor.stride() for tensor in tensors_in(sample) if is_dense(tensor)]))
        if key in self._tried:
            return
        self._tried.add(key)
        for index, bound in list(binding.matching(self.signatures, args, kwargs).items())[:1]:
            signature = self.signatures[index]
            roles = [bound.places.get(parameter.name, range(0)) for parameter in signature]
            count = len(operands_in((args, kwargs)))
            first = next((places for places in roles if places), range(1))
            if sum(map(len, roles)) != count or 0 not in first:
                return
            plain = run(self.function, sample, [False] * count)
            if plain is None:
                return
            outputs = tuple(map(abstract, plain.outputs))
            behaviour = observe(self.function, sample, plain, roles, family(self.name) in _REPEATED)
            if self.name in RESIZING:
                behaviour = behaviour._replace(in_place=True)
            arguments = variations.arguments_of(signature, sample)
            features = self._features(signature, bound.values)
            self.sightings[index].append(
                Sighting(sample, arguments, bound.values, features, behaviour, outputs)
            )

    def _features(self, signature: Signature, values: Values) -> dict[str, str]:
        found = {name: tokens_of(name, values[name]) for name, _, _ in signature} | extra_tokens(
            self.name, values
        )
        return {
            name: min(tokens) if tokens and len(tokens) == 1 else UNKNOWN_TOKEN
            for name, tokens in found.items()
        }


def _richest(sightings: list[Sighting], count: int) -> list[Sighting]:
    """Those on which most can go differently: floating, with many operands of two dimensions or more."""

    def richness(sighting: Sighting) -> tuple[int, ...]:
        tensors = list(tensors_in(sighting.call))
        return (
            sum(tensor.is_floating_point() for tensor in tensors),
            sum(min(3, sum(size > 1 for size in tensor.shape)) for tensor in tensors),
        )

    ranked = sorted(sightings, key=richness, reverse=True)
    return ranked[:1] + ranked[1:][len(ranked) // 2 :][: count - 1]
