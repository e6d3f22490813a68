"""Routes torch's backward passes, steps, clips and module calls through the ledger."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

import torch
import torch.optim.optimizer

from .graphs import BackwardPass, leaves_below
from .ledger import Ledger


def _listed(value: Any) -> list[Any]:
    """One tensor, or an iterable or dict of them."""
    if isinstance(value, torch.Tensor) or not hasattr(value, "__iter__"):
        return [value]
    return list(value.values() if isinstance(value, dict) else value)


def _plain(values: list[Any]) -> list[Any]:
    """Without what `torch.func` has wrapped, which must not outlive its transform."""
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor
    return [value for value in values if isinstance(value, torch.Tensor) and not wrapped(value)]


def _held_by(optimizer: Any) -> list[Any]:
    return [tensor for group in getattr(optimizer, "param_groups", ()) for tensor in group["params"]]


def _described(roots: list[Any], inputs: list[Any], args: Any, kwargs: Any) -> BackwardPass:
    """`args` are those after the tensors: the gradients, `retain_graph` and `create_graph`."""
    options = {**dict(zip(("retain_graph", "create_graph"), args[1:])), **kwargs}
    creates, retains = bool(options.get("create_graph")), options.get("retain_graph")
    return BackwardPass(roots, _plain(inputs), creates if retains is None else bool(retains), creates)


class Interceptor:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._in_backward = 0
        self._stepping: list[Any] = []
        self.running: list[Any] = []  # the modules whose `forward` is under way
        self.adapt: Callable[[Any, tuple[Any, ...]], tuple[Any, ...]] = lambda module, args: args
        self.around_backward: Callable[[BackwardPass], contextlib.AbstractContextManager[Any]] = (
            contextlib.nullcontext
        )

    def install(self) -> None:
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(torch.autograd, "grad", self._grad)
        self._wrap(torch.nn.Module, "__call__", self._call)
        self._wrap(torch.optim.Optimizer, "add_param_group", self._add_group)
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            self._wrap(torch.nn.utils.clip_grad, name, self._clip)
            setattr(torch.nn.utils, name, getattr(torch.nn.utils.clip_grad, name))
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        self._wrap(scaler, "scale", self._scale)
        self._wrap(scaler, "unscale_", self._unscale)
        hooks = __import__("torch.optim.optimizer", fromlist=["_"])  # `torch.optim` deletes the attribute
        hooks.register_optimizer_step_pre_hook(self._before_step)
        hooks.register_optimizer_step_post_hook(self._after_step)

    @staticmethod
    def _wrap(owner: Any, name: str, handler: Callable[..., Any]) -> None:
        real = getattr(owner, name)

        @functools.wraps(real)
        def intercepted(*args: Any, **kwargs: Any) -> Any:
            return handler(real, *args, **kwargs)

        setattr(owner, name, intercepted)

    def _backward(self, real: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        listed = _listed(tensors)
        roots = _plain(listed)
        if not self._in_backward:  # a reentrant checkpoint calls it from within
            self._ledger.begin(roots)
        leaves = leaves_below(roots)
        if kwargs.get("inputs") is not None:
            kwargs["inputs"] = _listed(kwargs["inputs"])
            leaves = [leaf for leaf in leaves if any(leaf is chosen for chosen in kwargs["inputs"])]
        described = _described(roots, kwargs.get("inputs") or [], args, kwargs)
        self._in_backward += 1
        try:
            with self._ledger.accumulating(roots, leaves), self.around_backward(described):
                return real(listed, *args, **kwargs)
        finally:
            self._in_backward -= 1

    def _grad(self, real: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._in_backward or isinstance(inputs, dict):
            return real(outputs, inputs, *args, **kwargs)
        outputs, inputs = _listed(outputs), _listed(inputs)
        self._ledger.begin(_plain(outputs))
        below = {id(leaf) for leaf in leaves_below(_plain(outputs))}
        self._in_backward += 1
        try:
            with self._ledger.differentiating([t for t in _plain(inputs) if id(t) in below]) as gradients:
                with self.around_backward(_described(_plain(outputs), inputs, args, kwargs)):
                    results = real(outputs, inputs, *args, **kwargs)
                gradients.update(zip(map(id, inputs), results))
                return results
        finally:
            self._in_backward -= 1

    def _call(self, real: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        own = [p for p in vars(module).get("_parameters", {}).values() if isinstance(p, torch.nn.Parameter)]
        for account in map(self._ledger.account, own):
            account.layer = own
            account.ran_with_grad |= torch.is_grad_enabled()
        self.running.append(module)
        try:
            return real(module, *self.adapt(module, args), **kwargs)
        finally:
            self.running.pop()

    def _add_group(self, real: Any, optimizer: Any, param_group: Any) -> None:
        real(optimizer, param_group)
        self._ledger.hold(_held_by(optimizer))

    def _clip(self, real: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = _listed(parameters)
        self._ledger.clip(_plain(tensors))
        return real(tensors, *args, **kwargs)

    def _scale(self, real: Any, scaler: Any, outputs: Any) -> Any:
        self._ledger.scaling = scaler.is_enabled()
        return real(scaler, outputs)

    def _unscale(self, real: Any, scaler: Any, optimizer: Any) -> None:
        real(scaler, optimizer)
        self._ledger.unscale(_held_by(optimizer))

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        self._stepping.append(optimizer)
        if len(self._stepping) > 1:  # a subclass or a wrapper passes the step on
            return None
        held = _held_by(optimizer)
        if getattr(optimizer, "grad_scale", None) is not None:  # a fused step unscales for itself
            self._ledger.unscale(held)
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._ledger.step(held)
            return None

        def evaluate() -> Any:
            loss = closure()
            self._ledger.settle(held)
            return loss

        return (args[0], *args[2:]), {**kwargs, "closure": evaluate}

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._stepping.pop()
