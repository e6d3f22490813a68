"""The value of whatever a slice could not compute: a data set, a missing package, an argument."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from typing import Any, Protocol

import torch

_BATCHES = 6
_ON_SIZES = ("__add__", "__radd__", "__sub__", "__mul__", "__rmul__", "__floordiv__", "__rfloordiv__")


class World(Protocol):
    """Decides what calls and operators on placeholders return."""

    count: int

    def call(self, callee: Placeholder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Placeholder:
    """Accepts any operation. When torch first needs it as a tensor it becomes one, and stays that tensor.

    Its own attributes end in an underscore, so that they do not collide with those that the program reads.
    """

    def __init__(self, world: World, name: str = "", owner: Placeholder | None = None, given: bool = False):
        vars(self).update(world_=world, name_=name, owner_=owner, given_=given)
        vars(self).update(tensor_=None, truth_=True, size_=world.count, items_={}, network_=None)

    world_: World
    name_: str  # of the attribute or import that it is
    owner_: Placeholder | None
    given_: bool  # an argument of the probed function, or an attribute of one
    tensor_: Any
    truth_: bool
    size_: int  # what it is where a whole number is needed
    items_: dict[Any, Any]
    network_: Any  # what stands in for it as a model

    def another_(self) -> Placeholder:
        return Placeholder(self.world_)

    def batches_(self) -> Iterator[Placeholder]:
        return (self.another_() for _ in range(_BATCHES))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "world_" not in vars(self):
            raise AttributeError(name)
        if self.tensor_ is not None:
            return getattr(self.tensor_, name)
        if name == "shape":
            return self.world_.call(Placeholder(self.world_, "size", self), (), {})
        if name == "device":
            return torch.device("cpu")
        if name == "dtype":
            return torch.get_default_dtype()
        return self.items_.setdefault("." + name, Placeholder(self.world_, name, self, self.given_))

    def __setattr__(self, name: str, value: Any) -> None:
        if self.tensor_ is not None and not name.endswith("_"):
            setattr(self.tensor_, name, value)
        else:
            vars(self)[name] = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.world_.call(self, args, kwargs)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first = next(placeholders_in([args, kwargs]))
        return first.world_.apply(func, tuple(args), dict(kwargs or {}))

    def __getitem__(self, key: Any) -> Any:
        if self.tensor_ is not None:
            return self.tensor_[key]
        return self.items_.setdefault(key, self.another_()) if type(key) in (int, str) else self.another_()

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) in (int, str):
            self.items_[key] = value

    def __iter__(self) -> Iterator[Any]:
        wanted = unpacked_count()
        return self.batches_() if wanted is None else iter([self[index] for index in range(wanted)])

    def __next__(self) -> Placeholder:
        return self.another_()

    def __len__(self) -> int:
        return self.world_.count if self.tensor_ is None else len(self.tensor_)

    def __index__(self) -> int:
        return self.size_

    def __float__(self) -> float:
        return 0.5

    def __bool__(self) -> bool:
        return self.truth_

    def __contains__(self, item: Any) -> bool:
        return False

    def __hash__(self) -> int:
        return id(self)

    def __format__(self, spec: str) -> str:
        return "absent"

    def __repr__(self) -> str:
        return "absent"

    __fspath__ = __repr__

    def __enter__(self) -> Placeholder:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __deepcopy__(self, memo: Any) -> Placeholder:
        return Placeholder(self.world_, given=self.given_)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return (_PlaceholderBase,) if bases[-1] is self else ()


class _PlaceholderBase(torch.nn.Module):
    """The base class from a missing package, which in a training script is most often a module."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()


def _operator(name: str, comparison: bool = False) -> Any:
    def operate(self: Placeholder, *others: Any) -> Any:
        real = self.tensor_ is not None or any(isinstance(other, torch.Tensor) for other in others)
        if real and hasattr(torch.Tensor, name):
            return self.world_.apply(getattr(torch.Tensor, name), (self, *others), {})
        result = self.another_()
        result.truth_ = not comparison  # so that no limit is reached and no check fails
        if name in _ON_SIZES and isinstance(others[0], (int, Placeholder)) and int(others[0]) > 0:
            result.size_ = max(1, getattr(self.size_, name)(int(others[0])))
        return result

    return operate


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    for _form in (f"__{_name}__", f"__r{_name}__"):
        setattr(Placeholder, _form, _operator(_form))
for _form in ("__neg__", "__abs__", "__invert__", "__round__"):
    setattr(Placeholder, _form, _operator(_form))
for _form in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Placeholder, _form, _operator(_form, comparison=True))


def placeholders_in(value: Any) -> Iterator[Placeholder]:
    if isinstance(value, Placeholder):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from placeholders_in(item)


def holds_placeholder(value: Any) -> bool:
    return next(placeholders_in(value), None) is not None


def unpacked_count() -> int | None:
    """How many targets the caller's caller is unpacking into, if that is what it does."""
    frame = sys._getframe(2)
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return argument if dis.opname[operation] == "UNPACK_SEQUENCE" else None
