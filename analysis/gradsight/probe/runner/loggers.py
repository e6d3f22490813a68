"""Stand-ins for experiment loggers, which need the network or write files of their own."""

from __future__ import annotations

import argparse
import functools
import importlib.abc
import importlib.machinery
import os
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from typing import Any, Callable

import torch

_LOGGERS = ("wandb", "torch.utils.tensorboard", "tensorboardX", "mlflow", "comet_ml", "neptune", "visdom")
# The calls that convert a value at once, with its position and its keywords. The others take anything.
_CONVERTED = {
    "add_scalar": (1, "scalar_value"),
    "add_histogram": (1, "values"),
    "add_image": (1, "img_tensor"),
    "add_images": (1, "img_tensor"),
    "log_metric": (1, "value"),
    "Image": (0, "data_or_path"),
    "Histogram": (0, "sequence"),
}


class Inert:
    """Takes any use and does nothing."""

    def __getattr__(self, name: str) -> Inert:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: Any, **__: Any) -> Inert:
        return self

    def __getitem__(self, key: Any) -> Inert:
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        return None

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> Inert:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return (Inert,)


class _Config(dict[str, Any]):
    """`wandb.config`, from which programs read their settings back."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, settings: Any = None, *_: Any, **__: Any) -> None:  # type: ignore[override]
        if isinstance(settings, (argparse.Namespace, Mapping)):
            super().update(settings if isinstance(settings, Mapping) else vars(settings))

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


class _Logger(Inert):
    """Any object of a logging library. A subclass that the program defines is only `Inert`."""

    def __init__(
        self, on_use: Callable[[], None], doubt: Callable[[str], None], config: _Config | None, name: str = ""
    ) -> None:
        self._on_use, self._doubt, self._config, self._name = on_use, doubt, config, name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_name" not in vars(self):
            raise AttributeError(name)
        if name == "config" and self._config is not None:
            return self._config
        return _Logger(self._on_use, self._doubt, self._config, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._on_use()
        if self._name == "init" and self._config is not None:
            self._config.update(kwargs.get("config"))
        if self._name in _CONVERTED:
            position, keyword = _CONVERTED[self._name]
            self._check(args[position] if len(args) > position else kwargs.get(keyword, 0))
        is_decorator = len(args) == 1 and not kwargs and isinstance(args[0], types.FunctionType)
        return args[0] if is_decorator else _Logger(self._on_use, self._doubt, self._config)

    def _check(self, value: Any) -> None:
        # wandb hands a histogram's values to numpy as they are; the other calls detach them.
        is_tracked = self._name == "Histogram" and isinstance(value, torch.Tensor) and value.requires_grad
        if value is None or is_tracked:
            what = "a tensor that requires grad" if is_tracked else "None"
            self._doubt(f"gives {what} to `{self._name}`, which may refuse it, and the probe runs no loggers")


def logger_of(module: str) -> str | None:
    return next((logger for logger in _LOGGERS if f"{module}.".startswith(f"{logger}.")), None)


def _is_library_import() -> bool:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    importer = next(file for file in files if file != __file__ and "importlib" not in file)
    return "-packages" + os.sep in importer


class LoggerFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, note: Callable[[str], None], doubt: Callable[[str], None]) -> None:
        self._note, self._doubt = note, doubt

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if not logger_of(name):
            return None
        # A library that looks for optional loggers must find only those that are installed.
        if "." not in name and _is_library_import() and not importlib.machinery.PathFinder.find_spec(name):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: types.ModuleType) -> None:
        on_use = functools.partial(self._note, f"`{logger_of(module.__name__)}` is switched off")
        config = _Config() if module.__name__ == "wandb" else None
        vars(module)["__getattr__"] = _Logger(on_use, self._doubt, config).__getattr__
