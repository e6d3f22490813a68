"""Optimizers, `zero_grad` and gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import Final

from gradsight.domain.events import Clear, Clip, OptimizerGiven, Step
from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.tensors import RETAINS, Grad, Meta, Tensor
from gradsight.domain.values import (
    NO_ITEMS,
    NONE,
    REST,
    Const,
    Dict,
    Instance,
    Items,
    Kind,
    List,
    PossiblyUnbound,
    Tuple,
    Unknown,
    Value,
    external,
    options_of,
    present,
)
from gradsight.semantics.autograd.gradients import append_to_slot
from gradsight.semantics.autograd.modes import with_grad
from gradsight.semantics.escapes import havoc
from gradsight.semantics.host import (
    UNLISTED,
    Arguments,
    Host,
    add_marks,
    flag,
    given,
    invoke,
    invoke_method,
    new_list,
    perhaps,
    unknown,
)
from gradsight.semantics.nn.registration import scattered_around, tensors
from gradsight.semantics.nn.symbolic import note_trained, receiver_name
from gradsight.semantics.nn.unregistered import note_late_members
from gradsight.semantics.optim.unlisted import all_unlisted, unlisted_of
from gradsight.semantics.registry import (
    MODULE,
    OPTIMIZER,
    declare_class,
    function,
    method,
    package,
    required,
    stand_in,
)
from gradsight.semantics.sequences import items_of
from gradsight.semantics.tensors.state import created, grad_of, node_of, update_grads
from gradsight.semantics.tensors.writing import apply_gradients, note_write
from gradsight.trace.graph import SYMBOLIC
from gradsight.trace.paths import cuda_copy
from gradsight.trace.tri import Tri, both

declare_class(OPTIMIZER)
GROUPS: Final = "param_groups"
FUSED: Final = "fused"
CLEARED: Final = "cleared"
_AS_OPTIMIZER: Final = ("as an optimizer",)
_STEP_HOOKS: Final = "step hooks"
_DIFFERENTIABLE: Final = "differentiable"


def _listed(cx: Host, items: Items) -> tuple[dict[Tensor, Tri], bool]:
    """The tensors among the items, each with whether it certainly is one, and whether that is all."""
    found: dict[Tensor, Tri] = {}
    complete = True
    for item in items.values:
        for option in options_of(present(item)):
            if type(option) is Tensor and option.is_parameter is not None:
                found[option] = True if option is item else None
            else:
                complete = False
                if type(option) is Tensor:
                    found[option] = True if option is item and cuda_copy(option.node) else None
    return found, complete


def held_by(cx: Host, optimizer: Instance) -> tuple[dict[Tensor, Tri], bool]:
    groups = present(optimizer.slots.get(GROUPS, NONE))
    if type(groups) is not List:
        return {}, False
    found: dict[Tensor, Tri] = {}
    complete = not optimizer.escaped
    for group in map(present, groups.items.values):
        members = present(group.slots.get("params", NONE)) if type(group) is Dict else None
        more, whole = _listed(cx, members.items) if type(members) is List else ({}, False)
        found.update(more)
        complete &= whole
    for tensor, certain in list(found.items()):
        found.update({part: certain for part in tensor.all_parts() if optimizer in part.optimizers})
    return found, complete


def as_optimizer(cx: Host, value: Unknown) -> Instance:
    """The symbolic optimizer that an unknown value is. One that is only ever stepped may be a scheduler."""
    if _AS_OPTIMIZER not in value.slots:
        optimizer = value.slots[_AS_OPTIMIZER] = Instance(
            value.epoch, stand_in(OPTIMIZER, is_open=True), cx.now()
        )
        optimizer.name, optimizer.marks = receiver_name(cx), frozenset({SYMBOLIC, FUSED})
        optimizer.source = value.source
    found: Instance = value.slots[_AS_OPTIMIZER]
    return found


def is_optimizer(value: Value) -> bool:
    if type(value) is Unknown:
        return _AS_OPTIMIZER in value.slots
    return any(type(option) is Instance and option.is_a(OPTIMIZER) for option in options_of(value))


def _is_followed(held: dict[Tensor, Tri], complete: bool) -> bool:
    return complete and not any(tensor.escaped for tensor in held)


def with_unlisted(cx: Host, optimizer: Instance) -> tuple[dict[Tensor, Tri], bool]:
    """As `held_by`, with the tensor that stands for the rest."""
    held, complete = held_by(cx, optimizer)
    return held if _is_followed(held, complete) else {**held, unlisted_of(cx, optimizer): True}, complete


def _states(cx: Host, held: Iterable[Tensor]) -> tuple[tuple[Tensor, Node, Grad], ...]:
    return tuple((tensor, node_of(cx, tensor), grad_of(cx, tensor)) for tensor in held)


def _add_group(
    cx: Host, optimizer: Instance, source: Value, first: bool, options: Dict | None = None
) -> None:
    items = Items.of([source]) if type(source) is Tensor else items_of(cx, source)
    # `named_parameters()` may be given too.
    items = items._replace(values=tuple(_without_name(cx, item) for item in items.values))
    group = Dict(cx.heap.epoch)
    group.slots.update(options.slots if options else {})
    group.slots.update({"params": new_list(cx, items), REST: unknown(cx, kind=Kind.PLAIN)})
    invoke_method(cx, cx.load(optimizer, GROUPS), "append", group)
    found, complete = _listed(cx, items)
    note_trained(cx, list(found))
    for tensor in found:
        for candidate in tensor.candidates():
            cx.heap.annotate(candidate, "optimizers", (*candidate.optimizers, optimizer))
    for item in map(present, items.values):
        if type(item) is Unknown or _DIFFERENTIABLE in optimizer.marks:
            havoc(cx, [item], "an optimizer holds it")
    if _DIFFERENTIABLE in optimizer.marks:
        return  # it accepts tensors that are not leaves
    note_late_members(cx, found)
    held = tuple((t, node_of(cx, t), t.slots.get(RETAINS, False)) for t, certain in found.items() if certain)
    cx.log.add(OptimizerGiven(cx.now(), optimizer, held, complete, first and complete and not items.values))


def _without_name(cx: Host, item: Value) -> Value:
    inner = present(item)
    if type(inner) is Tuple and len(pair := inner.items.values) == 2:
        return PossiblyUnbound(pair[1]) if type(item) is PossiblyUnbound else pair[1]
    return item


@method(Instance, OPTIMIZER, "__init__")
def _construct(cx: Host, optimizer: Instance, arguments: Arguments) -> Value:
    state = Dict(cx.heap.epoch, external("dict"))
    for name, value in (
        (GROUPS, new_list(cx, NO_ITEMS)),
        ("state", state),
        ("defaults", unknown(cx, kind=Kind.PLAIN)),
    ):
        cx.heap.write(optimizer, name, value)
    if flag(cx, arguments, None, "fused", False) is not False:
        add_marks(cx, optimizer, FUSED)
    if "differentiable" in arguments.keywords and cx.truth(arguments.keywords["differentiable"]) is not False:
        add_marks(cx, optimizer, _DIFFERENTIABLE)
    source = arguments.get(0, "params") or unknown(cx)
    items = Items.of([source]) if type(source) is Tensor else items_of(cx, source)
    groups = [option for item in items.values for option in options_of(present(item)) if type(option) is Dict]
    for group in groups:
        _add_group(cx, optimizer, cx.subscript(group, Const("params")), False, group)
    if not groups or len(groups) < len(items.values):
        rest = items._replace(values=tuple(item for item in items.values if type(present(item)) is not Dict))
        _add_group(
            cx, optimizer, new_list(cx, rest._replace(fixed=min(rest.fixed, len(rest.values)))), not groups
        )
    return NONE


@method(Instance, OPTIMIZER, "add_param_group")
def _add_param_group(cx: Host, optimizer: Instance, arguments: Arguments) -> Value:
    group = required(arguments, 0, "param_group")
    _add_group(
        cx, optimizer, cx.subscript(group, Const("params")), False, group if type(group) is Dict else None
    )
    return NONE


def _clear(cx: Host, by: Instance, held: dict[Tensor, Tri], complete: bool, to_none: Tri) -> Value:
    at = cx.now()
    add_marks(cx, by, CLEARED)
    cx.log.add(Clear(at, _states(cx, held), complete, by))
    # Two optimizers are taken to hold different parameters, unless they are seen to share some.
    others = (
        group
        for other, group in cx.log.unlisted.items()
        if by.is_a(MODULE) or any(other in tensor.optimizers for tensor in held)
    )
    perhaps_too: dict[Tensor, Tri] = dict.fromkeys((cx.world.slots[UNLISTED], *others))
    update_grads(cx, perhaps_too | held, lambda grad: grad.after_clear(at, to_none))
    return NONE


def _sets_to_none(cx: Host, owner: Instance, arguments: Arguments) -> Tri:
    """torch 1.x leaves zeros unless it is told otherwise, and another library's optimizer may do either."""
    is_foreign = owner.is_a(OPTIMIZER) and owner.cls.open
    default = None if is_foreign else not cx.installed.is_older("torch", (2, 0))
    return flag(cx, arguments, 0, "set_to_none", default)


@method(Instance, OPTIMIZER, "zero_grad")
def _zero_grad(cx: Host, optimizer: Instance, arguments: Arguments) -> Value:
    return _clear(cx, optimizer, *with_unlisted(cx, optimizer), _sets_to_none(cx, optimizer, arguments))


@method(Instance, MODULE, "zero_grad")
def _zero_module(cx: Host, module: Instance, arguments: Arguments) -> Value:
    listing = tensors(module)
    held = {tensor: tensor.is_parameter for tensor in listing.names}
    held |= dict.fromkeys(scattered_around(listing.names))
    return _clear(cx, module, held, listing.complete, _sets_to_none(cx, module, arguments))


def _register_step_hook(when: str) -> None:
    def register(cx: Host, owner: Cell, arguments: Arguments) -> Value:
        append_to_slot(cx, owner, (_STEP_HOOKS, when), required(arguments, 0, "hook"))
        return unknown(cx, kind=Kind.PLAIN)

    method(Instance, OPTIMIZER, f"register_step_{when}_hook")(register)
    function(f"torch.optim.optimizer.register_optimizer_step_{when}_hook")(
        lambda cx, arguments: register(cx, cx.world, arguments)
    )


_register_step_hook("pre")
_register_step_hook("post")


def _run_step_hooks(cx: Host, optimizer: Instance, when: str) -> None:
    for owner in (cx.world, optimizer):
        if (_STEP_HOOKS, when) in owner.slots:
            for hook in items_of(cx, present(owner.slots[_STEP_HOOKS, when])).values:
                # It may have been removed since.
                perhaps(cx, None, partial(invoke, cx, present(hook), optimizer, unknown(cx), unknown(cx)))


def take_step(cx: Host, optimizer: Instance, by_scaler: bool = False) -> None:
    _run_step_hooks(cx, optimizer, "pre")
    held, complete = with_unlisted(cx, optimizer)
    states = _states(cx, held)
    cx.log.add(Step(cx.now(), states, complete, optimizer, by_scaler))
    # A fused step changes the parameters without their version counter noticing.
    counted = FUSED not in optimizer.marks
    for tensor, _, grad in states:
        if counted and grad.present is not False:
            note_write(cx, tensor, "step", both(grad.present, held[tensor]))
    apply_gradients(cx, {tensor: held[tensor] for tensor, _, grad in states if grad.present is not False})
    _run_step_hooks(cx, optimizer, "post")


@method(Instance, OPTIMIZER, "step")
def _step(cx: Host, optimizer: Instance, arguments: Arguments) -> Value:
    closure, loss = given(arguments.get(0, "closure")), NONE
    for _ in range(2 if closure and optimizer.is_a("torch.optim.LBFGS") else 1):
        if closure is not None:
            loss = with_grad(cx, True, "step", lambda: invoke(cx, closure))  # type: ignore[assignment]
        take_step(cx, optimizer)
    return loss


method(Instance, OPTIMIZER, "state_dict", "load_state_dict", "__setstate__")(
    lambda cx, *_: unknown(cx, "it is an optimizer's state", Kind.BATCH)
)


@package("torch.optim.lr_scheduler")
def _scheduler(cx: Host, name: str, arguments: Arguments) -> Value:
    return unknown(cx, kind=Kind.PLAIN)


def _unlisted_for(cx: Host, clipped: dict[Tensor, Tri]) -> list[Tensor]:
    """Those of the optimizers that most likely hold the clipped parameters."""
    holding = {optimizer for tensor in clipped for optimizer in tensor.optimizers}
    groups = cx.log.unlisted
    return (
        [unlisted_of(cx, optimizer) for optimizer in sorted(holding, key=lambda one: one.at.time)]
        or [group for optimizer, group in groups.items() if CLEARED in optimizer.marks]
        or list(groups.values())
        or all_unlisted(cx)
    )


@function(*(f"torch.nn.utils.clip_grad_{stem}" for stem in ("norm_", "norm", "value_")))
def clip(cx: Host, arguments: Arguments) -> Value:
    source = required(arguments, 0, "parameters")
    found, complete = _listed(cx, Items.of([source]) if type(source) is Tensor else items_of(cx, source))
    unlisted = () if _is_followed(found, complete) else _unlisted_for(cx, found)
    only_measures = (arguments.get(1, "max_norm") or arguments.get(1, "clip_value")) == Const(math.inf)
    cx.log.add(Clip(cx.now(), _states(cx, (*found, *unlisted)), complete, only_measures))
    return created(cx, "torch.nn.utils.clip_grad_norm_", Meta("floating", (), True, None))
