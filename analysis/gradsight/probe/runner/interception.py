"""Routes torch's backward passes, steps, clips and module calls through the gradient tracker."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from dataclasses import dataclass
from typing import Any, Callable

import torch
import torch.optim.optimizer

from .grad_tracker import GradTracker, LeafHistory
from .graphs import BackwardPass, leaves_below
from .loss_scale import LossScale, has_overflowed, mark_scaled, scale_of, scaler_class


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


@dataclass
class _Step:
    """An optimizer's `step` that is under way."""

    optimizer: Any
    offered: dict[LeafHistory, int] | None  # None if a closure settles the step, or a scaler skips it
    delegates: bool  # to another optimizer, or to the `step` of its base class


class Interceptor:
    def __init__(self, tracker: GradTracker) -> None:
        self._tracker = tracker
        self._in_backward = 0
        self._steps: list[_Step] = []
        self._is_scaling = False
        self._scale: LossScale | None = None  # of the backward that is under way
        self._accelerator: Any = None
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
        if hasattr(torch.nn.utils, "clip_grads_with_norm_"):  # since torch 2.6
            self._wrap(torch.nn.utils, "clip_grads_with_norm_", self._clip)
        self._wrap(scaler_class(), "scale", self._scale_loss)
        self._wrap(scaler_class(), "unscale_", self._unscale)
        self._wrap(scaler_class(), "step", self._scaler_step)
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
        scale = self._scale_of(roots)
        if not self._in_backward:  # a reentrant checkpoint calls it from within
            self._tracker.begin(roots, scale)
        leaves = leaves_below(roots)
        if kwargs.get("inputs") is not None:
            kwargs["inputs"] = _listed(kwargs["inputs"])
            leaves = [leaf for leaf in leaves if any(leaf is chosen for chosen in kwargs["inputs"])]
        described = _described(roots, kwargs.get("inputs") or [], args, kwargs)
        outer, self._scale = self._scale, scale
        self._in_backward += 1
        try:
            with self._tracker.accumulating(roots, leaves, scale), self.around_backward(described):
                return real(listed, *args, **kwargs)
        finally:
            self._in_backward -= 1
            self._scale = outer

    def _scale_of(self, roots: list[Any]) -> LossScale | None:
        return scale_of(roots, self._scale) if self._is_scaling else None

    def _grad(self, real: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._in_backward or isinstance(inputs, dict):
            return real(outputs, inputs, *args, **kwargs)
        outputs, inputs = _listed(outputs), _listed(inputs)
        scale = self._scale_of(_plain(outputs))
        self._tracker.begin(_plain(outputs), scale)
        below = {id(leaf) for leaf in leaves_below(_plain(outputs))}
        leaves = [tensor for tensor in _plain(inputs) if id(tensor) in below]
        self._in_backward += 1
        try:
            with self._tracker.differentiating(leaves, scale) as gradients:
                with self.around_backward(_described(_plain(outputs), inputs, args, kwargs)):
                    results = real(outputs, inputs, *args, **kwargs)
                gradients.update(zip(map(id, inputs), results))
                return results
        finally:
            self._in_backward -= 1

    def _call(self, real: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        own = [p for p in vars(module).get("_parameters", {}).values() if isinstance(p, torch.nn.Parameter)]
        for account in map(self._tracker.account, own):
            account.layer = own
            account.ran_with_grad |= torch.is_grad_enabled()
        self.running.append(module)
        try:
            return real(module, *self.adapt(module, args), **kwargs)
        finally:
            self.running.pop()

    def _add_group(self, real: Any, optimizer: Any, param_group: Any) -> None:
        real(optimizer, param_group)
        self._tracker.hold(_held_by(optimizer))
        accelerator = getattr(sys.modules.get("accelerate"), "Accelerator", None)
        if isinstance(accelerator, type) and accelerator is not self._accelerator:
            self._accelerator = accelerator
            self._wrap(accelerator, "clip_grad_norm_", self._accelerator_clip)

    def _clip(self, real: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = _listed(parameters)
        limit = args[0] if args else kwargs.get("max_norm")
        if isinstance(limit, float) and math.isinf(limit):  # it only measures the norm
            return real(tensors, *args, **kwargs)
        with self._tracker.clipping(_plain(tensors)):
            return real(tensors, *args, **kwargs)

    def _accelerator_clip(
        self, real: Any, accelerator: Any, parameters: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """accelerate calls torch's clip only if there are gradients, so a clip of none would go unseen."""
        tensors = _listed(parameters)
        if any(tensor.grad is not None for tensor in _plain(tensors)):
            return real(accelerator, tensors, *args, **kwargs)
        return self._clip(functools.partial(real, accelerator), tensors, *args, **kwargs)

    def _scale_loss(self, real: Any, scaler: Any, outputs: Any) -> Any:
        scaled = real(scaler, outputs)
        if scaler.is_enabled():
            self._is_scaling = True
            mark_scaled(scaled, scaler.get_scale())
        else:
            self._tracker.scaler_off = True
        return scaled

    def _scaler_step(self, real: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        result = real(scaler, optimizer, *args, **kwargs)
        if has_overflowed(scaler, optimizer):
            self._tracker.skip_step(_held_by(optimizer))
        return result

    def _unscale(self, real: Any, scaler: Any, optimizer: Any) -> None:
        real(scaler, optimizer)
        self._tracker.unscale(_held_by(optimizer))

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        for outer in self._steps:
            outer.delegates = True
        held, scale = _held_by(optimizer), getattr(optimizer, "grad_scale", None)
        wraps = any(isinstance(part, torch.optim.Optimizer) for part in vars(optimizer).values())
        step = _Step(optimizer, None, wraps)
        self._steps.append(step)
        if scale is not None:  # a fused step unscales for itself, and skips itself on an overflow
            self._tracker.unscale(held)
        if getattr(optimizer, "found_inf", None):
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            step.offered = self._tracker.begin_step(held, 1.0 if scale is None else float(scale))
            return None

        def evaluate() -> Any:
            loss = closure()
            self._tracker.settle(held)
            return loss

        return (args[0], *args[2:]), {**kwargs, "closure": evaluate}

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """The update is booked only now, since a `step` may clip first, or leave the update for later."""
        step = self._steps.pop()
        while step.optimizer is not optimizer:  # an inner step has raised
            step = self._steps.pop()
        if step.offered is not None and step.delegates:
            self._tracker.end_delegated_step(step.offered)
        elif step.offered is not None:
            self._tracker.end_step(_held_by(optimizer), step.offered)
