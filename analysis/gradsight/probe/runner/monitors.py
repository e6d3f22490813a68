"""Records the values that pass the watchpoints."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, Callable

import torch

from .failures import message_of
from .grad_tracker import GradTracker
from .graphs import leaves_below
from .measures import magnitude
from .placeholders import Placeholder
from .protocol import FACTS, TensorSeen, WatchResult
from .tensor_names import tensors_in

_MOST_KEPT = 64
_register_hook = torch.Tensor.register_hook  # taken before it is wrapped to see the program's own hooks


class Monitor:
    """Observes one watchpoint. As a context manager it counts how often a statement runs or raises."""

    def __init__(self, kind: str, tracker: GradTracker, running: list[Any], device_of: Callable[[Any], str]):
        self._kind, self._tracker, self._running, self._device_of = kind, tracker, running, device_of
        self._held = self._failed = 0
        self._error = ""
        self._kept: list[Any] = []  # to judge at the end
        self._below: list[Any] = []
        self._facts: list[tuple[TensorSeen, Any]] = []
        self.seen = False

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: Any, error: BaseException | None, _: object) -> None:
        self.seen = True
        self._count(not isinstance(error, Exception))
        if isinstance(error, Exception):
            self._error = self._error or message_of(error)

    def _count(self, held: bool) -> None:
        self._held += held
        self._failed += not held

    def see(self, value: Any, owner: Any = None, attribute: str = "") -> Any:
        """Returns the value. An iterator that had to be advanced is replaced by an equivalent one."""
        shown = value.tensor_ if isinstance(value, Placeholder) else value
        if isinstance(value, Placeholder) and shown is None:
            return value
        self.seen = True
        if self._kind == "present":
            self._count(shown is not None)
        elif self._kind == "untracked":
            self._count(all(tensor.grad_fn is None for tensor in tensors_in(shown)))
            self._below += leaves_below(tensors_in(shown)) if self._failed < _MOST_KEPT else []
        elif self._kind in ("tracked", "reached"):
            self._await_gradient(shown)
        elif self._kind == "lasting":
            others = [module for module in self._running if module is not shown]
            self._count(any(shown is layer for module in others for layer in module.modules()))
        elif self._kind == "not empty":
            return self._peek(value)
        elif self._kind == FACTS:
            self._note_facts(shown)
        elif len(self._kept) < _MOST_KEPT:
            self._kept.append((shown, owner, attribute))
            if self._kind == "frozen":  # it may be thawed later
                self._tracker.before_backward.append(self._judge_kept)
        return value

    def _await_gradient(self, value: Any) -> None:
        def arrived(gradient: Any) -> None:
            self._held += magnitude(gradient) != 0

        for tensor in tensors_in(value):
            if tensor.requires_grad and not tensor.is_inference() and not self._held:
                _register_hook(tensor, arrived)
                self._below += leaves_below([tensor])

    def _peek(self, iterable: Any) -> Any:
        if not isinstance(iterable, Iterator):
            self._count(not hasattr(iterable, "__len__") or len(iterable) > 0)
            return iterable
        first = list(itertools.islice(iterable, 1))
        self._count(bool(first))
        return itertools.chain(first, iterable)

    def _note_facts(self, value: Any) -> None:
        if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
            return
        facts = TensorSeen(
            requires_grad=value.requires_grad,
            is_leaf=value.is_leaf,
            grad_fn=None if value.grad_fn is None else type(value.grad_fn).__name__,
            dtype=str(value.dtype).replace("torch.", ""),
            shape=list(value.shape),
            device=self._device_of(value),
            grad=False,
        )
        if len(self._facts) < _MOST_KEPT and all(facts != earlier for earlier, _ in self._facts):
            self._facts.append((facts, value))

    def _judge(self, value: Any, owner: Any, attribute: str) -> None:
        tensors = tensors_in(getattr(owner, attribute, value) if self._kind == "registered" else value)
        trainable = [tensor for tensor in tensors if tensor.requires_grad]
        if self._kind == "frozen":
            self._count(not trainable)
            self._below += trainable
        elif self._kind == "registered" and isinstance(owner, torch.nn.Module):
            registered = {id(parameter) for parameter in owner.parameters()}
            own = [t for t in tensors if isinstance(t, torch.nn.Parameter)] or trainable
            if own:
                self._count(all(id(tensor) in registered for tensor in own))
        elif self._kind == "trained":
            accounts = [self._tracker.account(tensor) for tensor in trainable if tensor.is_leaf]
            fed = [account for account in accounts if account.nonzero]
            self._count(bool(fed) and not any(map(self._tracker.is_stuck, fed)))

    def _judge_kept(self) -> None:
        while self._kept:
            self._judge(*self._kept.pop())

    def close(self) -> WatchResult:
        self._judge_kept()
        if self._kind in ("tracked", "reached") and self.seen and not self._held:
            self._failed = 1
        for facts, tensor in self._facts:
            facts["grad"] = tensor.grad is not None
        names = {self._tracker.account(leaf).name for leaf in self._below}
        return WatchResult(
            held=self._held,
            failed=self._failed,
            error=self._error,
            leaves=sorted(name for name in names if name),
            facts=[facts for facts, _ in self._facts],
        )
