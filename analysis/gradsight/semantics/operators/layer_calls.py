"""The function that a layer's `forward` calls, where the generated table cannot say."""

from __future__ import annotations

from gradsight.semantics.operators import table
from gradsight.semantics.operators.arguments import Values, is_number, shape_of
from gradsight.semantics.operators.layer_tensors import truth
from gradsight.semantics.operators.signature import Argument, Blank, Operand
from gradsight.trace.tri import Tri, either, negate


def _call(function: str, attributes: str) -> table.Recipe:
    sources = (("argument", "input"), *(("self", name) for name in attributes.split()))
    return table.Recipe(f"torch.nn.functional.{function}", sources, ())


_NORMALISING = "running_mean running_var weight bias uses_batch_statistics"
_RECIPES = {
    **{f"Conv{n}d": _call(f"conv{n}d", "weight bias stride padding dilation groups") for n in (1, 2, 3)},
    **{
        f"ConvTranspose{n}d": _call(
            f"conv_transpose{n}d", "weight bias stride padding output_padding groups dilation"
        )
        for n in (1, 2, 3)
    },
    **{f"BatchNorm{n}d": _call("batch_norm", _NORMALISING) for n in (1, 2, 3)},
    **{f"InstanceNorm{n}d": _call("instance_norm", _NORMALISING) for n in (1, 2, 3)},
    "SyncBatchNorm": _call("batch_norm", _NORMALISING),
}
_FIXED_ATTRIBUTES: dict[str, Values] = {
    "ReLU6": {"min_val": 0.0, "max_val": 6.0},
    "UpsamplingNearest2d": {"mode": "nearest", "align_corners": None, "recompute_scale_factor": None},
    "UpsamplingBilinear2d": {"mode": "bilinear", "align_corners": True, "recompute_scale_factor": None},
    **{f"ZeroPad{n}d": {"value": 0.0} for n in (1, 2, 3)},
}


def class_name(name: str) -> str:
    """A lazy layer behaves like the one that it becomes."""
    return name.removeprefix("torch.nn.").removeprefix("Lazy")


def recipe_of(name: str) -> table.Recipe | None:
    return _RECIPES.get(class_name(name)) or table.layer_class(name).recipe


def attributes_of(name: str, settings: Values, values: Values, training: Tri) -> dict[str, Argument]:
    """The settings as the constructor stores them. `values` are the arguments of `forward`."""
    short = class_name(name)
    attributes = {**settings, **_FIXED_ATTRIBUTES.get(short, {}), "training": _as_argument(training)}
    if "Pool" in short and settings.get("stride", 1) is None:
        attributes["stride"] = settings["kernel_size"]
    if "Pad" in short and is_number(settings["padding"]):
        attributes["padding"] = (settings["padding"],) * 2 * int(short[-2])
    if "track_running_stats" in settings:
        untracked = negate(truth(settings["track_running_stats"]))
        attributes["uses_batch_statistics"] = _as_argument(either(training, untracked))
    if short.startswith("ConvTranspose") and values["output_size"] is not None:
        attributes["output_padding"] = Blank.INT
    return attributes


def checked_input(name: str, value: Argument) -> Argument:
    """The input with the rank that the layer insists on."""
    rank = {"BatchNorm2d": 4, "BatchNorm3d": 5}.get(class_name(name))
    if rank is None or not isinstance(value, Operand) or value.shape is not None:
        return value
    return value._replace(shape=(None,) * rank)


def _as_argument(flag: Tri) -> Argument:
    return Blank.OTHER if flag is None else flag


def adds_steps(name: str, settings: Values, values: Values) -> bool:
    """Whether `forward` may do more than its recipe: pad first, add a batch dimension or synchronise."""
    short = class_name(name)
    if short.startswith("InstanceNorm"):
        return len(shape_of(values["input"]) or ()) != int(short[-2]) + 2
    return short == "SyncBatchNorm" or settings.get("padding_mode", "zeros") != "zeros"
