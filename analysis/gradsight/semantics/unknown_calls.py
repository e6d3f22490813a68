"""Calls of values of unknown type, which may be used as only a tensor, a module or an optimizer can be."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Final

from gradsight.domain.events import FlagWrite, IneffectiveFlagWrite, MissingGrad, OptimizerGiven, Step
from gradsight.domain.graph import Node
from gradsight.domain.points import TimeRange
from gradsight.domain.tensors import Grad, Tensor
from gradsight.domain.values import (
    NONE,
    TRUE,
    TRUTH,
    Bound,
    Const,
    Dict,
    Function,
    Instance,
    Items,
    Kind,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    Wrapper,
    module_of,
    present,
)
from gradsight.semantics.autograd.backward import backward_on_number
from gradsight.semantics.escapes import SETTINGS, havoc, opaque_result, pure_result, reachable
from gradsight.semantics.host import (
    HIDDEN_BACKWARD,
    Arguments,
    Host,
    invoke_method,
    mark_escaped,
    mode_of,
    scalar,
    unknown,
)
from gradsight.semantics.nn.registration import (
    IS_MEMBER,
    IS_MODULE,
    SCATTERED,
    is_module,
    scattered_around,
    tensors,
)
from gradsight.semantics.nn.symbolic import IS_ITEM, as_module, assume_trainable, receiver_name
from gradsight.semantics.operators.predict import knows
from gradsight.semantics.optim.optimizers import as_optimizer, is_optimizer, take_step
from gradsight.semantics.optim.scaler import as_scaler, scaler_behind
from gradsight.semantics.optim.unlisted import havoc_unlisted, update_unlisted
from gradsight.semantics.plain_calls import (
    is_callback,
    is_used,
    library_result,
    report_result,
    unfollowed_result,
)
from gradsight.semantics.registry import MODULE, OPTIMIZER
from gradsight.semantics.sequences import iterator_over, part_of
from gradsight.semantics.tensors.state import (
    GROUP,
    as_tensor,
    may_be_tensor,
    provenance,
    tensor_of,
    undecided_node,
)
from gradsight.semantics.unknown_attributes import AMBIGUOUS_METHODS

_MOVES: Final = frozenset({"to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "pin_memory"})
_LOGGING: Final = frozenset(
    "format info debug warning error exception set_description set_postfix add_graph watch".split()
)
_READ_ONLY: Final = _LOGGING | frozenset(
    "size dim numel keys items values get train eval state_dict startswith endswith lower upper split "
    "strip replace set_epoch get_last_lr __len__".split()
)
_IS_BUILT: Final = ("is built",)  # by a class or factory that was itself looked up at run time
_IS_CALLED: Final = ("is called",)
_IS_ENGINE: Final = ("is an engine",)
_SCALED_BY: Final = ("scaled by",)  # of the result of `x.scale(loss)`: `x` and the loss
_TRAINER_MEMBERS: Final = ("step", "zero_grad", "parameters", "train", "param_groups")


def _parameters(cx: Host, owner: Unknown, named: bool) -> Value | None:
    """Of a part of a symbolic module that has no group of its own, such as `model.layers[index]`."""
    if type(owner.inside) is not Instance or GROUP not in owner.inside.slots:
        return None
    listed = tensors(owner.inside).names
    groups = [one for one in listed if one.is_group or (one.holder and SCATTERED in one.holder.marks)]
    groups += scattered_around(listed)
    items = (Tuple.of(scalar(cx, Kind.STR), group) if named else group for group in groups)
    return iterator_over(cx, Items(tuple(map(PossiblyUnbound, items)), False, 0), "parameters")


def _submodules(cx: Host, owner: Unknown, arguments: Arguments, named: bool) -> Value | None:
    if owner.kind is not Kind.ANY or arguments.values():
        return None
    module = part_of(cx, owner)
    module.slots[IS_MODULE] = TRUE
    item = Tuple.of(scalar(cx, Kind.STR), module) if named else module
    return iterator_over(cx, Items((item,), False, 0), "modules")


def _backward(cx: Host, owner: Unknown, arguments: Arguments) -> Value | None:
    if _SCALED_BY in owner.slots:
        scaler, loss = owner.slots[_SCALED_BY]
        scaled = invoke_method(cx, as_scaler(cx, scaler, has_scaled=True), "scale", loss)
        return cx.call(cx.load(scaled, "backward"), arguments)
    if owner.kind is Kind.FLOAT and owner.node is not None:
        backward_on_number(cx, owner)
        return NONE
    if may_be_tensor(owner) and (owner.tensor is not None or not arguments.positional):
        return cx.call(cx.load(as_tensor(cx, owner), "backward"), arguments)
    if owner.node is None and len(arguments.positional) == 1 and not arguments.keywords:
        return _backward_by_engine(cx, owner, arguments.positional[0])
    return None


def _backward_by_engine(cx: Host, engine: Unknown, value: Value) -> Value | None:
    """As in `accelerator.backward(loss)`."""
    node = provenance(cx, value)
    if node is None or node.requires_grad is False or not node.inputs or not (loss := tensor_of(cx, value)):
        return None
    engine.slots[_IS_ENGINE] = TRUE
    return invoke_method(cx, loss, "backward")


def _step(cx: Host, owner: Unknown, arguments: Arguments) -> Value | None:
    if arguments.values() or owner.kind is not Kind.ANY or _IS_ENGINE in owner.slots:
        return None  # an engine's step may clear the gradients too
    take_step(cx, as_optimizer(cx, owner))
    return NONE


def _zero_grad(cx: Host, owner: Unknown, arguments: Arguments) -> Value:
    if owner.inside is not None:
        havoc(cx, [owner.inside], "some part of it, which is not known, was cleared")
    is_model = IS_MODULE in owner.slots or _IS_CALLED in owner.slots or "train" in owner.slots
    receiver = (is_model and as_module(cx, owner, receiver_name(cx))) or as_optimizer(cx, owner)
    return cx.call(cx.load(receiver, "zero_grad"), arguments)


def _scale(cx: Host, owner: Unknown, arguments: Arguments) -> Value | None:
    """Other objects have a `scale` too. A backward on the result shows that this one is a scaler."""
    if owner.kind is not Kind.ANY or len(values := arguments.values()) != 1 or not may_be_tensor(values[0]):
        return None
    result = unfollowed_result(cx, "scale", values)
    assert isinstance(result, Unknown)
    result.slots[_SCALED_BY] = owner, values[0]
    return result


def _moved(cx: Host, owner: Unknown, name: str, arguments: Arguments) -> Value:
    """A tensor gives a copy or itself, and a module itself."""
    if owner.tensor is not None and owner.kind is Kind.ANY:
        return cx.call(cx.load(as_tensor(cx, owner), name), arguments)
    if owner.kind is Kind.ANY:
        moved = part_of(cx, owner)
        if (
            owner.node is not None
            and owner.node.requires_grad is not None
            and name in ("to", "cuda", "cpu", "float")
        ):
            return cx.call(cx.load(as_tensor(cx, owner), name), arguments)
        moved.module = owner
        return moved
    if owner.tensor is not None and owner.tensor.slots["node"].requires_grad is not False:
        return cx.call(cx.load(as_tensor(cx, owner), name), arguments)
    moved = part_of(cx, owner)
    moved.kind = Kind.BATCH
    return moved


_METHODS: Final[dict[str, Callable[[Host, Unknown, Arguments], Value | None]]] = {
    "backward": _backward,
    "step": _step,
    "zero_grad": _zero_grad,
    "scale": _scale,
    "parameters": lambda cx, owner, _: _parameters(cx, owner, False),
    "children": lambda cx, owner, arguments: _submodules(cx, owner, arguments, False),
    "named_children": lambda cx, owner, arguments: _submodules(cx, owner, arguments, True),
    "modules": lambda cx, owner, arguments: _submodules(cx, owner, arguments, False),
    "named_modules": lambda cx, owner, arguments: _submodules(cx, owner, arguments, True),
    "named_parameters": lambda cx, owner, _: _parameters(cx, owner, True),
}


def _is_trainer_part(value: Value) -> bool:
    """Whether it has been used as a model or an optimizer, or may hold one."""
    if type(value) is Unknown:
        return module_of(value) is not None or not value.slots.keys().isdisjoint(_TRAINER_MEMBERS)
    if type(value) is Union:
        return any(map(_is_trainer_part, value.options))
    if type(value) is Instance:
        return SETTINGS not in value.marks
    return type(value) in (Bound, Wrapper, Function)


def _is_measurement(value: Value) -> bool:
    """A number from a tensor, or text that is put together at run time."""
    if type(value) is Dict:
        return any(_is_measurement(present(held)) for held in value.slots.values() if type(held) is not Dict)
    return type(value) is Unknown and value.kind in (Kind.FLOAT, Kind.STR)


def _only_reports(callee: Value | None, values: list[Value]) -> bool:
    """A call such as `writer.add_scalar("loss", value, step)`, whose receiver shows no sign of training."""
    receiver = callee.attribute[0] if type(callee) is Unknown and callee.attribute else None
    if type(callee) is Unknown and callee.inside is not None and receiver is None:
        return False  # a method of the trainer itself
    return not (receiver is not None and _is_trainer_part(receiver)) and any(map(_is_measurement, values))


def note_unfollowed_call(cx: Host, values: list[Value], callee: Value | None = None) -> bool:
    """Records what the call may do to unlisted gradients. Returns whether it may be a forward pass."""
    is_dropped = cx.site.node is cx.dropped
    is_own_method = type(callee) is Unknown and callee.inside is not None and callee.attribute is None
    if any(map(_is_trainer_part, values)) or (is_dropped and is_own_method):
        havoc_unlisted(cx)
        return False
    if not any(map(may_be_tensor, values)):
        if not (is_dropped and _only_reports(callee, values)):
            havoc_unlisted(cx)
        return False
    if is_dropped or type(callee) is not Unknown or callee.attribute is not None or is_own_method:
        update_unlisted(cx, Grad.after_unseen_backward)
    return not is_dropped


def _computed_node(cx: Host, reason: str, sources: list[Node]) -> Node:
    """It has an input even if none is known, which tells it from a value that was only handed in."""
    return undecided_node(cx, reason, sources or [undecided_node(cx, reason, ())])


def forward_pass(cx: Host, reason: str, values: list[Value]) -> Value:
    """Of a model that is not followed, which leaves the flags of its inputs alone."""
    nodes = [node for value in reachable(cx, values) if (node := provenance(cx, value))]
    if any(node.is_leaf is not True for node in nodes):
        cx.heap.write(cx.world, HIDDEN_BACKWARD, TimeRange.of(cx.now()))
    cx.log.mark_escaped(nodes)
    return unknown(cx, reason, node=_computed_node(cx, reason, nodes))


def _note_called(cx: Host, callee: Unknown) -> None:
    """No tensor can be called, so a flag that was set on it was set on a module."""
    for write in cx.log.of(FlagWrite) if callee.tensor is not None else ():
        if write.tensor is callee.tensor and write.spelling == "attribute":
            cx.log.add(IneffectiveFlagWrite(write.at, callee, "requires_grad", write.value, None))


def _is_model_or_callback(value: Value) -> bool:
    return is_callback(value) or (type(value) is Instance and (value.is_a(MODULE) or value.is_a(OPTIMIZER)))


def _only_reads(name: str, values: list[Value]) -> bool:
    """`model.train(mode)` does, and `trainer.train(model, loader)` does not."""
    if name in ("train", "eval"):
        return len(values) <= 1 and not any(type(v) is Tensor or _is_model_or_callback(v) for v in values)
    return name in _LOGGING or (name in _READ_ONLY and not any(map(_is_model_or_callback, values)))


def _is_data(value: Value) -> bool:
    """Whether it is known to be a tensor or to come from one, as a configuration object is not."""
    if type(value) is Unknown:
        return may_be_tensor(value) and bool(value.kind is Kind.BATCH or value.tensor or value.node)
    return type(value) is Tensor or (type(value) is Union and any(map(_is_data, value.options)))


def _runs_part_of_model(cx: Host, callee: Unknown, values: list[Value]) -> bool:
    """As `model.encoder(x)` does. Any other method of a model that is not followed may change it."""
    if type(callee.inside) is not Instance or GROUP not in callee.inside.slots:
        return False
    return is_used(cx) and any(map(_is_data, values)) and not any(map(_is_model_or_callback, values))


def _call_plain(cx: Host, callee: Unknown, name: str, values: list[Value]) -> Value:
    """The callee was taken for data, a setting or a plain library's object. Its use may show otherwise."""
    kind = Kind.BATCH if callee.kind is Kind.BATCH else Kind.PLAIN
    label = name or "a call"
    if name in _LOGGING:
        return report_result(cx, label, [callee, *values], kind)
    if any(map(is_module, values)) or (not name and any(map(_is_model_or_callback, values))):
        return opaque_result(cx, _why_unknown(cx, callee), values)  # as a decorator, or `hparams.freeze(net)`
    if kind is Kind.BATCH and any(map(may_be_tensor, values)):
        return pure_result(cx, callee.reason, values)
    if not name and is_used(cx) and any(map(_is_data, values)):
        return unfollowed_result(cx, label, values)  # a model that was looked up by its name
    return library_result(cx, label, [callee, *values], kind)


def _called_module(cx: Host, callee: Unknown, arguments: Arguments) -> Instance | None:
    """The symbolic module that is being called, if the callee is one."""
    called = getattr(cx.site.node, "func", None)
    name = cx.site.at(called).text if isinstance(called, ast.Name | ast.Attribute) else None
    original = callee
    while type(original.module) is Unknown:
        original = original.module
    is_used_as_one = (
        original.slots.get(IS_MODULE) is TRUE or "zero_grad" in original.slots or IS_ITEM in original.slots
    )
    if IS_MEMBER in original.slots and is_used(cx) and any(map(_is_data, arguments.values())):
        is_used_as_one = True
    module = as_module(cx, callee, name) if is_used_as_one else module_of(callee)
    if module is not None and is_optimizer(original):
        mark_escaped(cx, as_optimizer(cx, original))  # it was taken for one when it was cleared
    # Beside a model that is being trained, such an object is as likely a transform, a metric or a loss.
    is_only_candidate = not any((cx.log.of(OptimizerGiven), cx.log.of(Step), mode_of(cx).assumed))
    if _IS_BUILT in original.slots and is_only_candidate and any(map(_is_data, arguments.values())):
        module = as_module(cx, callee, name)
        group = module.slots[GROUP] if module is not None else None
        if module is not None and group and group.node is group.created:
            assume_trainable(cx, module)
    return module


def call_unknown(cx: Host, callee: Unknown, arguments: Arguments) -> Value:
    cx.options.called.add(callee.source)
    if (module := _called_module(cx, callee, arguments)) is not None:
        return cx.call(module, arguments)
    owner, name = callee.attribute or (None, "")
    values = arguments.values()
    if owner is not None:
        if (scaler := scaler_behind(cx, owner, name, values)) is not None:
            return cx.call(cx.load(scaler, name), arguments)
        if name in _METHODS and (result := _METHODS[name](cx, owner, arguments)) is not None:
            return result
        if name in _MOVES and (may_be_tensor(owner) or owner.kind is Kind.PLAIN):
            return _moved(cx, owner, name, arguments)
        if owner.tensor is not None and name in AMBIGUOUS_METHODS and knows(f"torch.Tensor.{name}"):
            return (
                invoke_method(cx, as_tensor(cx, owner), name, *values)
                if not arguments.keywords
                else pure_result(cx, callee.reason, [owner, *values])
            )
        if name not in _READ_ONLY:
            for key in [
                key for key, held in owner.slots.items() if type(held) is Unknown and TRUTH in held.slots
            ]:
                cx.heap.write(owner.slots[key], TRUTH, None)
    if callee.kind is not Kind.ANY:
        return _call_plain(cx, callee, name, values)
    reason = _why_unknown(cx, callee)
    if name in ("size", "dim"):
        return unknown(cx, kind=Kind.PLAIN)
    if owner is not None and _only_reads(name, values):
        return owner if name in ("train", "eval") else part_of(cx, owner, reason)
    if _runs_part_of_model(cx, callee, values):
        return pure_result(cx, reason, [callee, *values])
    for value in values if name.startswith("assert") or callee.inside is not None else ():
        if type(value) is MissingGrad:  # a test may expect the None
            value.read.guarded = True
    _note_called(cx, callee)
    callee.slots[_IS_CALLED] = TRUE
    hidden = [unknown(cx)] if arguments.more_keywords else []
    is_forward = note_unfollowed_call(cx, values + hidden, callee)
    if is_forward and callee.from_caller and all(may_be_tensor(v) or isinstance(v, Const) for v in values):
        # What a caller passes in, and is called on tensors, is taken for a model.
        return forward_pass(cx, reason, values)
    # A method is given its object too.
    result = opaque_result(
        cx,
        reason,
        [callee, *values, *([owner] if owner and owner.is_new and name != "load_state_dict" else [])],
    )
    parts = [value for value in values if type(value) is Unknown and _IS_BUILT in value.slots]
    computes = is_forward and any(may_be_tensor(value) and value not in parts for value in values + hidden)
    if type(result) is Unknown and computes and result.node is None:
        result.node = _computed_node(cx, reason, [])
    elif type(result) is Unknown and not (computes or owner or callee.from_caller):
        result.slots[_IS_BUILT] = TRUE
    return result


def _why_unknown(cx: Host, callee: Unknown) -> str:
    called = getattr(cx.site.node, "func", None)
    text = cx.site.at(called).text if called is not None else ""
    subject = f"`{text}`" if 0 < len(text) <= 40 and "\n" not in text else "a call"
    return f"it comes from {subject}, which is not followed" + (
        f": {callee.reason}" if 0 < len(callee.reason) < 90 and "which is not" not in callee.reason else ""
    )
