"""Samples for what torch's own leave out, by operator family."""

from __future__ import annotations

from functools import cache
from itertools import product

import torch

from tools.operator_table.calls import Call, call


def real(*shape: int) -> torch.Tensor:
    return torch.rand(shape, dtype=torch.float32) + 0.1


def index(high: int, *shape: int) -> torch.Tensor:
    return torch.randint(high, shape)


def _products() -> dict[str, list[Call]]:
    lefts = (real(4), real(3, 4), real(2, 3, 4), real(1, 3, 4), real(2, 2, 3, 4))
    rights = (real(4), real(4, 5), real(2, 4, 5), real(1, 4, 5))
    products = [call(left, right) for left, right in product(lefts, rights)]
    inputs = (*lefts, real(2, 2, 2, 3, 4))
    return {
        "matmul": products,
        "linalg.matmul": products,
        "rmatmul": [call(*reversed(sample.args)) for sample in products],
        "F.linear": [call(tensor, real(5, 4), bias) for tensor in inputs for bias in (None, real(5))],
        "tensordot": [
            call(real(1, 1), real(2, 1), ((0, 1), (1, 0))),
            call(real(1, 3), real(2, 3), ((1,), (1,))),
        ],
        "norm": [call(real(3, 4), dim=-1, keepdim=True), call(real(3, 4), "nuc", (0, 1), True)],
        "linalg.norm": [call(tensor, order) for tensor in (real(3), real(3, 4)) for order in (1, 2)]
        + [call(real(3, 4), "nuc", (0, 1))],
        **{name: [call(real(2, 3, 5)), call(real(5, 3))] for name in ("lu", "linalg.lu", "qr", "linalg.qr")},
        "sum_to_size": [call(real(2, 3), size) for size in ((2, 3), (1, 3))],
        "diff": [call(real(2, 3), 1, 0, real(1, 3), real(1, 3))],
        "ormqr": [call(real(3, 3), real(2), real(3, 5))],
        "triangular_solve": [call(real(2, 3, 2), real(3, 3)), call(real(3, 2), real(2, 3, 3))],
        "einsum": [
            call("ij,jk->ik", real(2, 3), real(3, 4)),
            call("bi,bi->b", real(2, 3), real(2, 3)),
            call("ij->ji", real(2, 3)),
            call("ij->", real(2, 3)),
            call("i,j,j", real(2), real(3), real(3)),
        ],
    }


def _structure() -> dict[str, list[Call]]:
    ranks = (real(), real(4), real(2, 4), real(2, 3, 4))
    mask = real(2, 3) > 0.6
    return {
        "flatten": [call(tensor) for tensor in ranks] + [call(tensor, 1) for tensor in ranks],
        "reshape": [call(real(2, 3, 4), size) for size in ((-1,), (2, 3, 4), (6, 4), (2, 3, 2, 2))],
        "view": [
            call(real(2, 3, 4), (6, -1)),
            call(real(2, 4), torch.int32),
            call(real(2, 4), torch.float32),
        ],
        "where": [
            call(mask, real(2, 3), real(3)),
            call(real(2, 3), mask, real(3)),
            call(mask, 1.0, 0.0),
            call(mask),
        ],
        "nonzero": [call(tensor, as_tuple=True) for tensor in ranks[1:]],
        **{
            name: [call(tensor) for tensor in ranks] for name in ("T", "mT", "H", "mH", "adjoint", "reversed")
        },
        **{name: [call(real(3, 4), real(2) / 2, 0)] for name in ("quantile", "nanquantile")},
        "arange": [call(5), call(2, 7), call(0, 7, 2), call(0.0, 1.0, 0.25)],
        **{name: [call(mask, dtype=torch.float32), call(real(3))] for name in ("rand_like", "randn_like")},
        "randint": [call(5, (2, 3)), call(1, 5, (4,))],
        "normal": [call(0.0, 1.0, (2, 3)), call(real(2, 3), real(3))],
    }


def _networks() -> dict[str, list[Call]]:
    samples: dict[str, list[Call]] = {}
    for count in (1, 2, 3):
        inputs = (real(2, 4, *[5] * count), real(4, *[5] * count))
        kernels = (real(4, 4, *[3] * count), real(4, 4, *[2] * count))
        samples[f"conv{count}d"] = [call(*operands) for operands in product(inputs, kernels, (real(4), None))]
        samples[f"conv_transpose{count}d"] = [call(tensor, kernels[0], real(4)) for tensor in inputs]
        samples[f"max_pool{count}d"] = [call(tensor, 2) for tensor in inputs]
        samples[f"adaptive_avg_pool{count}d"] = [call(inputs[0], size) for size in (1, 2, 5)]
    images = (real(2, 3, 4), real(2, 3, 4, 4), real(2, 3, 4, 4, 4))
    for name in ("dropout", "alpha_dropout", "feature_alpha_dropout", "feature_dropout"):
        samples[name] = [call(images[0], *options) for options in product((0.0, 0.5, 1.0), (True, False))]
    for count in (1, 2, 3):
        tensors = [real(*[2] * rank) for rank in (count + 1, count + 2)]
        samples[f"dropout{count}d"] = [
            call(*each) for each in product(tensors, (0.0, 0.5, 1.0), (True, False))
        ]
    classified = [(real(5), index(5)), (real(3, 5), index(5, 3))]
    classified += [(image, index(3, 2, *image.shape[2:])) for image in images]
    soft = [(scores, scores.softmax(0)) for scores, _ in classified]
    weighted = [(*pair, real(3 if pair[0].dim() > 2 else 5)) for pair in classified + soft]
    return samples | {
        "F.nll_loss": [call(*operands) for operands in classified + weighted],
        "F.cross_entropy": [call(*operands) for operands in classified + soft + weighted]
        + [call(*pair, label_smoothing=0.1) for pair in classified + soft],
        "F.interpolate": [call(image, scale_factor=2.0) for image in images]
        + [call(image, 3) for image in images],
        "F.pad": [call(image, (1, 1) * (image.dim() - 2)) for image in images] + [call(real(3, 4), (1, 2))],
        "F.batch_norm": [
            call(tensor, real(3), real(3), real(3), real(3), training)
            for tensor in (real(4, 3), images[1])
            for training in (True, False)
        ],
    }


def _kernels() -> dict[str, list[Call]]:
    """The functions that `torch.nn.functional` and the layers call, and others without an OpInfo."""
    image, kernel, theta = real(2, 4, 5, 5), real(4, 4, 3, 3), real(2, 2, 3)
    norms = [
        call(tensor, *affine, real(4), real(4), training, 0.1, 1e-5, False)
        for tensor in (image, real(3, 4, 2))
        for affine in ((real(4), real(4)), (None, None))
        for training in (True, False)
    ]
    convolving = (image, kernel, real(4), (1, 1), (1, 1), (1, 1))
    weights = (real(3, 4), real(3, 3), real(3), real(3))
    return {
        "batch_norm": norms,
        "instance_norm": norms,
        "batch_norm_update_stats": [call(image, real(4), real(4), 0.1)],
        "convolution": [call(*convolving, False, (0, 0), 1)],
        "conv_tbc": [call(real(5, 2, 3), real(2, 3, 4), real(4))],
        "affine_grid": [call(theta, (2, 1, 4, 4), False)],
        "affine_grid_generator": [call(theta, (2, 1, 4, 4), False)],
        "grid_sampler": [call(image, real(2, 3, 3, 2), 0, 0, False)],
        "cosine_embedding_loss": [call(real(3, 4), real(3, 4), real(3).sign())],
        "ctc_loss": [call(real(6, 2, 4).log_softmax(2), index(3, 2, 3) + 1, (6, 6), (3, 2))],
        "embedding_bag": [call(real(5, 3), index(5, 4), torch.tensor([0, 2]))],
        "F.embedding_bag": [
            call(index(5, 4), real(5, 3), torch.tensor([0, 2])),
            call(index(5, 2, 4), real(5, 3)),
        ],
        "F.embedding": [call(index(5, *shape), real(5, 3)) for shape in ((), (4,), (2, 4))],
        "embedding_renorm": [call(real(5, 3), index(5, 4), 1.0, 2.0)],
        "rnn_tanh": [call(real(5, 2, 4), real(1, 2, 3), weights, True, 1, 0.0, False, False, False)],
        "F.fold": [call(real(2, 8, 9), (4, 4), (2, 2))],
        "F.upsample": [call(image, scale_factor=2.0), call(image, (3, 3), mode="bilinear")],
        "chain_matmul": [call(real(2, 3), real(3, 4), real(4, 2)), call(real(2, 3), real(3, 4))],
        "slogdet": [call(real(*batch, 3, 3)) for batch in ((), (2,), (2, 2))],
        "float_power": [call(real(2, 3).double(), 2), call(real(2, 3).double(), real(3).double())],
        "histogramdd": [call(real(6, 2), (2, 3))],
        "resize": [call(real(2, 3), 3, 2)],
    }


def _sparse() -> dict[str, list[Call]]:
    dense = real(4, 4)
    coo, csr, csc = dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc()
    accessors = {"values": coo, "indices": coo, "crow_indices": csr, "col_indices": csr}
    accessors |= {"ccol_indices": csc, "row_indices": csc}
    return {
        **{name + suffix: [call(tensor)] for name, tensor in accessors.items() for suffix in ("", "_copy")},
        **{name: [call(coo, dense)] for name in ("smm", "hsmm", "hspmm", "dsmm", "spmm")},
        **{name: [call(coo, coo, dense)] for name in ("sspaddmm", "saddmm")},
        **{name: [call(dense, (2, 2))] for name in ("to_sparse_bsr", "to_sparse_bsc")},
        **{name: [call(coo, (5, 5), 2, 0)] for name in ("sparse_resize", "sparse_resize_and_clear")},
        **{name: [call(coo)] for name in ("native_norm", "to_dense")},
        "coalesce": [call(coo), call(torch.sparse_coo_tensor(index(4, 2, 6), real(6), (4, 4)))],
        "sparse_mask": [call(dense, coo)],
        "resize_as_sparse": [call(coo, coo)],
    }


def _quantized() -> dict[str, list[Call]]:
    def quantize(*shape: int) -> torch.Tensor:
        return torch.quantize_per_tensor(real(*shape), 0.1, 0, torch.quint8)

    by_channel = call(real(2, 3), real(2).double(), index(2, 2), 0, torch.quint8)
    channels = torch.quantize_per_channel(*by_channel.args)
    return {
        "quantize_per_tensor": [call(real(2, 3), 0.1, 0, torch.quint8)],
        "quantize_per_tensor_dynamic": [call(real(2, 3), torch.quint8, False)],
        "quantize_per_channel": [by_channel],
        **{name: [call(channels)] for name in ("q_per_channel_scales", "q_per_channel_zero_points")},
        **{name: [call(quantize(2, 3))] for name in ("int_repr", "dequantize")},
        **{f"quantized_max_pool{n}d": [call(quantize(1, 2, *[4] * n), (2,) * n)] for n in (1, 2, 3)},
    }


@cache
def own_samples() -> dict[str, list[Call]]:
    with torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(0)
        return _products() | _structure() | _networks() | _kernels() | _sparse() | _quantized()
