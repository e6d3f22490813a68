"""Calls of values of unknown type, which may be used as only a tensor, a module or an optimizer can be."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Final

from gradsight.domain.events import FlagWrite, IneffectiveFlagWrite, MissingGrad
from gradsight.domain.graph import Node
from gradsight.domain.joins import kind_of
from gradsight.domain.points import TimeRange
from gradsight.domain.tensors import GRAD, UNKNOWN_GRAD, UNKNOWN_META, Tensor
from gradsight.domain.values import (
    NONE,
    TRUE,
    TRUTH,
    Bound,
    Const,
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
)
from gradsight.semantics.autograd.backward import backward_on_number
from gradsight.semantics.autograd.gradients import havoc_unseen_gradients
from gradsight.semantics.escapes import SETTINGS, havoc, opaque_result, pure_result, reachable
from gradsight.semantics.host import (
    HIDDEN_BACKWARD,
    UNSEEN_PARAMETERS,
    Arguments,
    Host,
    invoke_method,
    scalar,
    unknown,
)
from gradsight.semantics.nn.registration import IS_MODULE, is_module
from gradsight.semantics.operators.predict import knows
from gradsight.semantics.optim.optimizers import clear_gradients, take_step
from gradsight.semantics.optim.scaler import scaler_behind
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
    SUMMARY,
    as_tensor,
    may_be_tensor,
    provenance,
    tensor_of,
    undecided_node,
    update_grad,
)
from gradsight.semantics.unseen_attributes import (
    AMBIGUOUS_METHODS,
)
from gradsight.trace.graph import Origin

_MOVES: Final = frozenset({"to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "pin_memory"})
_LOGGING: Final = frozenset(
    "format info debug warning error exception set_description set_postfix add_graph watch".split()
)
_READ_ONLY: Final = _LOGGING | frozenset(
    "size dim numel keys items values get train eval state_dict startswith endswith lower upper split "
    "strip replace set_epoch get_last_lr __len__".split()
)
_IS_ENGINE: Final = ("is an engine",)
_TRAINER_MEMBERS: Final = ("step", "zero_grad", "parameters", "train", "param_groups")
_MAY_CLEAR: Final = re.compile(r"zero|reset|clear|grad|hook|call|event|fire|trigger|run|optim|^on_|^$")


def _parameters(cx: Host, owner: Unknown, named: bool) -> Value:
    inside = owner.inside
    summary = inside.slots.get(SUMMARY) if type(inside) is Instance else None
    if summary is None and inside is not None:
        havoc(cx, [inside], "some of its parameters were reached in a way that is not followed")

    def parameter() -> Value:
        if summary is not None:
            return summary  # type: ignore[no-any-return]
        node = Node(
            cx.heap.epoch,
            Origin.UNKNOWN,
            "it is a parameter of a module that is not known",
            cx.now(),
            None,
            True,
        )
        node.source = owner.source
        tensor = Tensor(cx.heap.epoch, node, UNKNOWN_META)
        tensor.is_parameter, tensor.escaped, tensor.summary = None, True, True
        tensor.slots[GRAD] = UNKNOWN_GRAD
        return tensor

    item = Tuple.of(scalar(cx, Kind.STR), parameter()) if named else parameter()
    return iterator_over(
        cx, Items((item if summary is None else PossiblyUnbound(item),), False, 0), "parameters"
    )


def _submodules(cx: Host, owner: Unknown, arguments: Arguments, named: bool) -> Value | None:
    if owner.kind is not Kind.ANY or arguments.values():
        return None
    module = part_of(cx, owner)
    module.slots[IS_MODULE] = TRUE
    item = Tuple.of(scalar(cx, Kind.STR), module) if named else module
    return iterator_over(cx, Items((item,), False, 0), "modules")


def _backward(cx: Host, owner: Unknown, arguments: Arguments) -> Value | None:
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
    take_step(cx, owner)
    return NONE


def _zero_grad(cx: Host, owner: Unknown, arguments: Arguments) -> Value:
    if owner.inside is not None:
        havoc(cx, [owner.inside], "some part of it, which is not known, was cleared")
    return clear_gradients(cx, owner, {}, False, None)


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
        return not value.slots.keys().isdisjoint(_TRAINER_MEMBERS)
    if type(value) is Union:
        return any(map(_is_trainer_part, value.options))
    if type(value) is Instance:
        return SETTINGS not in value.marks
    return type(value) in (Bound, Wrapper, Function)


def _only_reports(callee: Value | None, name: str, values: list[Value]) -> bool:
    """A call such as `writer.add_scalar("loss", value, step)`, whose receiver shows no sign of training."""
    receiver = callee.attribute[0] if type(callee) is Unknown and callee.attribute else None
    if receiver is None and type(callee) is Unknown and callee.inside is not None:
        return False  # a method of the trainer itself
    if _MAY_CLEAR.search(name) or (receiver is not None and _is_trainer_part(receiver)):
        return False
    shown = (Kind.STR, Kind.FLOAT, Kind.INT) if receiver is not None else (Kind.STR,)
    return any(kind_of(value) in shown for value in values)


def note_unfollowed_call(cx: Host, name: str, values: list[Value], callee: Value | None = None) -> bool:
    """Forgets what the call may do to the gradients of unseen models. Tells whether it is a forward pass."""
    takes_tensors = any(map(may_be_tensor, values))
    trains = any(map(_is_trainer_part, values)) or "backward" in name or "step" in name
    if not trains and cx.site.node is cx.dropped and _only_reports(callee, name, values):
        return False
    if trains or not takes_tensors:
        havoc_unseen_gradients(cx)
        return False
    if cx.site.node is cx.dropped:
        update_grad(cx, cx.world.slots[UNSEEN_PARAMETERS], lambda grad: grad.after_unseen_backward())
        return False
    return True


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
    if type(callee.inside) is not Instance or SUMMARY not in callee.inside.slots:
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


def call_unknown(cx: Host, callee: Unknown, arguments: Arguments) -> Value:
    owner, name = callee.attribute or (None, "")
    values = arguments.values()
    if owner is not None:
        is_plain_step = name == "step" and not values
        if not is_plain_step and (scaler := scaler_behind(cx, owner, name)) is not None:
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
    for value in values if "assert" in callee.reason + name else ():
        if type(value) is MissingGrad:  # a test may expect the None
            value.read.guarded = True
    _note_called(cx, callee)
    hidden = [unknown(cx)] if arguments.more_keywords else []
    is_forward = note_unfollowed_call(cx, name, values + hidden, callee)
    if is_forward and callee.from_caller and all(may_be_tensor(v) or isinstance(v, Const) for v in values):
        # What a caller passes in, and is called on tensors, is taken for a model.
        return forward_pass(cx, reason, values)
    result = opaque_result(cx, reason, [callee, *values])
    if is_forward and type(result) is Unknown and result.node is None:
        result.node = _computed_node(cx, reason, [])
    return result


def _why_unknown(cx: Host, callee: Unknown) -> str:
    called = getattr(cx.site.node, "func", None)
    text = cx.site.at(called).text if called is not None else ""
    subject = f"`{text}`" if 0 < len(text) <= 40 and "\n" not in text else "a call"
    return f"it comes from {subject}, which is not followed" + (
        f": {callee.reason}" if 0 < len(callee.reason) < 90 and "which is not" not in callee.reason else ""
    )
