"""Arrays and tensors that are mapped from a file. A data set is often opened for writing, but only read."""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any

import torch

from .overlay import Overlay, real_open
from .patches import Handler


def memmap(
    overlay: Overlay,
    real: Handler,
    cls: Any,
    filename: Any,
    dtype: Any = "uint8",
    mode: str = "r+",
    offset: int = 0,
    shape: Any = None,
    order: str = "C",
) -> Any:
    """`numpy.memmap.__new__`. All arrays of one file share a mapping, so each sees the others' writes."""
    writable = mode in ("r+", "readwrite")
    mapping = overlay.mapping(filename, create=writable) if writable or mode in ("r", "readonly") else None
    if mapping is not None:
        with contextlib.suppress(ValueError), real_open(filename, "rb") as stream:  # it may have to grow
            model = real(cls, stream, dtype, "r", offset, shape, order)
            numpy = importlib.import_module("numpy")
            array = numpy.ndarray.__new__(cls, model.shape, model.dtype, mapping.memory, offset, order=order)
            vars(array).update(vars(model), mode="r+" if writable else "r")
            array.flags.writeable = writable
            return array
    return real(cls, filename, dtype, mode, offset, shape, order)


def load_array(
    overlay: Overlay, real: Handler, file: Any, mmap_mode: Any = None, *args: Any, **kw: Any
) -> Any:
    """`numpy.load`. To map a file it reads only the header, for which no mapping has to be stored."""
    with overlay.mappings_unstored() if mmap_mode in ("r", "r+") else contextlib.nullcontext():
        return real(file, mmap_mode, *args, **kw)


def tensor_from_file(
    overlay: Overlay, real: Handler, filename: Any, shared: bool | None = None, size: int = 0, **options: Any
) -> Any:
    """`torch.from_file`."""
    if shared and size and set(options) <= {"dtype"} and os.path.isfile(filename):
        dtype = options.get("dtype") or torch.get_default_dtype()
        if mapping := overlay.mapping(filename, create=True):
            with contextlib.suppress(ValueError):  # it may have to grow
                return torch.frombuffer(mapping.memory, dtype=dtype, count=size)
    return storage_from_file(overlay, real, filename, shared, size, **options)


def storage_from_file(
    overlay: Overlay, real: Handler, filename: Any, shared: bool | None = False, *args: Any, **kwargs: Any
) -> Any:
    path = overlay.for_updating(filename) if shared else overlay.for_reading(filename)
    return real(path, shared, *args, **kwargs)
