"""Sample calls for each name: torch's own OpInfo and module samples, ours, and guesses from signatures."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

import numpy
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from gradsight.semantics.operators import binding
from gradsight.semantics.operators.binding import Signature
from gradsight.semantics.operators.features import family
from tools.operator_table.calls import Call, is_dense, map_tensors, tensors_in
from tools.operator_table.observing import REFUSALS
from tools.operator_table.own_samples import own_samples

_MOST_READ, _MOST_KEPT, _MOST_ELEMENTS = 120, 12, 4000
_OPERATOR_NAMES = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "invert": "bitwise_not"}


def seed(number: int = 0) -> None:
    random.seed(number)
    numpy.random.seed(number)
    torch.default_generator.manual_seed(number)


def _stem(name: str) -> str:
    """Names with one stem take the same arguments, more or less."""
    short = family(name)
    for affix in ("F.", "special.", "unsafe_", "native_"):
        short = short.removeprefix(affix)
    if name.endswith("__") and short[1:] in (
        "truediv",
        "floordiv",
        "mod",
        "matmul",
        "pow",
        "add",
        "sub",
        "mul",
    ):
        short = short[1:]
    short = short.removesuffix("_with_indices")
    return _OPERATOR_NAMES.get(short, short)


def infos_for(name: str) -> list[int]:
    """Positions in `op_db`."""
    by_stem = _infos_by_stem()
    return by_stem.get(_stem(name)) or by_stem.get(_stem(name).removesuffix("_copy"), [])


@cache
def _infos_by_stem() -> dict[str, list[int]]:
    found = defaultdict(list)
    for info_id, info in enumerate(op_db):
        for stem in dict.fromkeys(_stem(f"torch.{named.name}") for named in (info, *info.aliases)):
            found[stem].append(info_id)
    return found


def usable(samples: Iterable[Call]) -> Iterator[Call]:
    for sample in samples:
        tensors = list(tensors_in(sample))
        if all(is_dense(tensor) and 0 < tensor.numel() <= _MOST_ELEMENTS for tensor in tensors):
            yield map_tensors(lambda tensor: tensor.detach().contiguous(), sample)


def _outline(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.dim(), value.is_floating_point(), len(set(value.shape[-2:])))
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    return value if value is None or isinstance(value, bool | str) else type(value).__name__


def _varied(samples: Iterable[Call]) -> list[Call]:
    """A few samples, spread over those that differ in more than sizes and numbers."""
    distinct = {}
    for sample in usable(samples):
        distinct.setdefault(_outline((sample.args, tuple(sample.kwargs.items()))), sample)
    found = list(distinct.values())
    return found[:: -(-len(found) // _MOST_KEPT) or 1]


def info_samples(info_id: int, limit: int = _MOST_READ) -> Iterator[Call]:
    info = op_db[info_id]
    supported = info.supported_dtypes("cpu")
    for dtype in (torch.float32, torch.int64, torch.complex64, torch.bool):
        if dtype in supported:
            for sample in islice(info.sample_inputs("cpu", dtype, set_seed=False), limit):
                yield Call((sample.input, *sample.args), sample.kwargs)
            return


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@cache
@default_dtype(torch.float32)
def _from_info(info_id: int) -> list[Call]:
    seed()
    return _varied(info_samples(info_id))


class _Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self, calls: dict[str, list[Call]]) -> None:
        super().__init__()
        self.calls = calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls[func.__name__].append(Call(tuple(args), dict(kwargs or {})))
        return func(*args, **(kwargs or {}))


def module_samples(info: Any, training: bool) -> list[Any]:
    return info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=False, training=training
    )


@cache
@default_dtype(torch.float32)
def _from_modules() -> dict[str, list[Call]]:
    """The calls that torch's layers make on their own samples, by function."""
    calls: dict[str, list[Call]] = defaultdict(list)
    for info in module_db:
        seed()
        for sample in module_samples(info, True)[:6]:
            made, given = sample.constructor_input, sample.forward_input
            try:
                layer = info.module_cls(*made.args, **made.kwargs)
                with _Recorder(calls):
                    layer(*given.args, **given.kwargs)
            except REFUSALS:
                continue
    return {name: _varied(found) for name, found in calls.items()}


def samples_for(name: str) -> tuple[list[Call], list[Call]]:
    """Our own samples, all of which are varied, and torch's."""
    stem = _stem(name)
    borrowed = [sample for info_id in infos_for(name) for sample in _from_info(info_id)]
    if not borrowed or name.startswith("torch.nn."):
        borrowed = borrowed + _from_modules().get(name.rpartition(".")[2], [])
    seed()
    own = own_samples()
    return own.get(family(name)) or own.get(stem, []), borrowed


def guesses(signature: Signature) -> Iterator[dict[str, Any]]:
    """Arguments of the declared types, for overloads that no sample calls."""
    required = [parameter for parameter in signature if binding.REQUIRED in parameter.kinds]
    for shape, dtype in (
        ((2, 3), torch.float32),
        ((3, 3), torch.int64),
        ((3,), torch.float32),
        ((), torch.float32),
    ):
        for number in (1, 0):
            yield {name: _guess(kinds, shape, dtype, number) for name, kinds, _ in required}


def _guess(kinds: str, shape: tuple[int, ...], dtype: torch.dtype, number: int) -> Any:
    tensor = (torch.rand(shape, dtype=torch.float32) + (not dtype.is_floating_point)).to(dtype)
    options = {
        binding.TENSOR: tensor,
        binding.TENSORS: (tensor, tensor.clone()),
        binding.BOOL: bool(number),
        binding.INT: number,
        binding.NUMBER: 0.5,
        binding.NUMBERS: (number,),
        binding.DTYPE: torch.int32,
        binding.NONE: None,
    }
    return next((value for kind, value in options.items() if kind in kinds), tensor)
