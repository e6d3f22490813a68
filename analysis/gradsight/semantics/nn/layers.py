"""Built-in layers, and modules of other libraries whose insides are not followed."""

from __future__ import annotations

from functools import partial
from typing import Final

from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import (
    NONE,
    TRUE,
    Const,
    Instance,
    Kind,
    PossiblyUnbound,
    Tuple,
    Unknown,
    Value,
    external,
)
from gradsight.semantics.escapes import havoc, opaque_result, pure_result, reachable
from gradsight.semantics.host import Arguments, Host, add_marks, flag, given, unknown
from gradsight.semantics.nn.declarations import run_declared
from gradsight.semantics.nn.modules import initialise
from gradsight.semantics.nn.packed_sequences import is_packed, run_on_packed
from gradsight.semantics.nn.registration import INCOMPLETE, adopt, buffer_key, is_module, tensors
from gradsight.semantics.nn.symbolic import ALTERED, add_group
from gradsight.semantics.operators.layers import construct, layer_depends_on_device, predict_layer
from gradsight.semantics.operators.signature import Blank, Layer, LayerTensor, Packing
from gradsight.semantics.plain_calls import is_callback, unfollowed_result
from gradsight.semantics.registry import (
    MODULE,
    NotModelled,
    function,
    method,
    new_instance,
    required,
    stand_in,
)
from gradsight.semantics.tensors.applying import on_any_kernel, portable, realise
from gradsight.semantics.tensors.devices import device_named
from gradsight.semantics.tensors.operands import Operands, dtype_name
from gradsight.semantics.tensors.state import (
    GROUP,
    created,
    default_device,
    default_dtype,
    new_parameter,
    node_of,
    tensor_of,
)
from gradsight.semantics.tensors.writing import set_requires_grad
from gradsight.trace.tri import any_of

_LAYER: Final = ("layer",)  # its qualified name and its Layer
_PARTS: Final = ("parts",)  # the program's own functions and modules that a layer calls, if they have weights
_STACKS: Final = ("torch.nn.TransformerEncoder", "torch.nn.TransformerDecoder")


def _setting(value: object) -> Value | None:
    if value is None or type(value) in (bool, int, float, str):
        return Const(value)
    if type(value) is tuple and Blank.MORE not in value:
        parts = [_setting(part) for part in value]
        return None if None in parts else Tuple.of(*(part for part in parts if part is not None))
    return None


def _add_tensor(cx: Host, module: Instance, label: str, spec: LayerTensor, like: Meta) -> None:
    *path, name = spec.name.split(".")
    for step in path:
        if step == "out_proj" and step not in module.slots:  # unlike the other parts, it is known in full
            module.slots[step] = Instance(cx.heap.epoch, stand_in("torch.nn.Linear", MODULE), cx.now())
            module.slots[step].slots["training"] = TRUE
            adopt(cx, module, step, module.slots[step])
        elif step not in module.slots:
            module.slots[step] = new_instance(cx, MODULE, training=TRUE)
            add_marks(cx, module.slots[step], INCOMPLETE)
            adopt(cx, module, step, module.slots[step])
        module = module.slots[step]
    if spec.present is False:
        cx.heap.write(module, name, NONE)
        return
    meta = like._replace(dtype=spec.dtype or like.dtype, shape=spec.shape)
    tensor = created(cx, label, meta) if spec.is_buffer else new_parameter(cx, label, meta)
    if spec.is_buffer:
        cx.heap.write(module, buffer_key(name), TRUE)
    adopt(cx, module, name, tensor)
    cx.heap.write(module, name, tensor if spec.present else PossiblyUnbound(tensor))


def _described(cx: Host, name: str, arguments: Arguments) -> Layer:
    operands = Operands(cx)

    def encode(value: Value) -> object:
        if type(value) is Instance and _LAYER in value.slots and value.cls.site is None:
            return value.slots[_LAYER][1]
        return Blank.OTHER if type(value) is Unknown and value.kind is Kind.ANY else operands.encode(value)

    keywords = tuple((key, encode(value)) for key, value in arguments.keywords.items())
    return construct(name, tuple(map(encode, arguments.positional)), keywords, arguments.open)


def build_layer(cx: Host, name: str, module: Instance, arguments: Arguments) -> Value:
    initialise(cx, module, arguments)
    layer = _described(cx, name, arguments.without("device", "dtype"))
    dtype, device = (given(arguments.keywords.get(key)) for key in ("dtype", "device"))
    like = Meta(
        "floating"
        if arguments.more_keywords
        else (dtype_name(dtype) or "floating")
        if dtype
        else default_dtype(cx),
        None,
        True,
        None if arguments.more_keywords else device_named(cx, device) if device else default_device(cx),
    )
    module.slots[_LAYER] = name, layer
    for key, value in layer.settings:
        if (known := _setting(value)) is not None and all(key != spec.name for spec in layer.tensors):
            module.slots[key] = known
    for spec in layer.tensors:
        _add_tensor(cx, module, name, spec, like)
    if not layer.complete:
        add_marks(cx, module, INCOMPLETE)
    parts = [v for v in arguments.values() if is_callback(v) or (is_module(v) and name not in _STACKS)]
    if any(type(v) is Tensor and v.node.requires_grad is not False for v in reachable(cx, parts)):
        havoc(cx, parts, f"`{module.cls.name}` calls it")
        module.slots[_PARTS], module.escaped = Tuple.of(*parts), True
    if wrapped := [value for value in arguments.values() if is_module(value)]:
        for inner in wrapped:  # an encoder copies the layer that it is given
            assert isinstance(inner, Instance)
            cx.heap.annotate(inner, "outlives", True)
            for parameter in tensors(inner).names:
                cx.heap.annotate(parameter, "outlives", True)
        if not layer.tensors:
            add_group(cx, module, name, True)
    return NONE


def _run_layer(cx: Host, module: Instance, name: str, layer: Layer, arguments: Arguments) -> Value:
    if name == "torch.nn.Identity":
        return required(arguments, 0, "input")
    operands = Operands(cx)
    positional, keywords = operands.encode_call(arguments)
    parameters = []
    for spec in layer.tensors:
        if spec.is_buffer or spec.present is False:
            continue
        held: Value = module
        for step in spec.name.split("."):
            held = cx.load(held, step)
        tensor = tensor_of(cx, held)
        if tensor is None:  # set to None after construction
            tensor = created(cx, name, Meta("floating", spec.shape, True, None))
        parameters.append(operands.operand(tensor, spec.present))
    if module.escaped and parameters and operands.records is not False:
        # Adapters, pruning and quantisation replace layers, and leave their old weights frozen.
        if any_of(node_of(cx, tensor).requires_grad for tensor in tensors(module).names) is False:
            return pure_result(cx, ALTERED, [module, *arguments.values()])
    training = cx.truth(cx.load(module, "training"))
    prediction = predict_layer(
        name, layer, tuple(parameters), positional, keywords, training, default_dtype(cx)
    )
    if arguments.open or (not layer.complete and not parameters) or prediction.packing is Packing.UNKNOWN:
        return pure_result(
            cx, f"`{module.cls.name}` is not modelled for these arguments", [module, *arguments.values()]
        )
    if module.escaped and parameters:
        prediction = on_any_kernel(prediction)
    elif layer_depends_on_device(name):
        prediction = portable(prediction, operands)
    result = realise(cx, name, prediction, operands)
    if type(result) is Tuple and name == "torch.nn.LSTM":
        output, hidden, cell = result.items.values
        return Tuple.of(output, Tuple.of(hidden, cell))
    return result


@method(Instance, MODULE, "forward")
def _forward(cx: Host, module: Instance, arguments: Arguments) -> Value:
    if GROUP in module.slots:
        return run_declared(cx, module, arguments)
    if _PARTS in module.slots:
        return unfollowed_result(cx, module.cls.name, [module, *arguments.values()])
    if _LAYER in module.slots and is_packed(arguments.get(0)):
        return run_on_packed(cx, arguments, partial(_run_layer, cx, module, *module.slots[_LAYER]))
    if _LAYER in module.slots:
        return _run_layer(cx, module, *module.slots[_LAYER], arguments)  # type: ignore[call-arg]
    return opaque_result(
        cx, f"the `forward` of `{module.cls.name}` is not known", [module, *arguments.values()]
    )


@method(Instance, MODULE, "reset_parameters", "flatten_parameters", "reset_running_stats")
def _housekeeping(cx: Host, module: Instance, arguments: Arguments) -> Value:
    if _LAYER not in module.slots:
        raise NotModelled
    return NONE


def _from_pretrained(name: str, cx: Host, arguments: Arguments) -> Value:
    table = tensor_of(cx, required(arguments, 0, "embeddings"))
    shape = table.meta.shape if table and table.meta.shape and len(table.meta.shape) == 2 else (None, None)
    sizes = [unknown(cx) if size is None else Const(size) for size in shape]
    module = cx.call(external(name), Arguments(sizes, arguments.without("embeddings", "freeze").keywords))
    assert isinstance(module, Instance)
    add_marks(cx, module, "loaded")
    frozen = flag(cx, arguments, 1, "freeze", True)
    set_requires_grad(cx, module.slots["weight"], None if frozen is None else not frozen, "module")
    return module


for _name in ("torch.nn.Embedding", "torch.nn.EmbeddingBag"):
    function(f"{_name}.from_pretrained")(partial(_from_pretrained, _name))
