"""What a torch function, Tensor method or Tensor property gives for partly known arguments."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce

from gradsight.semantics.operators import table
from gradsight.semantics.operators.arguments import Keywords, Values, items_of, operands_in, types_in
from gradsight.semantics.operators.behaviour import Behaviour, Recording
from gradsight.semantics.operators.binding import LAYOUT_KEYWORDS, Binding, matching
from gradsight.semantics.operators.contiguity import contiguity_of
from gradsight.semantics.operators.dtypes import Kind, is_discrete, kind_of, result_dtype
from gradsight.semantics.operators.features import family
from gradsight.semantics.operators.indexing import predict_index
from gradsight.semantics.operators.joining import blurred, join_predictions, unpredictable
from gradsight.semantics.operators.lookup import behaviour_of, ever_flows, recording_of
from gradsight.semantics.operators.shapes.rules import pieces_of, result_shape
from gradsight.semantics.operators.signature import (
    Alias,
    Argument,
    Blank,
    Gradient,
    Operand,
    Output,
    Packing,
    Prediction,
)
from gradsight.trace.tri import Tri, agreed, any_of

GET_ITEM = "torch.Tensor.__getitem__"
_HAND_WRITTEN_METHODS = """detach detach_ data requires_grad_ retain_grad register_hook backward to cpu cuda
    float double half bfloat16 long int short bool byte char type type_as contiguous copy_ __setitem__ item
    tolist numpy size shape dim numel new_tensor new"""
# These have state or return their operand only sometimes, so the interpreter models them itself.
HAND_WRITTEN = frozenset(
    [f"torch.Tensor.{name}" for name in _HAND_WRITTEN_METHODS.split()]
    + [
        f"torch.{name}"
        for name in ("detach", "detach_", "tensor", "as_tensor", "asarray", "from_numpy", "load")
    ]
)
_DEVICE_DEPENDENT_FAMILIES = """F.dropout dropout F.batch_norm batch_norm F.instance_norm instance_norm
    F.rms_norm rms_norm F.ctc_loss ctc_loss F.scaled_dot_product_attention F.multi_head_attention_forward
    F.grid_sample grid_sampler F.affine_grid lstm gru rnn_tanh rnn_relu lstm_cell gru_cell"""
_DEVICE_DEPENDENT = frozenset(_DEVICE_DEPENDENT_FAMILIES.split())
# These choose among many computations by sizes, values or processor, more finely than samples can tell.
MANY_PATHS = frozenset(
    {"cdist", "lstm", "F.multi_head_attention_forward", "F.linear_cross_entropy", "F.ctc_loss", "diff"}
)


def knows(name: str) -> bool:
    return name == GET_ITEM or name in table.lines_of(table.OPERATORS)


def plain_result(name: str) -> str | None:
    """The type that `name` returns, if it returns no tensor and changes no gradient state."""
    return table.lines_of(table.PLAIN_RESULTS).get(name)


@lru_cache(maxsize=4096)
def depends_on_device(name: str) -> bool:
    """Whether an accelerator runs another kernel, so that `grad_fn` and `saved` hold only on the CPU."""
    return family(name) in _DEVICE_DEPENDENT


def predict(
    name: str, args: tuple[Argument, ...], kwargs: Keywords, default_dtype: str | None
) -> Prediction | None:
    """None when the name is not known, or the arguments fit nothing that torch was seen to accept."""
    return _predict(name, args, kwargs, default_dtype, (types_in(args), kwargs and types_in(kwargs)))


@lru_cache(maxsize=1 << 14)
def _predict(
    name: str, args: tuple[Argument, ...], kwargs: Keywords, default_dtype: str | None, _types: object
) -> Prediction | None:
    if name == GET_ITEM:
        if len(args) != 2 or kwargs or not isinstance(args[0], Operand):
            return None
        return predict_index(args[0], args[1])
    overloads = table.overloads_of(name)
    operands = operands_in((args, kwargs))
    candidates = [
        prediction
        for index, binding in matching([overload.signature for overload in overloads], args, kwargs).items()
        if (prediction := _predict_overload(name, overloads[index], binding, operands, default_dtype))
    ]
    if not candidates:
        return None
    prediction = reduce(join_predictions, candidates)
    if any(keyword in LAYOUT_KEYWORDS for keyword, _ in kwargs):
        outputs = tuple(output._replace(contiguous=None) for output in prediction.outputs)
        prediction = prediction._replace(outputs=outputs)
    is_unclear = family(name) in MANY_PATHS or any(map(_takes_other_paths, operands))
    return blurred(prediction) if is_unclear else prediction


def _takes_other_paths(operand: Operand) -> bool:
    """Torch has special code for empty and for complex tensors, which the samples mostly leave out."""
    return 0 in (operand.shape or ()) or kind_of(operand.dtype) is Kind.COMPLEX


def _predict_overload(
    name: str,
    overload: table.Overload,
    binding: Binding,
    operands: Sequence[Operand],
    default_dtype: str | None,
) -> Prediction | None:
    values = {
        parameter: value if parameter in overload.roles else _as_plain(value)
        for parameter, value in binding.values.items()
    }
    behaviour = behaviour_of(name, overload, values)
    if behaviour is None or values.get("distance_function") is not None:  # that is the caller's code
        return None
    if behaviour.packing is Packing.UNKNOWN:
        return unpredictable(len(operands))
    places = [binding.places.get(role, range(0)) for role in overload.roles]
    requires_grad = [any_of(operands[place].requires_grad for place in role) for role in places]
    recording = recording_of(behaviour, requires_grad, overload.every_pattern)
    flows: list[Tri] = [False] * len(operands)
    saved: list[Tri] = [False] * len(operands)
    flowing: list[Recording] = []
    unsampled = False  # an operand may require grad beside arguments with which it never did in a sample
    for role, role_places in enumerate(places):
        alone = behaviour.recordings.get(1 << role)
        if alone is not None and not alone.is_empty and role_places:
            flowing.append(alone)
        for place in role_places:
            saved[place] = recording is not None and recording.saved_roles[role]
            if alone is not None:
                flows[place] = any_of(alone.requires_grad)
            elif _may_require_grad(operands[place]) and ever_flows(overload, role):
                flows[place], unsampled = None, True
    outputs = [
        _output(name, overload, values, behaviour, flowing, recording, index, default_dtype)
        for index in range(len(behaviour.aliases))
    ]
    if unsampled and not flowing:
        outputs = [
            output._replace(differentiable=False if is_discrete(output.dtype) else None) for output in outputs
        ]
    if 0 not in next(
        filter(None, places), range(1)
    ):  # aliases speak of the first role, which keywords have moved
        if behaviour.in_place is not False:
            return None
        outputs = [o if o.alias is Alias.FRESH else o._replace(alias=Alias.SELF_OR_NEW) for o in outputs]
    packing = behaviour.packing
    if packing is Packing.REPEATED and (shapes := pieces_of(name, values)) is not None:
        packing, outputs = Packing.TUPLE, [outputs[0]._replace(shape=shape) for shape in shapes]
    frees = recording is not None and recording.frees
    in_place = bool(behaviour.in_place)
    prediction = Prediction(
        packing, tuple(outputs), tuple(flows), tuple(saved), frees, in_place, behaviour.fields
    )
    return blurred(prediction) if unsampled else prediction


def _may_require_grad(operand: Operand) -> bool:
    return operand.requires_grad is not False and not is_discrete(operand.dtype)


def _as_plain(value: Argument) -> Argument:
    """Where torch wants numbers, it reads a tensor's value and nothing flows."""
    if isinstance(value, Operand):
        return Blank.OTHER
    items = items_of(value)
    return value if items is None else tuple(map(_as_plain, items))


def _output(
    name: str,
    overload: table.Overload,
    values: Values,
    behaviour: Behaviour,
    flowing: Sequence[Recording],
    recording: Recording | None,
    index: int,
    default_dtype: str | None,
) -> Output:
    dtype = result_dtype(overload.dtype_rules[index], values, overload.roles, default_dtype)
    alias = Alias.SELF_OR_NEW if behaviour.in_place is None else behaviour.aliases[index]
    differentiable: Tri = False
    if flowing and not is_discrete(dtype):
        differentiable = agreed(alone.requires_grad[index] for alone in flowing)
    elif flowing and behaviour.in_place and behaviour.gradient is Gradient.ZERO:
        differentiable = None  # torch lets `integers.lt_(weights)` require grad
    if differentiable is False:
        recording = None
    shape = result_shape(name, overload.shape_rules[index], values, overload.roles)
    return Output(
        differentiable,
        dtype,
        shape,
        shape == () or contiguity_of(name, values, overload.roles, alias, behaviour.contiguous[index]),
        alias,
        (recording.grad_fn[index] or None) if recording else None,
        Gradient.NORMAL if differentiable is False else behaviour.gradient,
        recording is not None and recording.saved_outputs[index],
    )
