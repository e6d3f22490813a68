"""torchvision and timm."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import Kind, Value, external
from gradsight.semantics.escapes import opaque_result, pure_result, reachable
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, unknown
from gradsight.semantics.nn.symbolic import RETURNS_TENSOR, module_around
from gradsight.semantics.registry import function, package
from gradsight.semantics.tensors.state import provenance
from gradsight.semantics.unseen_attributes import ALL_TRAINABLE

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


def _built(cx: Host, name: str, arguments: Arguments, has_one_output: bool) -> Value:
    model = module_around(cx, name, True, arguments, *([RETURNS_TENSOR] if has_one_output else []))
    # With `norm_layer=FrozenBatchNorm2d`, some weights are buffers.
    if not arguments.open and not any(key.endswith("_layer") for key in arguments.keywords):
        add_marks(cx, model, ALL_TRAINABLE)
    return model


@package("torchvision.models")
def _model(cx: Host, name: str, arguments: Arguments) -> Value | None:
    last = name.rpartition(".")[2]
    if "Weights" in name or last in ("list_models", "get_weight", "get_model_weights"):
        return unknown(cx, kind=Kind.BATCH)
    chosen = as_str(arguments.get(0, "name")) if last == "get_model" else None
    if (outputs := torchvision_outputs(chosen or name)) is not None:
        return _built(cx, name, arguments, outputs == 1)
    if last == "get_model" or (".detection." in name and last.startswith(_DETECTORS)):
        return module_around(cx, name, None, arguments)
    return None


function("torchvision.models.__getattr__")(lambda *_: external("torchvision.models.model"))


@function("timm.create_model", "timm.models.create_model")
def _create_model(cx: Host, arguments: Arguments) -> Value:
    several = arguments.open or not {"features_only", "aux_logits"}.isdisjoint(arguments.keywords)
    return _built(cx, "timm.create_model", arguments, not several)


@package("torchvision.datasets", "torchvision.io", "timm.data")
def _data(cx: Host, name: str, arguments: Arguments) -> Value:
    return unknown(cx, "loaded data", Kind.BATCH)


@package("torchvision.transforms", "torchvision.utils", "torchvision.ops")
def _pure(cx: Host, name: str, arguments: Arguments) -> Value | None:
    if not name.rpartition(".")[2][:1].isupper():
        return pure_result(cx, f"`{name}` is not followed", arguments.values())
    if ".ops." in name:
        return None
    # A transform that is made of the program's own layers or functions may be trained with them.
    held = reachable(cx, arguments.values())
    if any((node := provenance(cx, value)) and node.requires_grad is not False for value in held):
        return opaque_result(cx, f"`{name}` is not followed", arguments.values())
    return unknown(cx, "a transform", Kind.BATCH)
