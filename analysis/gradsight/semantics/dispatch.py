"""Finds the model for a name outside the workspace. Importing this module registers all models."""

from __future__ import annotations

import importlib
import pkgutil
from fnmatch import fnmatchcase
from functools import cache
from typing import Final

import gradsight.semantics
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import NONE, Class, Const, External, Instance, Kind, Value, external
from gradsight.resolve.installed import Installed
from gradsight.semantics.distributions import DISTRIBUTION
from gradsight.semantics.escapes import opaque_result, pure_result
from gradsight.semantics.host import Arguments, Host, add_marks, unknown
from gradsight.semantics.names import DTYPE_NAMES, canonical
from gradsight.semantics.nn.layers import build_layer
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.nn.symbolic import DECLARED, RETURNS_TENSOR, module_around, symbolic_module
from gradsight.semantics.operators import predict as operators
from gradsight.semantics.operators.layers import is_layer, layer_bases
from gradsight.semantics.plain_calls import is_callback
from gradsight.semantics.registry import (
    CLASSES,
    FOLLOWED_PACKAGES,
    FUNCTIONS,
    MODELLED_IN_PYTHON,
    MODULE,
    NAME_PATTERNS,
    OPEN_CLASSES,
    OPTIMIZER,
    PACKAGES,
    NotModelled,
    stand_in,
)
from gradsight.semantics.tensors.applying import apply_operator
from gradsight.semantics.tensors.state import GROUP, may_be_tensor
from gradsight.semantics.unknown_calls import note_unfollowed_call
from gradsight.trace.graph import SYMBOLIC
from gradsight.trace.labels import short_name

for _module in pkgutil.walk_packages(gradsight.semantics.__path__, "gradsight.semantics."):
    importlib.import_module(_module.name)

_PLAIN_KINDS: Final = {"int": Kind.INT, "bool": Kind.BOOL, "float": Kind.FLOAT, "str": Kind.STR}
_BLOCKS: Final = frozenset("Attention BasicBlock Block Bottleneck Mlp PatchEmbed".split())
_NO_BEHAVIOUR: Final = ("object", "abc.ABC", "typing.Generic", "typing.Protocol")
_NOT_PLAIN_TORCH: Final = frozenset("bitsandbytes deepspeed peft torchmetrics trl".split())
# Namespaces whose functions change no flag, and give a tracked result only for a tracked argument.
STATELESS: Final = tuple(
    f"torch.{namespace}."
    for namespace in (
        *"Tensor nn.functional nn.attention linalg fft special sparse nested signal".split(),
        *"distributions distributed.nn ops.aten testing".split(),
    )
)


@cache
def modelled_ancestors(name: str) -> tuple[str, ...] | None:
    """Of a library class that has a model; None for any other name."""
    if name in CLASSES:
        return CLASSES[name]
    if name in _NO_BEHAVIOUR:
        return ()
    if is_layer(name):
        return tuple(
            dict.fromkeys([*(canonical(base) for base in layer_bases(name) if base != MODULE), MODULE])
        )
    package, _, last = name.rpartition(".")
    if last[:1].isupper() and not last.endswith("Transform"):
        return {"torch.optim": (OPTIMIZER,), "torch.distributions": (DISTRIBUTION,)}.get(package)
    return None


def names_a_module(cls: Value) -> bool:
    if type(cls) is External:
        return MODULE in (cls.name, *(modelled_ancestors(cls.name) or ()))
    return type(cls) is Class and MODULE in cls.ancestors


def is_modelled(name: str) -> bool:
    """Whether the name is known to be a function, a class or a dtype, rather than any value."""
    known = name in FUNCTIONS or name in MODELLED_IN_PYTHON
    known = known or operators.knows(name) or modelled_ancestors(name) is not None
    return known or name.removeprefix("torch.") in DTYPE_NAMES or name in ("torch", "numpy")


def ancestry_of(cx: Host, name: str) -> tuple[tuple[External, ...], bool]:
    """A base class from outside the workspace with its ancestors, and whether they leave it open."""
    ancestors = modelled_ancestors(name)
    if ancestors is not None:
        return tuple(map(external, (name, *ancestors))), not OPEN_CLASSES.isdisjoint((name, *ancestors))
    found = None if name.startswith("torch.") or "." not in name else cx.installed.describe(name)
    names = [
        name,
        *(map(canonical, (found.name, *found.ancestors)) if found and found.kind == "class" else ()),
    ]
    names += [further for known in names for further in CLASSES.get(known, ())]
    if name.startswith("torch.nn.") or name == "torch.jit.ScriptModule":
        names += [] if name.endswith("Parameter") else [MODULE]
    return tuple(map(external, reversed(dict.fromkeys(reversed(names))))), True


@cache
def member_of(class_name: str, attribute: str) -> External | None:
    """The modelled method of a library class."""
    name = f"{class_name}.{attribute}"
    if name in FUNCTIONS or (attribute == "__init__" and is_layer(class_name)):
        return external(name)
    return external(name) if class_name == "torch.Tensor" and operators.knows(name) else None


@cache
def _package_of(name: str) -> str | None:
    while name and name not in PACKAGES:
        name = name.rpartition(".")[0]
    return name or None


@cache
def _modelled_packages() -> frozenset[str]:
    names = (*FUNCTIONS, *CLASSES, *PACKAGES, *MODELLED_IN_PYTHON)
    return frozenset({name.partition(".")[0] for name in names} - FOLLOWED_PACKAGES | _NOT_PLAIN_TORCH)


@cache
def stands_for_source(name: str) -> bool:
    """Whether a model takes the place of an installed module's own definition."""
    return name in FUNCTIONS or any(fnmatchcase(name, pattern) for pattern in NAME_PATTERNS)


@cache
def may_follow(name: str) -> bool:
    """A package that has models is not read, since it drives the user's code or changes many flags."""
    package, dot, _ = canonical(name).partition(".")
    return bool(dot) and package not in _modelled_packages() and not stands_for_source(name)


def _modelled(cx: Host, name: str, arguments: Arguments) -> Value | None:
    if (model := FUNCTIONS.get(name)) is not None:
        return model(cx, arguments)
    if operators.knows(name):
        return apply_operator(cx, name, arguments)
    if (ancestors := modelled_ancestors(name)) is not None:
        return cx.call(stand_in(name, *ancestors), arguments)
    owner, _, attribute = name.rpartition(".")
    receiver = arguments.get(0)
    if (ancestors := modelled_ancestors(owner)) is not None and type(receiver) in (Instance, Class):
        if attribute == "__init__" and is_layer(owner) and type(receiver) is Instance:
            return build_layer(cx, owner, receiver, arguments.after(1))
        inherited = next(filter(None, (member_of(ancestor, attribute) for ancestor in ancestors)), None)
        if inherited is not None:
            return call_external(cx, inherited.name, arguments)
    if (kind := operators.plain_result(name)) is not None:
        return NONE if kind == "none" else unknown(cx, kind=_PLAIN_KINDS.get(kind, Kind.PLAIN))
    package = _package_of(name)
    return None if package is None else PACKAGES[package](cx, name, arguments)


def _class_name(cx: Host, found: Installed) -> str:
    """What a function's several results have in common may be only a mixin, which is no name for a model."""
    if found.kind == "class":
        return found.name
    nearest = cx.installed.describe(found.returns[0])
    return nearest.name if nearest is not None and MODULE in nearest.ancestors else MODULE


def _standard_block(cx: Host, name: str, arguments: Arguments) -> Value | None:
    """A well-known layer with weights, where its package is not installed."""
    if not name.startswith(("timm.", "torchvision.models.")) or name.rpartition(".")[2] not in _BLOCKS:
        return None
    if any(map(is_module, arguments.values())):
        return None
    return symbolic_module(cx, name, True, RETURNS_TENSOR, loaded=False)


def _installed(cx: Host, name: str, arguments: Arguments) -> Value | None:
    """What its source gives, or else what jedi knows of the result: a module or an optimizer."""
    has_tensors = any(type(value) is Tensor for value in arguments.values())
    if name.startswith("torch.") or "." not in name or (has_tensors and not may_follow(name)):
        return None
    found = cx.installed.describe(name)
    if found is None:
        return None if has_tensors else _standard_block(cx, name, arguments)
    kinds = (found.name, *found.ancestors) if found.kind == "class" else found.returns
    if found.name != name and (canonical(found.name) in FUNCTIONS or _package_of(canonical(found.name))):
        if (result := _modelled(cx, canonical(found.name), arguments)) is not None or not may_follow(name):
            return result
    has_torch_values = has_tensors or any(map(is_module, arguments.values()))
    if (MODULE in kinds or has_torch_values) and OPTIMIZER not in kinds:
        if (result := cx.follow(name, arguments)) is not None:
            return result
    if has_tensors:
        return None
    if MODULE in kinds:
        module = module_around(cx, cls := _class_name(cx, found), None, arguments)
        if cls != MODULE and may_follow(cls):
            module.slots[DECLARED], module.slots[GROUP].created.source = Const(cls), cx.site
            add_marks(cx, module, *([] if module.escaped else [SYMBOLIC]))
        return module
    if OPTIMIZER in kinds and found.kind == "class":
        return cx.call(stand_in(kinds[0], OPTIMIZER, is_open=True), arguments)
    return None


def _is_stateless(name: str, arguments: Arguments) -> bool:
    """Whether it is one of torch's functions from tensors to tensors, and is not asked for a new leaf."""
    namespace, _, last = name.rpartition(".")
    if last.endswith("_") or "requires_grad" in arguments.keywords or arguments.more_keywords:
        return False
    if namespace == "torch":
        return last[:1].islower() or last.startswith("_foreach_")
    return f"{namespace}.".startswith(STATELESS)


def call_external(cx: Host, name: str, arguments: Arguments) -> Value:
    try:
        result = _modelled(cx, name, arguments) or _installed(cx, name, arguments)
    except NotModelled:
        result = None
    if result is not None:
        return result
    values = arguments.values()
    reason = f"`{short_name(name)}` is not followed"
    takes_objects = any(type(value) is Instance or is_callback(value) for value in values)
    if _is_stateless(name, arguments) and not takes_objects and any(map(may_be_tensor, values)):
        return pure_result(cx, reason, values)
    if not values and name.startswith("torch."):
        return unknown(cx, reason)
    note_unfollowed_call(cx, values)
    return opaque_result(cx, reason, values)
