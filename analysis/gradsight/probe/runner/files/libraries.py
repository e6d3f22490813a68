"""The common libraries that open files in compiled code, and how each is sent through the overlay."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, Callable

from . import arrays, databases
from .overlay import Overlay
from .patches import Handler, Handlers, patch_modules


def redirect_libraries(overlay: Overlay) -> None:
    reads, writes = partial(_path_at, overlay.for_reading), partial(_path_at, overlay.for_writing)
    writes_folder = partial(_path_at, partial(_made_folder, overlay))
    by_mode = partial(_path_and_mode_at, overlay)
    sqlite = {"connect": partial(databases.connect_sqlite, overlay)}
    handlers: dict[str, Handlers] = {
        "torch": {
            "_C.PyTorchFileWriter": writes(0),
            "_C.PyTorchFileReader": reads(0),
            "load": reads(0, "f"),
            "from_file": partial(arrays.tensor_from_file, overlay),
            "UntypedStorage.from_file": partial(arrays.storage_from_file, overlay),
            "autograd.profiler.profile.export_chrome_trace": writes(1, "path"),
            "profiler.ExecutionTraceObserver.register_callback": writes(1, "output_file_path"),
        },
        "torchvision.io.image": {"write_file": writes(0, "filename"), "read_file": reads(0, "path")},
        "numpy": {
            "memmap.__new__": partial(arrays.memmap, overlay),
            "load": partial(arrays.load_array, overlay),
        },
        "numpy.lib._datasource": {"open": by_mode(0, "path")},  # `savetxt` and `loadtxt`
        "safetensors": {"serialize_file": writes(1, "filename"), "safe_open": reads(0, "filename")},
        "tokenizers": {"Tokenizer.save": writes(1, "path"), "Tokenizer.from_file": reads(0, "path")},
        "h5py": {"File.__init__": by_mode(1, "name")},
        "lmdb": dict.fromkeys(("open", "Environment"), partial(databases.open_lmdb, overlay)),
        "sqlite3": sqlite,
        "sqlite3.dbapi2": sqlite,
        "pyarrow": {"OSFile": by_mode(0, "path"), "memory_map": by_mode(0, "path")},
        "pyarrow.parquet": {
            "ParquetWriter.__init__": writes(1, "where"),
            "ParquetFile.__init__": reads(1, "source"),
            "ParquetDataset.__init__": reads(1, "path_or_paths"),
            "read_table": reads(0, "source"),
            "read_metadata": reads(0, "where"),
            "read_schema": reads(0, "where"),
        },
        "pyarrow.dataset": {"write_dataset": writes_folder(1, "base_dir"), "dataset": reads(0, "source")},
        "pyarrow.feather": {
            "write_feather": writes(1, "dest"),
            "read_feather": reads(0, "source"),
            "read_table": reads(0, "source"),
        },
        "pyarrow.csv": {"write_csv": writes(1, "output_file"), "read_csv": reads(0, "input_file")},
        "pyarrow.ipc": {
            "new_file": writes(0, "sink"),
            "new_stream": writes(0, "sink"),
            "open_file": reads(0, "source"),
            "open_stream": reads(0, "source"),
        },
    }
    patch_modules(handlers)


def _path_at(redirect: Callable[[Any], Any], position: int, keyword: str = "") -> Handler:
    """For a function that takes a path at this position, or under this keyword."""

    def handle(real: Handler, /, *args: Any, **kwargs: Any) -> Any:
        if position < len(args):
            args = (*args[:position], redirect(args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = redirect(kwargs[keyword])
        return real(*args, **kwargs)

    return handle


def _path_and_mode_at(overlay: Overlay, position: int, keyword: str) -> Handler:
    """For a function whose path is followed by a mode like that of `open`."""

    def handle(real: Handler, /, *args: Any, **kwargs: Any) -> Any:
        mode = args[position + 1] if position + 1 < len(args) else kwargs.get("mode")
        redirect = overlay.for_updating
        if mode in (None, "r", "rb", "rt"):
            redirect = overlay.for_reading
        elif mode in ("w", "wb", "wt"):
            redirect = overlay.for_writing
        return _path_at(redirect, position, keyword)(real, *args, **kwargs)

    return handle


def _made_folder(overlay: Overlay, path: Any) -> Any:
    os.makedirs(path, exist_ok=True)
    return overlay.for_appending(path)
