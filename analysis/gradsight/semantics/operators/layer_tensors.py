"""The parameters and buffers that each `torch.nn` layer makes from its settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from gradsight.semantics.operators.arguments import Values, as_int, as_ints, is_unknown, shape_of
from gradsight.semantics.operators.shapes.general import per_dimension, product
from gradsight.semantics.operators.signature import Argument, Blank, Layer, LayerTensor, Operand, Shape
from gradsight.trace.tri import Tri, all_of, both, negate

# None stands for more tensors, whose names depend on an unknown setting.
Tensors = Iterator[LayerTensor | None]
_MOST_REPEATS = 64


def truth(value: Argument) -> Tri:
    return None if isinstance(value, Blank | Operand) else bool(value)


def is_given(value: Argument) -> Tri:
    return None if is_unknown(value) else value is not None


def _parameter(name: str, shape: Shape, present: Tri = True) -> LayerTensor:
    return LayerTensor(name, shape, present, False, None)


def _size(settings: Values, name: str) -> int | None:
    return as_int(settings.get(name))


def _quotient(size: int | None, divisor: int | None) -> int | None:
    return size // divisor if size is not None and divisor else None


def _within(prefix: str, tensors: Iterable[LayerTensor | None]) -> Tensors:
    return (tensor and tensor._replace(name=f"{prefix}.{tensor.name}") for tensor in tensors)


def _weight_and_bias(weight: Shape, bias: Shape, has_bias: Tri, has_weight: Tri = True) -> Tensors:
    yield _parameter("weight", weight, has_weight)
    yield _parameter("bias", bias, both(has_weight, has_bias))


def _dense(inputs: int | None, outputs: int | None, has_bias: Tri) -> Tensors:
    return _weight_and_bias((outputs, inputs), (outputs,), has_bias)


def _linear(settings: Values) -> Tensors:
    return _dense(_size(settings, "in_features"), _size(settings, "out_features"), truth(settings["bias"]))


def _bilinear(settings: Values) -> Tensors:
    shape = tuple(_size(settings, name) for name in ("out_features", "in1_features", "in2_features"))
    return _weight_and_bias(shape, shape[:1], truth(settings["bias"]))


def _convolution(count: int, transposed: bool) -> Callable[[Values], Tensors]:
    def tensors(settings: Values) -> Tensors:
        inputs, outputs = _size(settings, "in_channels"), _size(settings, "out_channels")
        first, second = (inputs, outputs) if transposed else (outputs, inputs)
        kernel = per_dimension(settings["kernel_size"], count)
        weight = (first, _quotient(second, _size(settings, "groups")), *kernel)
        return _weight_and_bias(weight, (outputs,), truth(settings["bias"]))

    return tensors


def _affine(settings: Values, shape: Shape) -> Tensors:
    has_weight = truth(settings.get("affine", settings.get("elementwise_affine")))
    return _weight_and_bias(shape, shape, truth(settings.get("bias", True)), has_weight)


def _running_norm(settings: Values) -> Tensors:
    shape, tracks = (_size(settings, "num_features"),), truth(settings["track_running_stats"])
    yield from _affine(settings, shape)
    yield LayerTensor("running_mean", shape, tracks, True, None)
    yield LayerTensor("running_var", shape, tracks, True, None)
    yield LayerTensor("num_batches_tracked", (), tracks, True, "int64")


def _rms_norm(settings: Values) -> Tensors:
    yield _parameter("weight", as_ints(settings["normalized_shape"]), truth(settings["elementwise_affine"]))


def _embedding(settings: Values) -> Tensors:
    table = _parameter("weight", (_size(settings, "num_embeddings"), _size(settings, "embedding_dim")))
    given = settings["_weight"]
    yield table._replace(dtype=given.dtype or "floating") if isinstance(given, Operand) else table


def _prelu(settings: Values) -> Tensors:
    yield _parameter("weight", (_size(settings, "num_parameters"),))


def _gated(settings: Values, gates: int, suffix: str, inputs: int | None, recurrent: int | None) -> Tensors:
    rows = product((gates, _size(settings, "hidden_size")))
    yield _parameter(f"weight_ih{suffix}", (rows, inputs))
    yield _parameter(f"weight_hh{suffix}", (rows, recurrent))
    yield _parameter(f"bias_ih{suffix}", (rows,), truth(settings["bias"]))
    yield _parameter(f"bias_hh{suffix}", (rows,), truth(settings["bias"]))


def _cell(gates: int) -> Callable[[Values], Tensors]:
    return lambda settings: _gated(
        settings, gates, "", _size(settings, "input_size"), _size(settings, "hidden_size")
    )


def recurrent_width(settings: Values) -> int | None:
    return _size(settings, "hidden_size" if settings["proj_size"] == 0 else "proj_size") or None


def directions(settings: Values) -> int | None:
    return {True: 2, False: 1, None: None}[truth(settings["bidirectional"])]


def _recurrent(gates: int) -> Callable[[Values], Tensors]:
    def tensors(settings: Values) -> Tensors:
        width, depth = recurrent_width(settings), _size(settings, "num_layers")
        projects = truth(settings["proj_size"])
        if depth is None or depth > _MOST_REPEATS or None in (directions(settings), projects):
            yield None
        for level in range(min(depth or 1, _MOST_REPEATS)):
            inputs = product((width, directions(settings))) if level else _size(settings, "input_size")
            for suffix in (f"_l{level}", f"_l{level}_reverse")[: directions(settings) or 1]:
                gated = _gated(settings, gates, suffix, inputs, width)
                yield from (tensor for tensor in gated if tensor and tensor.present is not False)
                if projects:
                    yield _parameter(f"weight_hr{suffix}", (width, _size(settings, "hidden_size")))

    return tensors


def _attention(settings: Values) -> Tensors:
    size, has_bias = _size(settings, "embed_dim"), truth(settings["bias"])
    given = [settings.get(name) for name in ("kdim", "vdim")]
    key, value = (size if dim is None else as_int(dim) for dim in given)
    packed = all_of(
        True if dim is None else None if size is None or as_int(dim) is None else dim == size for dim in given
    )
    yield _parameter("in_proj_weight", (product((3, size)), size), packed)
    for letter, width in (("q", size), ("k", key), ("v", value)):
        yield _parameter(f"{letter}_proj_weight", (size, width), negate(packed))
    yield _parameter("in_proj_bias", (product((3, size)),), has_bias)
    for name in ("bias_k", "bias_v"):
        yield _parameter(name, (1, 1, size), truth(settings.get("add_bias_kv")))
    yield from _within("out_proj", _dense(size, size, has_bias))


def _block(settings: Values, attentions: tuple[str, ...]) -> Tensors:
    size, wide, has_bias = (
        _size(settings, "d_model"),
        _size(settings, "dim_feedforward"),
        truth(settings["bias"]),
    )
    for name in attentions:
        yield from _within(name, _attention({"embed_dim": size, "bias": settings["bias"]}))
    yield from _within("linear1", _dense(size, wide, has_bias))
    yield from _within("linear2", _dense(wide, size, has_bias))
    for number in range(1, len(attentions) + 2):
        yield from _within(f"norm{number}", _weight_and_bias((size,), (size,), has_bias))


_ENCODING, _DECODING = ("self_attn",), ("self_attn", "multihead_attn")


def _repeated(block: list[LayerTensor | None], count: int | None) -> Tensors:
    if count is None or count > _MOST_REPEATS:
        yield None
    for number in range(1 if count is None else min(count, _MOST_REPEATS)):
        yield from _within(f"layers.{number}", block)


def _of_module(module: Argument) -> list[LayerTensor | None]:
    if isinstance(module, Layer):
        return [*module.tensors, *([] if module.complete else [None])]
    return [] if module is None else [None]


def _stack(settings: Values) -> Tensors:
    block = _of_module(settings.get("encoder_layer", settings.get("decoder_layer")))
    yield from _repeated(block, _size(settings, "num_layers"))
    yield from _within("norm", _of_module(settings["norm"]))


def _transformer(settings: Values) -> Tensors:
    size = (_size(settings, "d_model"),)
    for half, attentions in (("encoder", _ENCODING), ("decoder", _DECODING)):
        if settings[f"custom_{half}"] is not None:
            yield None
            continue
        yield from _within(
            half, _repeated(list(_block(settings, attentions)), _size(settings, f"num_{half}_layers"))
        )
        yield from _within(f"{half}.norm", _weight_and_bias(size, size, truth(settings["bias"])))


def _adaptive_softmax(settings: Values) -> Tensors:
    yield from _within("head", _dense(_size(settings, "in_features"), None, truth(settings["head_bias"])))
    cutoffs = as_ints(settings["cutoffs"])
    if cutoffs is None:
        yield None
    for number in range(len(cutoffs or ())):
        yield _parameter(f"tail.{number}.0.weight", (None, _size(settings, "in_features")))
        yield _parameter(f"tail.{number}.1.weight", (None, None))


def loss_weights(settings: Values) -> Tensors:
    for name in ("weight", "pos_weight"):
        if name in settings:
            given = settings[name]
            dtype = (given.dtype or "floating") if isinstance(given, Operand) else None
            yield LayerTensor(name, shape_of(given), is_given(given), True, dtype)


def _linear_cross_entropy(settings: Values) -> Tensors:
    rows = _size(settings, "num_classes") if settings["out_features"] == () else None
    yield from _within("linear", _dense(_size(settings, "in_features"), rows, truth(settings.get("bias"))))
    yield from loss_weights(settings)


# By class name, without "Lazy": a lazy layer's settings lack the sizes that it learns later.
TENSORS: dict[str, Callable[[Values], Tensors]] = {
    **{f"Conv{count}d": _convolution(count, False) for count in (1, 2, 3)},
    **{f"ConvTranspose{count}d": _convolution(count, True) for count in (1, 2, 3)},
    **{f"{kind}Norm{count}d": _running_norm for kind in ("Batch", "Instance") for count in (1, 2, 3)},
    **{name: _recurrent(gates) for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))},
    **{name: _cell(gates) for name, gates in (("RNNCell", 1), ("GRUCell", 3), ("LSTMCell", 4))},
    **dict.fromkeys(("Embedding", "EmbeddingBag"), _embedding),
    **dict.fromkeys(("TransformerEncoder", "TransformerDecoder"), _stack),
    "Linear": _linear,
    "Bilinear": _bilinear,
    "SyncBatchNorm": _running_norm,
    "LayerNorm": lambda settings: _affine(settings, as_ints(settings["normalized_shape"])),
    "GroupNorm": lambda settings: _affine(settings, (_size(settings, "num_channels"),)),
    "RMSNorm": _rms_norm,
    "PReLU": _prelu,
    "MultiheadAttention": _attention,
    "TransformerEncoderLayer": lambda settings: _block(settings, _ENCODING),
    "TransformerDecoderLayer": lambda settings: _block(settings, _DECODING),
    "Transformer": _transformer,
    "AdaptiveLogSoftmaxWithLoss": _adaptive_softmax,
    "LinearCrossEntropyLoss": _linear_cross_entropy,
}
