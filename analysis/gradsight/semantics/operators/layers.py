"""The built-in layers and losses of `torch.nn`: what they hold, and what calling them gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from itertools import product

from gradsight.semantics.operators import table
from gradsight.semantics.operators.arguments import Keywords, Values, operands_in, types_in
from gradsight.semantics.operators.binding import REQUIRED, Binding, bind, bind_partly
from gradsight.semantics.operators.composite_layers import COMPOSITES, Composite
from gradsight.semantics.operators.dtypes import result_dtype
from gradsight.semantics.operators.joining import blurred, join_predictions, unpredictable
from gradsight.semantics.operators.layer_calls import (
    adds_steps,
    attributes_of,
    checked_input,
    class_name,
    recipe_of,
)
from gradsight.semantics.operators.layer_tensors import TENSORS, loss_weights
from gradsight.semantics.operators.predict import depends_on_device, predict
from gradsight.semantics.operators.signature import (
    Alias,
    Argument,
    Blank,
    DType,
    Gradient,
    Layer,
    Operand,
    Output,
    Packing,
    Prediction,
)
from gradsight.trace.tri import Tri, any_of

# An argument, and where its operands lie among those of the layer's call (nowhere for a buffer).
Placed = tuple[Argument, Sequence[int]]


def is_layer(name: str) -> bool:
    return name in table.lines_of(table.LAYERS)


def layer_bases(name: str) -> tuple[str, ...]:
    """Each ancestor by its defining module and, if it has one, its `torch.nn` name."""
    return table.layer_class(name).bases


def layer_depends_on_device(name: str) -> bool:
    """Whether an accelerator runs another kernel, so that `grad_fn` and `saved` hold only on the CPU."""
    recipe = recipe_of(name)
    return (
        depends_on_device(recipe.function) if recipe else class_name(name).startswith(("RNN", "GRU", "LSTM"))
    )


def construct(name: str, args: tuple[Argument, ...], kwargs: Keywords, open_arguments: bool = False) -> Layer:
    """With `open_arguments`, settings that are not passed are unknown rather than default."""
    return _construct(name, args, kwargs, open_arguments, types_in((args, kwargs)))


@lru_cache(maxsize=1 << 12)
def _construct(
    name: str, args: tuple[Argument, ...], kwargs: Keywords, is_open: bool, _types: object
) -> Layer:
    signature = table.layer_class(name).constructor
    # The deprecated flags only set `reduction`, which is unknown itself or was passed instead.
    unpassed = {
        parameter.name: Blank.OTHER
        for parameter in signature
        if REQUIRED in parameter.kinds or (is_open and parameter.name not in ("size_average", "reduce"))
    }
    settings = bind_partly(signature, args, kwargs, unpassed)
    made = list(TENSORS.get(class_name(name), loss_weights)(settings))
    asked = settings.get("dtype")
    dtype = None if asked is None else asked.name if isinstance(asked, DType) else "floating"
    tensors = [tensor._replace(dtype=tensor.dtype or dtype) for tensor in made if tensor]
    tensors.sort(key=lambda tensor: tensor.is_buffer)
    return Layer(tuple(settings.items()), tuple(tensors), None not in made)


def predict_layer(
    name: str,
    layer: Layer,
    parameters: tuple[Operand, ...],
    args: tuple[Argument, ...],
    kwargs: Keywords,
    training: Tri,
    default_dtype: str | None,
) -> Prediction:
    """Per-operand facts list the operands of `args`, then of `kwargs`, then `parameters`."""
    types = types_in((layer.settings, args, kwargs))
    return _predict_layer(name, layer, parameters, args, kwargs, training, default_dtype, types)


@lru_cache(maxsize=1 << 13)
def _predict_layer(
    name: str,
    layer: Layer,
    parameters: tuple[Operand, ...],
    args: tuple[Argument, ...],
    kwargs: Keywords,
    training: Tri,
    default_dtype: str | None,
    _types: object,
) -> Prediction:
    operands = [*operands_in((args, kwargs)), *parameters]
    binding = bind(table.layer_class(name).forward, args, kwargs)
    held = [tensor for tensor in layer.tensors if tensor.present is not False and not tensor.is_buffer]
    if binding is None or len(held) != len(parameters):
        return unpredictable(len(operands))
    settings = dict(layer.settings)
    if composite := COMPOSITES.get(class_name(name)):
        return _predict_composite(composite, layer, binding, operands, [tensor.present for tensor in held])
    recipe = recipe_of(name)
    if recipe is None:
        return _identity(operands, binding.values["input"])
    if "input" in binding.values:
        binding.values["input"] = checked_input(name, binding.values["input"])
    attributes = attributes_of(name, settings, binding.values, training)
    plain: dict[str, Placed] = {attribute: (value, ()) for attribute, value in attributes.items()}
    predictions = [
        _predict_recipe(recipe, plain | tensors, binding, len(operands), default_dtype)
        for tensors in _possible_tensors(layer, operands, len(operands) - len(parameters))
    ]
    accepted = [prediction for prediction in predictions if prediction]
    if not accepted:
        return unpredictable(len(operands))
    prediction = reduce(join_predictions, accepted)
    if parameters:
        outputs = tuple(output._replace(dtype=output.dtype or "floating") for output in prediction.outputs)
        prediction = prediction._replace(outputs=outputs)
    return blurred(prediction) if adds_steps(name, settings, binding.values) else prediction


def _possible_tensors(layer: Layer, operands: Sequence[Operand], place: int) -> list[dict[str, Placed]]:
    """One choice for each way in which the tensors that may be missing are."""
    choices: dict[str, list[Placed]] = {}
    for tensor in layer.tensors:
        choices[tensor.name] = [] if tensor.present else [(None, ())]
        if tensor.present is False:
            continue
        if tensor.is_buffer:
            choices[tensor.name].append((Operand(False, "floating", tensor.shape, True), ()))
        else:
            choices[tensor.name].append((operands[place], (place,)))
            place += 1
    return [dict(zip(choices, chosen, strict=True)) for chosen in product(*choices.values())]


def _predict_recipe(
    recipe: table.Recipe,
    attributes: Mapping[str, Placed],
    binding: Binding,
    count: int,
    default_dtype: str | None,
) -> Prediction | None:
    values: list[Argument] = []
    origins: list[int | None] = []
    for kind, source in (*recipe.args, *(source for _, source in recipe.kwargs)):
        placed: Placed = (source, ())
        if kind == "argument":
            placed = (binding.values[source], binding.places.get(source, ()))
        elif kind == "self":
            placed = attributes[source]
        values.append(placed[0])
        origins += placed[1] or [None] * len(operands_in(placed[:1]))
    positional = len(recipe.args)
    kwargs = tuple(zip((keyword for keyword, _ in recipe.kwargs), values[positional:], strict=True))
    prediction = predict(recipe.function, tuple(values[:positional]), kwargs, default_dtype)
    if prediction is None:
        return None
    if origins[:1] != [0] and any(output.alias is not Alias.FRESH for output in prediction.outputs):
        return None  # an alias speaks of the first operand, which keywords have moved
    flows = dict(zip(origins, prediction.flows, strict=True))
    saved = dict(zip(origins, prediction.saved, strict=True))
    return prediction._replace(
        flows=tuple(flows.get(place, False) for place in range(count)),
        saved=tuple(saved.get(place, False) for place in range(count)),
    )


def _identity(operands: Sequence[Operand], value: Argument) -> Prediction:
    if not isinstance(value, Operand):
        return unpredictable(len(operands))
    output = Output(
        True, value.dtype, value.shape, value.contiguous, Alias.SELF, None, Gradient.NORMAL, False
    )
    return Prediction(Packing.TENSOR, (output,), (True,), (False,), False)


def _predict_composite(
    composite: Composite, layer: Layer, binding: Binding, operands: Sequence[Operand], present: Sequence[Tri]
) -> Prediction:
    flowing = {place for name in composite.flowing for place in binding.places.get(name, ())}
    flows: list[Tri] = [place in flowing or None for place in range(len(operands) - len(present))]
    flows += [flag and composite.parameters_flow for flag in present]
    records = not layer.complete or any_of(operand.requires_grad for operand in operands) is not False
    # A last bias alone is only added, which saves nothing.
    multiplies = any(
        flag and operand.requires_grad and (place in flowing or len(operand.shape or ()) > 1)
        for place, (operand, flag) in enumerate(zip(operands, flows, strict=True))
    )
    frees = records and (composite.frees if multiplies else None)
    sharing: Values = {
        "operands": tuple(operand for operand, flag in zip(operands, flows, strict=True) if flag)
    }
    dtype = result_dtype(["shared"], sharing, ["operands"], None) or "floating"
    saved = None if records else False
    outputs = tuple(
        Output(depends_on_all or None, dtype, shape, None, Alias.FRESH, grad_fn, Gradient.NORMAL, saved)
        for shape, grad_fn, depends_on_all in composite.results(dict(layer.settings), binding.values)
    )
    packing = Packing.TENSOR if len(outputs) == 1 else Packing.TUPLE
    return Prediction(
        packing,
        outputs,
        tuple(flows),
        (saved,) * len(operands),
        frees,
        False,
        composite.fields,
    )
