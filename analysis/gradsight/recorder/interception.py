"""Wraps torch's functions for as long as a recording lasts. A fault of the recorder only ends the recording.

An observer is a generator function with the parameters of what it observes. It runs up to its one `yield`
before the real call, and gets the call's `Outcome` there. If it returns early, the call is not observed.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Generator, Iterator
from typing import Any, Callable, NamedTuple

import torch

_UNSET: Any = object()
without_modes = torch._C.DisableTorchFunction  # nor does a tensor subclass see the recorder's own calls
is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


def is_traced() -> bool:
    """Under `torch.jit.trace` or `torch.func`, which would take up the recorder's own calls."""
    return torch._C._is_tracing() or torch._C._functorch.peek_interpreter_stack() is not None


class Outcome(NamedTuple):
    result: Any
    error: BaseException | None


# It may yield other values for some of the real call's parameters, by name.
Observation = Generator["dict[str, Any] | None", Outcome, None]
Observer = Callable[..., Observation]


def _with_arguments(observer: Any, replaced: dict[str, Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    names = observer.__code__.co_varnames[1 : observer.__code__.co_argcount]  # an observer is a bound method
    args = [replaced.get(name, value) for name, value in zip(names, args)] + list(args[len(names) :])
    return args, {name: replaced.get(name, value) for name, value in kwargs.items()}


class Interceptor:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self.on_fault = on_fault
        self.is_active = False
        self.suspensions = 0  # above zero inside a backward, a step or the like, whose operators are torch's
        self.in_backward = 0
        self._thread = threading.get_ident()
        self._originals: list[tuple[Any, str, Any]] = []

    def is_listening(self, while_suspended: bool = False) -> bool:
        """CUDA runs a backward, and so its hooks, on another thread while the program's own waits."""
        if not self.is_active or (self.suspensions and not while_suspended):
            return False
        return self.in_backward > 0 or threading.get_ident() == self._thread

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        self.suspensions += 1
        try:
            yield
        finally:
            self.suspensions -= 1

    def safely(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            with without_modes():
                return work(*args)
        except StopIteration:
            return _UNSET
        except Exception as fault:
            self.on_fault(fault)
            return _UNSET

    def observe(self, observer: Observer, real: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            observation = observer(*args, **kwargs)
        except TypeError:  # torch reports the wrong arguments itself
            observation = None
        replaced = _UNSET if observation is None else self.safely(next, observation)
        if observation is None or replaced is _UNSET:
            return real(*args, **kwargs)
        if replaced:
            args, kwargs = _with_arguments(observer, replaced, args, kwargs)
        try:
            result = real(*args, **kwargs)
        except BaseException as error:
            self._resume(observation, Outcome(None, error))
            raise
        self._resume(observation, Outcome(result, None))
        return result

    def _resume(self, observation: Observation, outcome: Outcome) -> None:
        if self.is_active:
            self.safely(observation.send, outcome)
        observation.close()

    def wrapper(self, real: Any, observer: Observer, while_suspended: bool = False) -> Any:
        @functools.wraps(real)
        def intercepted(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.is_listening(while_suspended):
                return real(*args, **kwargs)
            return self.observe(observer, real, args, kwargs)

        return intercepted

    def replace(self, owner: Any, name: str, value: Any) -> None:
        self._originals.append((owner, name, vars(owner).get(name, _UNSET)))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, observer: Observer, while_suspended: bool = False) -> None:
        self.replace(owner, name, self.wrapper(getattr(owner, name), observer, while_suspended))

    def wrap_function(self, module: Any, name: str, observer: Observer) -> None:
        """Also in the modules that have imported the function by its name."""
        real = getattr(module, name)
        wrapper = self.wrapper(real, observer, while_suspended=True)
        for other in list(sys.modules.values()):
            if type(other) is type(sys) and vars(other).get(name) is real:
                self.replace(other, name, wrapper)

    def restore(self) -> None:
        while self._originals:
            owner, name, original = self._originals.pop()
            if original is _UNSET:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
