"""`Dataset` and `DataLoader`. Loaded data is taken not to require grad unless it is seen to."""

from __future__ import annotations

from typing import Final

from gradsight.domain.joins import join_all, kind_of
from gradsight.domain.sizes import is_too_large
from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import (
    NONE,
    Const,
    Dict,
    Instance,
    Items,
    Kind,
    List,
    Tuple,
    Union,
    Unknown,
    Value,
    present,
)
from gradsight.semantics.escapes import opaque_result
from gradsight.semantics.host import (
    Arguments,
    Host,
    as_int,
    counter,
    given,
    invoke,
    is_none,
    new_list,
    unknown,
)
from gradsight.semantics.plain_calls import library_result
from gradsight.semantics.registry import declare_class, function, method, new_instance, package, required
from gradsight.semantics.sequences import new_iterator, some_item, stream
from gradsight.semantics.tensors.applying import apply_operator
from gradsight.semantics.tensors.state import CPU, created, cut_node, node_of
from gradsight.trace.graph import Cut

_DATA: Final = "torch.utils.data"
DATASET: Final = declare_class(f"{_DATA}.Dataset")
LOADER: Final = declare_class(f"{_DATA}.DataLoader", is_open=True)
_ITERABLE: Final = declare_class(f"{_DATA}.IterableDataset", DATASET)
_TENSORS: Final = declare_class(f"{_DATA}.TensorDataset", DATASET)
_SUBSET: Final = declare_class(f"{_DATA}.Subset", DATASET)
LOADED: Final = "a DataLoader"


def _sample(cx: Host, dataset: Value) -> Value:
    if type(dataset) is Instance and dataset.is_a(_ITERABLE):
        return present(cx.series(dataset).beyond(0))
    if type(dataset) is List:
        return some_item(cx, dataset.items._replace(closed=False))
    if type(dataset) is Unknown:
        return unknown(cx, LOADED, Kind.BATCH)
    return cx.subscript(dataset, counter(cx, 0))


def _collate(cx: Host, sample: Value, size: int | None) -> Value:
    if is_too_large(cx, [sample]):
        return opaque_result(cx, "it is a batch that is too large to follow", [sample])
    if type(sample) is Tensor:
        meta = sample.meta._replace(contiguous=True)
        meta = meta._replace(shape=None if meta.shape is None else (size, *meta.shape))
        node = node_of(cx, sample)
        if node.requires_grad:
            return apply_operator(cx, "torch.stack", Arguments([Tuple(Items((sample,), False, 1))]))
        sources = (node,) if node.requires_grad is False else ()
        return Tensor(cx.heap.epoch, cut_node(cx, LOADED, Cut.COPY, sources), meta)
    if type(sample) is Tuple or type(sample) is List:
        parts = sample.items._replace(
            values=tuple(_collate(cx, present(v), size) for v in sample.items.values)
        )
        return (
            Tuple(parts, sample.fields, sample.cls)
            if type(sample) is Tuple and sample.fields
            else new_list(cx, parts)
        )
    if type(sample) is Dict:
        batch = Dict(cx.heap.epoch)
        batch.slots.update({key: _collate(cx, present(value), size) for key, value in sample.slots.items()})
        return batch
    if type(sample) is Union:
        return join_all(cx, [_collate(cx, option, size) for option in sample.options]) or sample
    if (dtype := {Kind.INT: "int64", Kind.BOOL: "bool"}.get(kind_of(sample) or Kind.ANY)) is not None:
        return created(cx, LOADED, Meta(dtype, (size,), True, CPU))
    return unknown(cx, LOADED, Kind.BATCH)


@method(Instance, LOADER, "__init__")
def _construct(cx: Host, loader: Instance, arguments: Arguments) -> Value:
    hidden = unknown(cx, kind=Kind.INT) if arguments.open or "batch_sampler" in arguments.keywords else None
    loader.slots.update(
        dataset=arguments.get(0, "dataset") or unknown(cx),
        batch_size=arguments.get(1, "batch_size") or hidden or Const(1),
        collate_fn=arguments.get(6, "collate_fn") or NONE,
        sampler=unknown(cx, kind=Kind.PLAIN),
    )
    return NONE


def _batch(cx: Host, loader: Instance) -> Value:
    dataset, size = cx.load(loader, "dataset"), cx.load(loader, "batch_size")
    if (collate := given(cx.load(loader, "collate_fn"))) is None:
        sample = _sample(cx, dataset)
        return sample if is_none(size) else _collate(cx, sample, as_int(size))
    samples = Items((_sample(cx, dataset), _sample(cx, dataset)), False, 1)
    batch = invoke(cx, collate, new_list(cx, samples))
    return unknown(cx, LOADED, Kind.BATCH) if type(batch) is Unknown else batch


@method(Instance, LOADER, "__iter__")
def _iterate(cx: Host, loader: Instance, arguments: Arguments) -> Value:
    return new_iterator(cx, lambda: stream(lambda: _batch(cx, loader)))


for _owner in (LOADER, _TENSORS, _SUBSET):
    method(Instance, _owner, "__len__")(lambda cx, *_: counter(cx, 1))
method(Instance, DATASET, "__init__")(lambda *_: NONE)


@method(Instance, _TENSORS, "__init__")
def _hold_tensors(cx: Host, dataset: Instance, arguments: Arguments) -> Value:
    dataset.slots["tensors"] = Tuple(arguments.items())
    return NONE


@method(Instance, _TENSORS, "__getitem__")
def _tensor_rows(cx: Host, dataset: Instance, arguments: Arguments) -> Value:
    items, index = dataset.slots["tensors"].items, required(arguments, 0)
    return Tuple(
        items._replace(values=tuple(cx.subscript(present(tensor), index) for tensor in items.values))
    )


@method(Instance, _SUBSET, "__init__")
def _hold_dataset(cx: Host, subset: Instance, arguments: Arguments) -> Value:
    subset.slots["dataset"] = required(arguments, 0, "dataset")
    return NONE


method(Instance, _SUBSET, "__getitem__")(lambda cx, subset, _: _sample(cx, cx.load(subset, "dataset")))


@function(f"{_DATA}.random_split")
def _random_split(cx: Host, arguments: Arguments) -> Value:
    return new_list(
        cx, Items((new_instance(cx, _SUBSET, dataset=required(arguments, 0, "dataset")),), False, 1)
    )


@package(_DATA)
def _other(cx: Host, name: str, arguments: Arguments) -> Value:
    if "Sampler" in name:
        return unknown(cx, LOADED, Kind.PLAIN)
    result = library_result(cx, name, arguments.values(), Kind.BATCH)
    return unknown(cx, LOADED, Kind.BATCH) if kind_of(result) is Kind.BATCH else result
