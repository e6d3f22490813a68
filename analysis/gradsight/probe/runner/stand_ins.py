"""Calls of placeholders. How one is used decides whether it becomes data, a model or an optimizer."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch import nn

from .placeholders import Placeholder, unpacked_count
from .protocol import Guess
from .synthesis import Synthesizer, become, real_tensors

_SAME_VALUE = frozenset(
    {"to", "cuda", "cpu", "float", "double", "half", "long", "type", "type_as", "contiguous", "pin_memory"}
)
_OF_A_MODEL = frozenset({"parameters", "named_parameters", "train", "eval"})
_OF_AN_OPTIMIZER = frozenset({"zero_grad", "step"})


class Network(nn.Module):
    """Stands in for a model: takes a tensor of any shape, and is trainable."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        width = self.hidden.in_features
        given = real_tensors([inputs, options]) or [torch.rand(width, width)]
        if inputs and isinstance(inputs[0], Placeholder) and inputs[0].tensor_ is None:
            given = [become(inputs[0], torch.rand(width, width))]
        rows = torch.atleast_2d(given[0]).flatten(1).to(self.hidden.weight)
        return self.out(self.hidden(nn.functional.adaptive_avg_pool1d(rows, width)).tanh())


class _Size:
    """The shape of a placeholder tensor, whose rank is whatever the program expects."""

    def __init__(self, count: int, synthesizer: Synthesizer) -> None:
        self._count, self._synthesizer = count, synthesizer

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[dimension] for dimension in range(4)[index])
        return self._synthesizer.side if index > 1 else self._count

    def __iter__(self) -> Iterator[int]:
        return iter([self[dimension] for dimension in range(unpacked_count() or 2)])

    def __len__(self) -> int:
        return 2


class StandIns:
    def __init__(self, guess: Guess, note: Callable[[str], None]) -> None:
        self.count = guess["count"]
        self.synthesizer = Synthesizer(guess)
        self.made: dict[str, Any] = {}  # what the probe has built for the program, by name
        self._note = note
        self._optimizer: Any = None
        self._stepper: list[Placeholder] = []

    def placeholder(self, name: str = "", given: bool = False) -> Placeholder:
        return Placeholder(self, name, given=given)

    def network(self, placeholder: Placeholder) -> Any:
        if placeholder.network_ is None:
            self._note("a small network stands in for a model")
            placeholder.network_ = Network(self.count)
            name = placeholder.name_ or "model"
            self.made[name if name not in self.made else f"{name}{len(self.made)}"] = placeholder.network_
        return placeholder.network_

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not real_tensors([args, kwargs]):
            return self.placeholder()
        self._note("random tensors stand in for absent data")
        return self.synthesizer.call(function, args, kwargs)

    def call(self, callee: Placeholder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        owner, name = callee.owner_, callee.name_
        if callee.network_ is not None:
            return callee.network_(*args, **kwargs)
        if owner is not None:
            answer = self._method(owner, name, args, kwargs)
            if answer is not NotImplemented:
                return answer
        if name == "tqdm" and args and not isinstance(args[0], Placeholder):
            return args[0]
        if name == "trange":
            return range(*args)
        if len(args) == 1 and isinstance(args[0], (types.FunctionType, type)):  # a decorator
            return args[0]
        if callee.given_ and (owner is None or real_tensors(args)):
            return self._given(callee, args, kwargs)
        return self.placeholder()

    def _given(self, callee: Placeholder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a synthesized argument: as a loss if it compares a tracked value, else as a model."""
        tensors = real_tensors(args)
        if len(args) >= 2 and tensors and tensors[0].grad_fn is not None:
            self._note("a squared error stands in for a loss function")
            return sum((tensor.float() - 1).square().mean() for tensor in tensors)
        return self.network(callee)(*args, **kwargs)

    def _method(self, owner: Placeholder, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in _SAME_VALUE:
            return owner
        if name == "requires_grad_":
            owner.requires_grad = args[0] if args else True
            return owner
        if name == "size":
            size = _Size(self.count, self.synthesizer)
            return size[args[0]] if args else size
        if name in ("view", "reshape"):
            return self.synthesizer.reshaped(owner, args)
        if name in _OF_A_MODEL or (name == "zero_grad" and owner.network_ is not None):
            result = getattr(self.network(owner), name)(*args, **kwargs)
            return owner if result is owner.network_ else result
        if name in _OF_AN_OPTIMIZER and owner.given_:
            # A scheduler has a `step` too, so the first stand-in to clear or step is the optimizer.
            self._stepper = self._stepper or [owner]
            if name == "step" and self._stepper[0] is not owner:
                return None
            return self._optimize(name, args)
        if name == "backward" and owner.given_ and real_tensors(args):  # `accelerator.backward(loss)`
            return args[0].backward()
        return NotImplemented

    def optimizer(self) -> Any:
        """The one SGD that stands in for all optimizers, since their parameters are unknown."""
        self._note("SGD stands in for an optimizer")
        if self._optimizer is None:
            self._optimizer = torch.optim.SGD([{"params": []}], lr=0.01)
        modules = [module for module in self.made.values() if isinstance(module, nn.Module)]
        parameters = {id(parameter): parameter for module in modules for parameter in module.parameters()}
        self._optimizer.param_groups[0]["params"] = list(parameters.values())
        return self._optimizer

    def _optimize(self, method: str, args: tuple[Any, ...]) -> Any:
        if method == "zero_grad":
            return self.optimizer().zero_grad()
        if args and isinstance(args[0], types.FunctionType):
            return self.optimizer().step(args[0])
        return None if args else self.optimizer().step()  # with an argument it is a scheduler's or a scaler's
