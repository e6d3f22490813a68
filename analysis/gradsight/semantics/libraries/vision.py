"""torchvision and timm."""

from __future__ import annotations

from gradsight.model.values import Kind, Value
from gradsight.semantics.escapes import pure_result
from gradsight.semantics.host import Arguments, Host, unknown
from gradsight.semantics.nn.layers import RETURNS_TENSOR, summarised_module
from gradsight.semantics.registry import function, package


@package("torchvision.models")
def _model(cx: Host, name: str, arguments: Arguments) -> Value | None:
    last = name.rpartition(".")[2]
    if "Weights" in name or last.startswith(("list_", "get_weight")):
        return unknown(cx, kind=Kind.BATCH)
    if "feature_extraction" in name or "_utils" in name:
        return None
    # These give dicts, or in training a tuple with auxiliary outputs.
    several = any(
        word in name.lower() for word in ("detection", "segmentation", "inception", "googlenet", "flow")
    )
    return summarised_module(
        cx, name, None if "detection" in name else True, *([] if several else [RETURNS_TENSOR])
    )


@function("timm.create_model", "timm.models.create_model")
def _create_model(cx: Host, arguments: Arguments) -> Value:
    several = "features_only" in arguments.keywords or arguments.open
    return summarised_module(cx, "timm.create_model", True, *([] if several else [RETURNS_TENSOR]))


@package("torchvision.datasets", "torchvision.io", "timm.data")
def _data(cx: Host, name: str, arguments: Arguments) -> Value:
    return unknown(cx, "loaded data", Kind.BATCH)


@package("torchvision.transforms", "torchvision.utils", "torchvision.ops")
def _pure(cx: Host, name: str, arguments: Arguments) -> Value | None:
    is_class = name.rpartition(".")[2][:1].isupper()
    if is_class:
        return None if ".ops." in name else unknown(cx, "a transform", Kind.BATCH)
    return pure_result(cx, f"`{name}` is not followed", arguments.values())
