"""The hand-written models of library functions, methods and classes, by qualified name."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Final, TypeVar

from gradsight.domain.values import Class, Instance, Value, external
from gradsight.semantics.host import Arguments, Host
from gradsight.trace import labels

Model = Callable[[Host, Arguments], Value]
Getter = Callable[[Host, Value], Value]
Fallback = Callable[[Host, str, Arguments], Value | None]
Receiver = TypeVar("Receiver", bound=Value)

MODULE: Final = labels.MODULE
OPTIMIZER: Final = labels.OPTIMIZER
FUNCTION: Final = "torch.autograd.Function"

FUNCTIONS: Final[dict[str, Model]] = {}  # a method takes its receiver as the first argument
GETTERS: Final[dict[str, Getter]] = {}
CLASSES: Final[dict[str, tuple[str, ...]]] = {}  # with their ancestors, nearest first
OPEN_CLASSES: Final[set[str]] = set()  # they have attributes that are not modelled
PACKAGES: Final[dict[str, Fallback]] = {}  # for the names in a package that have no model of their own
MODELLED_IN_PYTHON: Final[dict[str, str]] = {}  # with the file in `framework_models/` that defines each
MODELLED_FAMILIES: Final[dict[str, list[tuple[re.Pattern[str], str, str]]]] = {}  # see `declare_family`
FOLLOWED_PACKAGES: Final[set[str]] = set()  # their source is followed, though some names have models
NAME_PATTERNS: Final[list[str]] = []  # of the names whose package's fallback stands for their source


class NotModelled(Exception):
    """A model does not cover these arguments, so the call is treated as opaque."""


def function(*names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        FUNCTIONS.update(dict.fromkeys(names, model))
        return model

    return register


def method(
    receiver_type: type[Receiver], owner: str, *names: str
) -> Callable[[Callable[[Host, Receiver, Arguments], Value]], Callable[[Host, Receiver, Arguments], Value]]:
    """Registers a model that gets its receiver apart from the other arguments."""

    def register(
        model: Callable[[Host, Receiver, Arguments], Value],
    ) -> Callable[[Host, Receiver, Arguments], Value]:
        def call(cx: Host, arguments: Arguments) -> Value:
            receiver = arguments.get(0)
            if not isinstance(receiver, receiver_type):
                raise NotModelled
            return model(cx, receiver, arguments.after(1))

        FUNCTIONS.update({f"{owner}.{name}": call for name in names})
        return model

    return register


def getter(
    receiver_type: type[Receiver], owner: str, *names: str
) -> Callable[[Callable[[Host, Receiver], Value]], Callable[[Host, Receiver], Value]]:
    def register(model: Callable[[Host, Receiver], Value]) -> Callable[[Host, Receiver], Value]:
        def load(cx: Host, receiver: Value) -> Value:
            assert isinstance(receiver, receiver_type)
            return model(cx, receiver)

        GETTERS.update({f"{owner}.{name}": load for name in names})
        return model

    return register


def package(*names: str) -> Callable[[Fallback], Fallback]:
    def register(model: Fallback) -> Fallback:
        PACKAGES.update(dict.fromkeys(names, model))
        return model

    return register


def declare_class(name: str, *ancestors: str, is_open: bool = False) -> str:
    CLASSES[name] = ancestors
    if is_open:
        OPEN_CLASSES.add(name)
    return name


def declare_model(stem: str, *names: str) -> None:
    """`framework_models/STEM.py` defines these names of a library, each by its last part."""
    MODELLED_IN_PYTHON.update(dict.fromkeys(names, stem))


def declare_family(package: str, pattern: str, stem: str, base: str) -> None:
    """Each class of the package whose name matches is a subclass of `base` in `framework_models/STEM.py`."""
    MODELLED_FAMILIES.setdefault(package, []).append((re.compile(pattern), stem, base))


def follow_package(name: str, *modelled: str) -> None:
    FOLLOWED_PACKAGES.add(name)
    NAME_PATTERNS.extend(modelled)


def required(arguments: Arguments, index: int, name: str = "") -> Value:
    value = arguments.get(index, name)
    if value is None:
        raise NotModelled
    return value


@cache
def stand_in(name: str, *ancestors: str, is_open: bool = False) -> Class:
    """The class of an object that a library made."""
    names = (name, *(ancestors or CLASSES.get(name, ())))
    return _stand_in(names, is_open or not OPEN_CLASSES.isdisjoint(names))


@cache
def _stand_in(names: tuple[str, ...], is_open: bool) -> Class:
    return Class(0, names[0].rpartition(".")[2], tuple(map(external, names)), is_open)


def new_instance(cx: Host, name: str, **attributes: Value) -> Instance:
    instance = Instance(cx.heap.epoch, stand_in(name), cx.now())
    instance.slots.update(attributes)
    return instance
