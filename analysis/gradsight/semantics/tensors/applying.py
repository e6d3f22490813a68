"""Applies an operator of the generated table to abstract tensors, and extends the graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from gradsight.domain.events import InferenceUse, Operation, RequiresDetach
from gradsight.domain.graph import Node
from gradsight.domain.joins import Joiner
from gradsight.domain.tensors import Meta, Tensor, View, ViewKind
from gradsight.domain.values import NONE, Const, Items, Kind, List, Range, Tuple, Unknown, Value
from gradsight.semantics.escapes import opaque_result, pure_result
from gradsight.semantics.host import Arguments, Host, flag, given, mode_of, scalar, unknown
from gradsight.semantics.operators.predict import depends_on_device, predict
from gradsight.semantics.operators.signature import Alias, Gradient, Output, Packing, Prediction
from gradsight.semantics.plain_calls import unfollowed_result
from gradsight.semantics.tensors.devices import device_named, is_cuda
from gradsight.semantics.tensors.operands import Operands, dtype_name
from gradsight.semantics.tensors.state import (
    default_device,
    default_dtype,
    leaf_if_untracked,
    node_of,
    provenance,
    set_meta,
    tensor_of,
)
from gradsight.semantics.tensors.writing import is_plainly_no_view, set_requires_grad, write_in_place
from gradsight.trace.graph import Cut, Origin, is_floating
from gradsight.trace.labels import LOSS_ENDINGS, short_name
from gradsight.trace.tri import Tri, any_of, both, either

_TAKE_SIZES: Final = frozenset(
    {"view", "reshape", "permute", "expand", "repeat", "zeros", "ones", "empty", "rand", "randn", "einsum"}
    | {"new_zeros", "new_ones", "new_empty", "meshgrid", "tile"}
)
_FACTOR_FIRST: Final = {
    f"torch.Tensor.{stem}{suffix}": form
    for stem, form in {
        "add": ("alpha", 3),
        "sub": ("alpha", 3),
        "addcmul": ("value", 4),
        "addcdiv": ("value", 4),
    }.items()
    for suffix in ("", "_")
}
_NEED_ITEMS: Final = frozenset(f"torch.{stem}" for stem in ("cat", "concat", "stack", "hstack", "vstack"))
_PLACEMENT: Final = frozenset({"requires_grad", "device", "out", "pin_memory", "layout", "generator"})


def _copies_only_form(label: str) -> bool:
    return label.endswith("_like") or label.startswith("torch.Tensor.new_")


def apply_operator(cx: Host, name: str, arguments: Arguments) -> Value:
    if arguments.more_positional is not None:
        arguments = _sizes_as_tuple(name, arguments)
    if arguments.more_positional is not None:
        return pure_result(cx, f"the arguments of `{short_name(name)}` are not known", arguments.values())
    if name in _NEED_ITEMS and type(first := arguments.get(0)) is List and not first.items.values:
        # That would raise, so it is likelier that something out of sight has filled the list.
        return unknown(cx, "it joins a list that is not seen to be filled")
    if name in _FACTOR_FIRST and len(arguments.positional) == _FACTOR_FIRST[name][1]:
        arguments = _with_factor_last(cx, _FACTOR_FIRST[name][0], arguments)
    keywords = arguments.keywords
    plain = arguments if _PLACEMENT.isdisjoint(keywords) else arguments.without(*_PLACEMENT)
    dtype = given(keywords.get("dtype"))
    vague = arguments.more_keywords or (dtype is not None and dtype_name(dtype) is None)
    if vague:
        plain = plain.without("dtype")
    operands = Operands(cx)
    if name.endswith("__getitem__") and type(plain.get(1)) in (List, Range):
        plain = plain.with_positional([plain.positional[0], Tuple.of(plain.positional[1])])
    prediction = predict(name, *operands.encode_call(plain), default_dtype(cx))
    if prediction is None or prediction.packing is Packing.UNKNOWN:
        reason = f"`{short_name(name)}` is not modelled for these arguments"
        in_place = name.endswith("_") and not name.endswith("__")
        if not in_place and type(first := arguments.get(0)) is Unknown and first.kind is Kind.PLAIN:
            # torch takes no plain object there, so the value is more than it seemed.
            return unfollowed_result(cx, short_name(name), arguments.values())
        if "requires_grad" in keywords and flag(cx, arguments, None, "requires_grad", False) is not False:
            return unfollowed_result(cx, short_name(name), arguments.values())
        return (opaque_result if in_place else pure_result)(cx, reason, arguments.values())
    if vague:
        outputs = tuple(output._replace(dtype=None, grad_fn=None) for output in prediction.outputs)
        prediction = prediction._replace(outputs=outputs)
    if depends_on_device(name):
        prediction = portable(prediction, operands)
    if keywords and (out := tensor_of(cx, given(keywords.get("out")))):
        return _write_out(cx, name, out, operands, prediction)
    result = realise(cx, name, prediction, operands, plain)
    if type(result) is Tensor and (plain is not arguments) and not prediction.in_place:
        _place(cx, result, arguments)
    return result


def portable(prediction: Prediction, operands: Operands) -> Prediction:
    """Keeps only what holds on a GPU too, unless the operands are known to be on the CPU."""
    if any(type(value) is Tensor and is_cuda(value.meta.device) is False for value in operands.values):
        return prediction
    return on_any_kernel(prediction)


@lru_cache(maxsize=1024)
def on_any_kernel(prediction: Prediction) -> Prediction:
    outputs = tuple(output._replace(grad_fn=None, saved=None) for output in prediction.outputs)
    return prediction._replace(outputs=outputs, saved=(None,) * len(prediction.saved))


def _with_factor_last(cx: Host, keyword: str, arguments: Arguments) -> Arguments:
    """torch still accepts `p.add_(-lr, grad)` for `p.add_(grad, alpha=-lr)`."""
    target, factor, *operands = arguments.positional
    return Arguments(
        [target, *operands], {keyword: factor if isinstance(factor, Const) else scalar(cx, Kind.FLOAT)}
    )


def _sizes_as_tuple(name: str, arguments: Arguments) -> Arguments:
    stem = name.rpartition(".")[2]
    if stem not in _TAKE_SIZES:
        return arguments
    kept = 1 if name.startswith("torch.Tensor.") or stem == "einsum" else 0
    packed = arguments.with_positional([*arguments.positional[:kept], Tuple(arguments.after(kept).items())])
    packed.more_positional = None
    return packed


def _place(cx: Host, tensor: Tensor, arguments: Arguments) -> None:
    """Honours a factory's `device=` and `requires_grad=`, also where its arguments come from tensors."""
    is_factory = not arguments.keywords.keys().isdisjoint(("requires_grad", "device"))
    if tensor.node.origin is not Origin.CREATED and (tensor.node.requires_grad or not is_factory):
        return
    if device := given(arguments.keywords.get("device")):
        set_meta(cx, tensor, tensor.meta._replace(device=device_named(cx, device)))
    elif arguments.more_keywords:
        set_meta(cx, tensor, tensor.meta._replace(device=None))
    if (tracked := flag(cx, arguments, None, "requires_grad", False)) is not False:
        set_requires_grad(cx, tensor, tracked, "argument")


def _write_out(cx: Host, name: str, out: Tensor, operands: Operands, prediction: Prediction) -> Value:
    nodes = [node for value in operands.values if (node := provenance(cx, value))]
    if operands.records and prediction.outputs[0].differentiable and len(nodes) == len(prediction.flows):
        for node, flow in zip(nodes, prediction.flows, strict=True):
            if flow and node.requires_grad:
                cx.log.add(RequiresDetach(cx.now(), "out", node))
                break
    write_in_place(cx, out, name, nodes, [False] * len(nodes))
    return out


@lru_cache(maxsize=256)
def _shared(edges: tuple[Tri, ...]) -> tuple[Tri, ...]:
    """Most nodes have one of a few, which they can share."""
    return edges


def _constants(arguments: Arguments | None) -> tuple[object, ...]:
    if arguments is None:
        return ()
    positional = [value.value if isinstance(value, Const) else NONE for value in arguments.positional]
    if not arguments.keywords:
        return tuple(positional)
    named = [(name, value.value) for name, value in arguments.keywords.items() if isinstance(value, Const)]
    return (*positional, *named)


def realise(
    cx: Host, label: str, prediction: Prediction, operands: Operands, arguments: Arguments | None = None
) -> Value:
    """Makes the tensors and nodes that a prediction describes."""
    tensors: list[Tensor] = []
    flows: list[Tri] = []
    saves: list[Tensor] = []
    for index, value in enumerate(operands.values):
        flow = prediction.flows[index]
        if type(value) is not Tensor and flow is False and (index or not provenance(cx, value)):
            continue
        tensor = value if type(value) is Tensor else tensor_of(cx, value)
        assert tensor is not None
        tensors.append(tensor)
        # An inference tensor may carry the flag and still be left out of the graph.
        is_doubtful = tensor.inference is not False and any(
            option.inference and option.node.requires_grad for option in tensor.candidates()
        )
        flows.append(both(flow, None if is_doubtful else operands.certain[index]))
        if prediction.saved[index] and operands.certain[index]:
            saves.append(tensor)
    nodes = [node_of(cx, tensor) for tensor in tensors]
    if ".clamp" in label or ".clip" in label:  # its gradient at the limits depends on the release
        cx.log.torch_version = cx.installed.version("torch")
    if prediction.in_place and tensors:
        return _in_place(
            cx, label, prediction, tensors, nodes[1:] + operands.plain, flows[1:], saves, arguments
        )
    live = [
        both(both(flow, node.requires_grad), operands.records)
        for node, flow in zip(nodes, flows, strict=True)
    ]
    tracked = any_of(live)
    formal = _copies_only_form(label) or not (nodes or operands.plain)
    inputs = () if formal else (*nodes, *operands.plain)
    edges = () if formal else _shared((*live, *[False] * len(operands.plain)))
    origin = Origin.CREATED if formal else Origin.OPERATION
    outputs = prediction.outputs
    several = prediction.packing is not Packing.TENSOR
    step = Node(cx.heap.epoch, origin, label, cx.now(), tracked, leaf_if_untracked(tracked), inputs, edges)
    if tracked is not False:
        _save(cx, step, prediction, saves)
    step.constants = _constants(arguments)
    results = []
    for output in outputs * 2 if prediction.packing is Packing.REPEATED else outputs:
        if output.alias is Alias.SELF and tensors:
            results.append(tensors[0])
            continue
        node = _output_node(cx, step, output, several, nodes, flows, operands.records)
        results.append(_output_tensor(cx, node, step, output, tensors, several))
    if step.operator.endswith(LOSS_ENDINGS):
        cx.log.add(Operation(step.at, step))
    if not several:
        return results[0]
    closed = prediction.packing is Packing.TUPLE
    return Tuple(Items(tuple(results), closed, len(results) if closed else 1), prediction.fields)


def _save(cx: Host, node: Node, prediction: Prediction, saves: Sequence[Tensor]) -> None:
    node.frees = prediction.frees
    # Autocast may hand the operator copies, which later writes do not touch.
    if node.requires_grad and node.at.mode.autocast is False:
        node.saved = tuple([(tensor.storage, tensor.node) for tensor in saves])
        for tensor in saves:
            if tensor.inference:
                cx.log.add(InferenceUse(node.at, "saved", tensor))


def _output_node(
    cx: Host, step: Node, output: Output, several: bool, nodes: list[Node], flows: list[Tri], records: Tri
) -> Node:
    tracked = both(step.requires_grad, output.differentiable)
    node = step
    if several:
        # The outputs share one step, so that a backward through any of them frees it for all.
        inputs, live = ((step,), (tracked,)) if tracked is not False else (step.inputs, None)
        node = Node(cx.heap.epoch, step.origin, step.label, cx.now(), tracked, None, inputs, live)
    elif tracked is not step.requires_grad:
        node.live = tuple(both(edge, output.differentiable) for edge in step.live)
    node.requires_grad, node.is_leaf = tracked, leaf_if_untracked(tracked)
    if tracked:
        node.grad_fn = output.grad_fn
    node.zero_gradient = output.gradient is Gradient.ZERO
    if tracked is False and node.inputs:
        if output.differentiable is False and any(source.requires_grad is not False for source in nodes):
            node.cut = Cut.DISCRETE
        elif records is False:
            wanted = any_of(
                both(source.requires_grad, flow) for source, flow in zip(nodes, flows, strict=True)
            )
            node.cut = None if wanted is False else Cut.MODE
    return node


def _output_tensor(
    cx: Host, node: Node, step: Node, output: Output, tensors: list[Tensor], several: bool
) -> Tensor:
    mode, alias = node.at.mode, output.alias
    dtype = output.dtype
    if mode.autocast is not False and alias is not Alias.VIEW and is_floating(dtype):
        dtype = "floating"
    device = tensors[0].meta.device if tensors else default_device(cx)
    meta = Meta(dtype, output.shape, output.contiguous, device)
    if alias is Alias.FRESH or not tensors:
        tensor = Tensor(cx.heap.epoch, node, meta)
        if output.saved and node.requires_grad and mode.autocast is not None:
            step.saved += ((tensor.storage, node),)
        return tensor
    source = tensors[0]
    certain = alias is Alias.VIEW
    tensor = Tensor(cx.heap.epoch, node, meta, source.storage if certain else None)
    tensor.inference = source.inference if certain or source.inference is mode.inference else None
    kind = ViewKind.ONE_OF_MANY if several else ViewKind.PLAIN
    if mode.records is not True:
        kind = ViewKind.UNTRACKED
        # A view made without gradients reports its base's flag, yet leads nowhere.
        base_flag = (source.view.base if source.view else source).node.requires_grad
        is_sure = certain and source.inference is False and (source.view is None or source.view.certain)
        node.requires_grad = either(node.requires_grad, base_flag if is_sure else both(base_flag, None))
        certain = certain and mode.records is False
    elif source.view is not None and source.view.kind is not ViewKind.PLAIN:
        kind = source.view.kind
    if source.view is None:
        tensor.view = View(source, certain, kind, node.at)
    else:
        tensor.view = View(source.view.base, certain and source.view.certain, kind, node.at)
    return Joiner(cx).tensors(source, tensor) if alias is Alias.SELF_OR_NEW else tensor


def _in_place(
    cx: Host,
    label: str,
    prediction: Prediction,
    tensors: list[Tensor],
    sources: list[Node],
    flows: list[Tri],
    saves: list[Tensor],
    arguments: Arguments | None,
) -> Value:
    target, output = tensors[0], prediction.outputs[0]
    flows = [both(flow, output.differentiable) for flow in flows] + [False] * (len(sources) - len(flows))
    constants = _constants(arguments)
    zeroes = label.endswith(".zero_") or (
        label.endswith((".fill_", "mul_", "mul__")) and constants[1:] == (0,)
    )
    node = write_in_place(cx, target, label, sources, flows, zeroes)
    if output.shape != target.meta.shape and label.endswith(
        ("squeeze_", "t_", "transpose_", "resize_", "as_")
    ):
        set_meta(cx, target, target.meta._replace(shape=output.shape, contiguous=None))
    if node is not None:
        _save(cx, node, prediction, [tensor for tensor in saves if tensor.storage is not target.storage])
        node.constants = constants
        node.zero_gradient = output.gradient is Gradient.ZERO
        if node.requires_grad and mode_of(cx).records:
            node.grad_fn = output.grad_fn if is_plainly_no_view(target) else None
            if output.saved:
                node.saved += ((target.storage, node),)
    return target
