"""TorchScript runs eagerly, so that the run can see inside it. A module is compiled only to be exported."""

from __future__ import annotations

import contextlib
import functools
import io
import os
from collections.abc import Iterator
from typing import Any, Callable

import torch

_compilers: dict[Any, Callable[[], Any]] = {}  # by the eager module that `script` or `trace` returned
_real_script, _real_save, _real_load = torch.jit.script, torch.jit.save, torch.jit.load


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    was_enabled = bool(torch.jit._state._enabled)
    torch.jit._state.enable()
    try:
        yield
    finally:
        if not was_enabled:
            torch.jit._state.disable()


def _compiled(module: Any) -> Any:
    if isinstance(module, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        return module
    return _compilers[module]() if module in _compilers else _real_script(module)


def _save(module: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    """Python writes the file, so that the write is redirected."""
    with _jit_enabled(), contextlib.ExitStack() as stack:
        stream = stack.enter_context(open(f, "wb")) if isinstance(f, (str, os.PathLike)) else f
        _real_save(_compiled(module), stream, *args, **kwargs)


def _load(f: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(f, (str, os.PathLike)):
        with open(f, "rb") as stream:
            f = io.BytesIO(stream.read())
    with _jit_enabled():
        return _real_load(f, *args, **kwargs)


def _deferred(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def compile_later(*args: Any, **kwargs: Any) -> Any:
        result = real(*args, **kwargs)  # with the JIT disabled, this is the argument itself
        if isinstance(result, torch.nn.Module) and not torch.jit._state._enabled:
            _compilers[result] = functools.partial(real, *args, **kwargs)
            if not hasattr(result, "save"):
                vars(result)["save"] = functools.partial(_save, result)
        return result

    return compile_later


def _on_compiled(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def transform(mod: Any, *args: Any, **kwargs: Any) -> Any:
        with _jit_enabled():
            result = real(_compiled(mod), *args, **kwargs)
        vars(result)["save"] = functools.partial(_save, result)
        return result

    return transform


def script_only_for_export() -> None:
    torch.jit._state.disable()
    jit = vars(torch.jit)
    jit.update({name: _deferred(jit[name]) for name in ("script", "trace", "trace_module")})
    jit.update({name: _on_compiled(jit[name]) for name in ("freeze", "optimize_for_inference")})
    jit.update(save=_save, load=_load)
