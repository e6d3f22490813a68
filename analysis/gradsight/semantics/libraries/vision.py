"""torchvision: the way into the source of its models, and symbolic modules where that is not followed."""

from __future__ import annotations

from functools import partial
from typing import Final

from gradsight.domain.joins import kind_of
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import FALSE, NONE, External, Instance, Kind, Union, Value, Wrapper, external
from gradsight.semantics.escapes import opaque_result, pure_result, reachable
from gradsight.semantics.host import Arguments, Host, PathEnded, add_marks, as_str, flag, unknown
from gradsight.semantics.nn.modules import initialise
from gradsight.semantics.nn.registration import modules
from gradsight.semantics.nn.symbolic import RETURNS_TENSOR, module_around
from gradsight.semantics.registry import (
    MODULE,
    NotModelled,
    declare_class,
    follow_package,
    function,
    method,
    new_instance,
    package,
    required,
)
from gradsight.semantics.selection import note_selector
from gradsight.semantics.sequences import items_of
from gradsight.semantics.tensors.differentiable import apply_differentiable, differentiable
from gradsight.semantics.tensors.state import provenance
from gradsight.semantics.unknown_attributes import ALL_TRAINABLE

follow_package("torchvision", "torchvision.models.*Weights*")

_WEIGHTS: Final = declare_class("torchvision.models.WeightsEnum", is_open=True)
# The beginnings of the names of torchvision's models that are trainable as they are built.
_ONE_OUTPUT: Final = (
    *"alexnet convnext densenet efficientnet maxvit mnasnet mobilenet regnet resnet resnext".split(),
    *"shufflenet squeezenet swin vgg vit_ wide_resnet mc3_ mvit r2plus1d r3d s3d".split(),
    "model",  # one that is picked from `torchvision.models.__dict__`
)
# These give dicts or lists, or in training a tuple with auxiliary outputs.
_SEVERAL_OUTPUTS: Final = ("deeplabv3", "fcn_", "lraspp", "googlenet", "inception_v3", "raft")
_DETECTORS: Final = ("fasterrcnn", "fcos_", "keypointrcnn", "maskrcnn", "retinanet_", "ssd")  # partly frozen


def torchvision_outputs(name: str) -> int | None:
    """1, or 2 for several. None for a name that is not known to build a trainable model."""
    *packages, last = name.split(".")
    if "detection" in packages or "quantization" in packages:
        return None
    return 1 if last.startswith(_ONE_OUTPUT) else 2 if last.startswith(_SEVERAL_OUTPUTS) else None


def as_pretrained(cx: Host, model: Value) -> Value:
    for member in modules(model).names if type(model) is Instance else ():
        add_marks(cx, member, "loaded")
    return model


def symbolic_model(cx: Host, name: str, arguments: Arguments, has_one_output: bool) -> Value:
    model = module_around(cx, name, True, arguments, *([RETURNS_TENSOR] if has_one_output else []))
    # With `norm_layer=FrozenBatchNorm2d`, some weights are buffers.
    if not arguments.open and not any(key.endswith("_layer") for key in arguments.keywords):
        add_marks(cx, model, ALL_TRAINABLE)
    return model


def _some_weights(cx: Host) -> Value:
    """A member of one of the enumerations of pretrained weights."""
    members = {name: unknown(cx, kind=Kind.PLAIN) for name in ("meta", "get_state_dict", "transforms", "url")}
    return new_instance(cx, _WEIGHTS, **members)


@package("torchvision.models")
def _model(cx: Host, name: str, arguments: Arguments) -> Value | None:
    last = name.rpartition(".")[2]
    if "Weights" in name and last == "verify":
        weights = required(arguments, 0)
        return _some_weights(cx) if as_str(weights) is not None or type(weights) is External else weights
    if "Weights" in name or last in ("list_models", "get_weight", "get_model_weights"):
        return unknown(cx, kind=Kind.BATCH)
    named = arguments.get(0, "name") if last == "get_model" else None
    if (chosen := as_str(named)) is not None and named is not None:
        note_selector(cx, named)
        followed = cx.follow(f"torchvision.models.{chosen}", arguments.after(1).without("name"))
    else:
        followed = cx.follow(name, arguments) if last not in ("get_model", "model") else None
    if followed is not None:
        return followed
    if (outputs := torchvision_outputs(chosen or name)) is not None:
        return symbolic_model(cx, name, arguments, outputs == 1)
    if last == "get_model" or (".detection." in name and last.startswith(_DETECTORS)):
        return module_around(cx, name, None, arguments)
    return None


function("torchvision.models.__getattr__")(lambda *_: external("torchvision.models.model"))


function("torchvision.utils._log_api_usage_once")(lambda *_: NONE)
function("torchvision.models._api.register_model")(
    lambda *_: Wrapper(lambda _, given: required(given, 0), ())
)


@function("torchvision.models._utils.handle_legacy_interface")
def _legacy_interface(cx: Host, declared: Arguments) -> Value:
    """A decorator that turns `pretrained=True`, or a leading `True`, into the default weights."""

    def call(builder: Value, cx: Host, arguments: Arguments) -> Value:
        if len(arguments.positional) > 1:
            raise PathEnded
        given = arguments.with_positional([])
        given.keywords = dict(arguments.keywords)
        for name, pair in declared.keywords.items():
            legacy = items_of(cx, pair).values[0]
            chosen = arguments.get(0 if name == "weights" else None, name)
            switch = given.keywords.pop(as_str(legacy) or "", None)
            if switch is None and chosen is not None and kind_of(chosen) is Kind.BOOL:
                switch = chosen
            if switch is not None:
                weights, is_on = _some_weights(cx), cx.truth(switch)
                chosen = weights if is_on else NONE if is_on is False else Union((weights, NONE))
            if chosen is not None:
                given.keywords[name] = chosen
        return cx.call(builder, given)

    def decorate(cx: Host, arguments: Arguments) -> Value:
        return Wrapper(partial(call, required(arguments, 0)), (required(arguments, 0),), binds=False)

    return Wrapper(decorate, ())


for _version in ("transforms", "transforms.v2"):
    for _name in ("hflip", "vflip"):
        differentiable(f"torchvision.{_version}.functional.{_name}", operands=1, keeps_shape=True)


@function("torchvision.transforms.functional.normalize", "torchvision.transforms.v2.functional.normalize")
def _normalize(cx: Host, arguments: Arguments) -> Value:
    image, *statistics = (required(arguments, *at) for at in enumerate(("tensor", "mean", "std")))
    if flag(cx, arguments, 3, "inplace", False) is not False:
        raise NotModelled
    tracked = [value for value in statistics if type(value) is Tensor]
    return apply_differentiable(cx, "torchvision.transforms.functional.normalize", [image, *tracked], True)


_NORMALIZE: Final = declare_class("torchvision.transforms.Normalize", MODULE)


@method(Instance, _NORMALIZE, "__init__")
def _new_normalize(cx: Host, layer: Instance, arguments: Arguments) -> Value:
    for index, name in enumerate(("mean", "std", "inplace")):
        layer.slots[name] = arguments.get(index, name) or (
            unknown(cx, kind=Kind.PLAIN) if arguments.open else FALSE
        )
    return initialise(cx, layer, arguments)


@method(Instance, _NORMALIZE, "forward")
def _run_normalize(cx: Host, layer: Instance, arguments: Arguments) -> Value:
    settings = (cx.load(layer, name) for name in ("mean", "std", "inplace"))
    return _normalize(cx, Arguments([required(arguments, 0, "tensor"), *settings]))


@package("torchvision.datasets", "torchvision.io")
def _data(cx: Host, name: str, arguments: Arguments) -> Value:
    return unknown(cx, "loaded data", Kind.BATCH)


@package("torchvision.transforms", "torchvision.utils", "torchvision.ops")
def _pure(cx: Host, name: str, arguments: Arguments) -> Value | None:
    if not name.rpartition(".")[2][:1].isupper():
        if ".ops." in name and name.endswith("_loss") and (loss := cx.follow(name, arguments)) is not None:
            return loss
        return pure_result(cx, f"`{name}` is not followed", arguments.values())
    if ".ops." in name:
        return None
    # A transform that is made of the program's own layers or functions may be trained with them.
    held = reachable(cx, arguments.values())
    if any((node := provenance(cx, value)) and node.requires_grad is not False for value in held):
        return opaque_result(cx, f"`{name}` is not followed", arguments.values())
    return unknown(cx, "a transform", Kind.BATCH)
