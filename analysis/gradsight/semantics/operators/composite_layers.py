"""Layers whose `forward` is many operators: recurrent layers, attention and transformers.

What they save depends on the kernel that torch picks, so it stays unknown.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gradsight.semantics.operators.arguments import Values, as_int, shape_of
from gradsight.semantics.operators.layer_tensors import directions, recurrent_width, truth
from gradsight.semantics.operators.shapes.general import input_shape, loss, product
from gradsight.semantics.operators.signature import Shape
from gradsight.trace.tri import Tri


class Result(NamedTuple):
    shape: Shape
    grad_fn: str | None = None
    depends_on_all: bool = True  # on every operand that flows to any result


class Composite(NamedTuple):
    results: Callable[[Values, Values], list[Result]]  # from the settings and the arguments of `forward`
    flowing: tuple[str, ...]  # the arguments that certainly flow; masks and targets may not
    parameters_flow: Tri = True
    fields: tuple[str, ...] = ()
    frees: Tri = True


def _recurrent(has_cell: bool) -> Composite:
    def results(settings: Values, values: Values) -> list[Result]:
        shape, width, hidden = input_shape(values), recurrent_width(settings), as_int(settings["hidden_size"])
        depth = product((as_int(settings["num_layers"]), directions(settings)))
        sequence = shape and (*shape[:-1], product((width, directions(settings))))
        states: list[Shape] = [None, None]
        grad_fn = None
        if shape is not None and len(shape) == 2:
            states, grad_fn = [(depth, width), (depth, hidden)], "SqueezeBackward1"
        elif shape is not None and len(shape) == 3:
            batch = {True: shape[0], False: shape[1], None: None}[truth(settings["batch_first"])]
            states, grad_fn = [(depth, batch, width), (depth, batch, hidden)], "StackBackward0"
        cell = Result(states[1], grad_fn, depends_on_all=settings["proj_size"] == 0)
        return [Result(sequence), Result(states[0], grad_fn), *([cell] if has_cell else [])]

    return Composite(results, ("input", "hx"))


def _cell(grad_fns: Callable[[Values], tuple[str | None, ...]]) -> Composite:
    def results(settings: Values, values: Values) -> list[Result]:
        shape = input_shape(values)
        state = shape and (*shape[:-1], as_int(settings["hidden_size"]))
        return [Result(state, name if len(shape or ()) == 2 else None) for name in grad_fns(settings)]

    return Composite(results, ("input", "hx"))


def _activation(settings: Values) -> tuple[str | None]:
    return ({"tanh": "TanhBackward0", "relu": "ReluBackward0"}.get(str(settings["nonlinearity"])),)


def _attention(settings: Values, values: Values) -> list[Result]:
    shape = shape_of(values["query"])
    names = {True: "TransposeBackward0", False: "ViewBackward0", None: None}
    grad_fn = names[truth(settings["batch_first"])] if len(shape or ()) == 3 else None
    attended = Result(shape and (*shape[:-1], as_int(settings["embed_dim"])), grad_fn)
    return [attended, Result(None, depends_on_all=False)]  # the weights, or None


def _block(settings: Values, values: Values) -> list[Result]:
    names = {True: "AddBackward0", False: "NativeLayerNormBackward0", None: None}
    return [Result(shape_of(values.get("tgt", values.get("src"))), names[truth(settings["norm_first"])])]


def _stack(settings: Values, values: Values) -> list[Result]:
    shape = shape_of(values.get("tgt", values.get("src")))
    # Padded input may come back shorter from the fast path.
    return [Result(shape and (None,) * len(shape) if values.get("src_key_padding_mask") else shape)]


def _adaptive_softmax(settings: Values, values: Values) -> list[Result]:
    return [Result(shape_of(values["target_"])), Result((), "MeanBackward0")]


COMPOSITES = {
    **dict.fromkeys(("RNN", "GRU"), _recurrent(has_cell=False)),
    "LSTM": _recurrent(has_cell=True),
    "RNNCell": _cell(_activation),
    "GRUCell": _cell(lambda settings: ("AddBackward0",)),
    "LSTMCell": _cell(lambda settings: ("MulBackward0", "AddBackward0")),
    "MultiheadAttention": Composite(_attention, ("query", "key", "value")),
    "TransformerEncoderLayer": Composite(_block, ("src",)),
    "TransformerDecoderLayer": Composite(_block, ("tgt", "memory")),
    "TransformerEncoder": Composite(_stack, ("src",)),
    "TransformerDecoder": Composite(_stack, ("tgt", "memory")),
    "Transformer": Composite(lambda settings, values: [Result(shape_of(values["tgt"]))], ("src", "tgt")),
    # A cluster's weights are used only if a target falls in it.
    "AdaptiveLogSoftmaxWithLoss": Composite(_adaptive_softmax, ("input_",), None, ("output", "loss")),
    "LinearCrossEntropyLoss": Composite(
        lambda settings, values: [Result(loss(settings, None))], ("input",), frees=None
    ),
    "CrossMapLRN2d": Composite(lambda settings, values: [Result(input_shape(values))], ("input",)),
}
