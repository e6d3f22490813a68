"""Constructor arguments and inputs for every layer: torch's module samples, and ours for the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from gradsight.semantics.operators.layers import construct
from gradsight.semantics.operators.signature import Layer
from tools.operator_table import names, samples
from tools.operator_table.calls import Call, abstract, call
from tools.operator_table.own_samples import index, real

# Torch's samples pass these a built layer, or random numbers of the wrong dtype.
_OURS_ONLY = ("TransformerEncoder", "FractionalMaxPool2d", "FractionalMaxPool3d")


class Child(NamedTuple):
    """A layer that is passed to another's constructor."""

    name: str
    made: Call


def built(name: str, made: Call) -> torch.nn.Module:
    args = [built(*value) if isinstance(value, Child) else value for value in made.args]
    return names.layer_classes()[name](*args, **made.kwargs)


def described(name: str, made: Call) -> Layer:
    args = tuple(described(*value) if isinstance(value, Child) else abstract(value) for value in made.args)
    return construct(name, args, tuple((keyword, abstract(value)) for keyword, value in made.kwargs.items()))


def cases() -> dict[str, list[tuple[Call, Call]]]:
    samples.seed()
    found: dict[str, list[tuple[Call, Call]]] = {name: [] for name in names.layer_classes()}
    for short, made, given in (*_from_torch(), *_spatial(), *_sequential(), *_others()):
        found[f"torch.nn.{short}"].append((made, given))
    return found


def _from_torch() -> Iterator[tuple[str, Call, Call]]:
    for info in samples.module_db:
        short = info.module_cls.__name__
        is_wanted = getattr(torch.nn, short, None) is info.module_cls and short not in _OURS_ONLY
        for sample in samples.module_samples(info, True) if is_wanted else ():
            made, given = sample.constructor_input, sample.forward_input
            if not any(isinstance(value, torch.nn.utils.rnn.PackedSequence) for value in given.args):
                for usable in samples.usable([Call(tuple(given.args), given.kwargs)]):
                    yield short, Call(tuple(made.args), made.kwargs), usable


def _spatial() -> Iterator[tuple[str, Call, Call]]:
    for count in (1, 2, 3):
        image = real(2, 4, *[4] * count)
        pooled, indices = getattr(torch.nn, f"MaxPool{count}d")(2, return_indices=True)(image)
        yield f"MaxUnpool{count}d", call(2), call(pooled, indices)
        yield f"Conv{count}d", call(4, 2, 3, padding=1, padding_mode="circular"), call(image)
        yield f"ConvTranspose{count}d", call(4, 2, 3, 2), call(image, output_size=(10,) * count)
        for made in (call(), call(0.0), call(inplace=True)):
            yield f"Dropout{count}d", made, call(image)
        for kind in ("Batch", "Instance"):
            yield f"Lazy{kind}Norm{count}d", call(), call(image)
            yield f"{kind}Norm{count}d", call(4, affine=True, track_running_stats=False), call(image)
    image = real(2, 4, 4, 4)
    yield "FractionalMaxPool2d", call(2, 2), call(image)
    yield "FractionalMaxPool3d", call(2, output_ratio=0.5, return_indices=True), call(real(2, 2, 4, 4, 4))
    one_argument: dict[str, Any] = {
        **dict.fromkeys(("PixelShuffle", "PixelUnshuffle", "ChannelShuffle", "Unfold", "CrossMapLRN2d"), 2),
        **dict.fromkeys(("Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d"), (6, 6)),
        **dict.fromkeys(("Dropout", "AlphaDropout", "FeatureAlphaDropout", "RReLU", "Identity"), 0.2),
        **dict.fromkeys(("SyncBatchNorm", "LazyLinear"), 4),
        "Flatten": 1,
    }
    yield from ((short, call(value), call(image)) for short, value in one_argument.items())
    yield "Upsample", call(scale_factor=2, mode="bilinear"), call(image)
    yield "Unflatten", call(1, (2, 2)), call(image)
    yield "Fold", call((4, 4), 2), call(real(2, 8, 9))
    yield "NLLLoss2d", call(), call(image, index(4, 2, 4, 4))


def _sequential() -> Iterator[tuple[str, Call, Call]]:
    sequence = real(5, 2, 4)
    norm = Child("torch.nn.LayerNorm", call(4))
    for norm_first in (True, False):
        made = call(4, 2, 8, norm_first=norm_first)
        yield "TransformerEncoder", call(Child("torch.nn.TransformerEncoderLayer", made), 2), call(sequence)
        decoding = call(Child("torch.nn.TransformerDecoderLayer", made), 2, norm)
        yield "TransformerDecoder", decoding, call(sequence, real(3, 2, 4))
    yield "MultiheadAttention", call(4, 2, kdim=3, vdim=3), call(sequence, real(5, 2, 3), real(5, 2, 3))
    yield "MultiheadAttention", call(4, 2, batch_first=True), call(*[sequence] * 3, need_weights=False)
    yield "LSTM", call(4, 3, 2, bidirectional=True, proj_size=2), call(sequence)
    yield "RNN", call(4, 3, 2, "relu", False), call(sequence)


def _others() -> Iterator[tuple[str, Call, Call]]:
    rows = real(3, 8)
    yield from ((short, call(), call(rows, real(3, 8))) for short in ("CosineSimilarity", "PairwiseDistance"))
    for short in ("TripletMarginLoss", "TripletMarginWithDistanceLoss"):
        yield short, call(), call(rows, real(3, 8), real(3, 8))
    yield "MSELoss", call(reduce=False), call(rows, real(3, 8))
    yield "Hardsigmoid", call(), call(rows)
    yield "EmbeddingBag", call(5, 3), call(index(5, 2, 4))
    yield "AdaptiveLogSoftmaxWithLoss", call(8, 6, [3], 2.0), call(rows, torch.tensor([0, 1, 2]))
    yield "Linear", call(8, 2, dtype=torch.float64), call(rows.double())
