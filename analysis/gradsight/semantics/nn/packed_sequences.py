"""`PackedSequence`, in which recurrent layers take and give sequences of several lengths."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import Items, Kind, Tuple, Value
from gradsight.semantics.host import Arguments, Host, unknown
from gradsight.semantics.registry import NotModelled, function, required
from gradsight.semantics.tensors.differentiable import apply_differentiable
from gradsight.semantics.tensors.state import CPU, created, set_meta

_RNN: Final = "torch.nn.utils.rnn"
_FIELDS: Final = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")


def _counts(cx: Host, label: str) -> Tensor:
    return created(cx, label, Meta("int64", (None,), True, CPU))


def is_packed(value: Value | None) -> bool:
    return type(value) is Tuple and value.fields == _FIELDS


@function(f"{_RNN}.pack_padded_sequence")
def _pack(cx: Host, arguments: Arguments) -> Value:
    label = f"{_RNN}.pack_padded_sequence"
    data = apply_differentiable(cx, label, [required(arguments, 0, "input")])
    orders = (unknown(cx, kind=Kind.BATCH) for _ in range(2))
    return Tuple(Items.of([data, _counts(cx, label), *orders]), _FIELDS)


@function(f"{_RNN}.pad_packed_sequence")
def _pad(cx: Host, arguments: Arguments) -> Value:
    label, packed = f"{_RNN}.pad_packed_sequence", required(arguments, 0, "sequence")
    if type(packed) is not Tuple or not is_packed(packed):
        raise NotModelled
    return Tuple.of(apply_differentiable(cx, label, [packed.items.values[0]]), _counts(cx, label))


def run_on_packed(cx: Host, arguments: Arguments, run: Callable[[Arguments], Value]) -> Value:
    """A recurrent layer gives the same flags as for a plain tensor, from other kernels."""
    packed = arguments.positional[0]
    assert type(packed) is Tuple
    data, *order = packed.items.values
    result = run(arguments.with_positional([data, *arguments.positional[1:]]))
    if type(result) is not Tuple or not result.items.exact or len(result.items.values) != 2:
        return result
    output, state = result.items.values
    for tensor in (output, *(state.items.values if type(state) is Tuple else [state])):
        if type(tensor) is Tensor:
            tensor.node.grad_fn, tensor.node.saved = None, ()
            set_meta(cx, tensor, tensor.meta._replace(shape=None))
    return Tuple.of(Tuple(Items.of([output, *order]), _FIELDS), state)
