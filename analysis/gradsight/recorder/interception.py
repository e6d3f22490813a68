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


Observation = Generator[None, Outcome, None]
Observer = Callable[..., Observation]


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


class Interceptor:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self.on_fault = on_fault
        self.on_idle: Callable[[], None] = lambda: None  # for a wrapper that is called after the end
        self.is_active = False
        self.suspensions = 0  # above zero inside a backward, a step or the like, whose operators are torch's
        self.in_backward = 0
        self._thread = threading.get_ident()
        self._originals: list[tuple[Any, str, Any, Any]] = []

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
        if observation is None or self.safely(next, observation) is _UNSET:
            return real(*args, **kwargs)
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
        self.safely(observation.close)

    def wrapper(
        self, real: Any, observer: Observer, while_suspended: bool = False, lists: bool = False
    ) -> Any:
        """With `lists`, iterators among the arguments become lists, since the observer reads them too."""

        @functools.wraps(real)
        def intercepted(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return real(*args, **kwargs)
            if not self.is_listening(while_suspended):
                if not self.is_active and not self.in_backward and threading.get_ident() == self._thread:
                    self.on_idle()
                return real(*args, **kwargs)
            if lists:
                args, kwargs = tuple(map(_listed, args)), {key: _listed(kwargs[key]) for key in kwargs}
            return self.observe(observer, real, args, kwargs)

        return intercepted

    def replace(self, owner: Any, name: str, value: Any) -> None:
        self._originals.append((owner, name, vars(owner).get(name, _UNSET), value))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, observer: Observer, **options: bool) -> None:
        self.replace(owner, name, self.wrapper(getattr(owner, name), observer, **options))

    def wrap_function(self, module: Any, name: str, observer: Observer) -> None:
        """Also in the modules that have imported the function by its name."""
        real = getattr(module, name)
        wrapper = self.wrapper(real, observer, while_suspended=True, lists=True)
        for other in list(sys.modules.values()):
            if type(other) is type(sys) and vars(other).get(name) is real:
                self.replace(other, name, wrapper)

    def restore(self) -> None:
        while self._originals:
            owner, name, original, wrapper = self._originals.pop()
            if vars(owner).get(name) is not wrapper:
                continue  # the program has wrapped it in turn, and ours now only passes calls on
            if original is _UNSET:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
