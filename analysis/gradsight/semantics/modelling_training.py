"""The helpers of `gradsight.modelling` that handle all of a module's parameters or layers at once."""

from __future__ import annotations

from gradsight.domain.events import DdpForward, DdpWrapped
from gradsight.domain.tensors import UNKNOWN_META, Tensor
from gradsight.domain.values import NONE, Instance, Items, PossiblyUnbound, Tuple, Value, options_of, present
from gradsight.semantics.escapes import havoc_flag
from gradsight.semantics.host import Arguments, Host, as_str, invoke, invoke_method, unknown
from gradsight.semantics.modelling import HELPERS
from gradsight.semantics.nn.parallel import DDP, awaited_by_ddp
from gradsight.semantics.nn.registration import is_module, modules, tensors
from gradsight.semantics.optim.optimizers import held_by
from gradsight.semantics.registry import OPTIMIZER, NotModelled, function, new_instance, required
from gradsight.semantics.sequences import items_of
from gradsight.semantics.tensors.state import cut_node, node_of, set_node, tensor_of
from gradsight.semantics.tensors.writing import set_requires_grad
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import Tri


def _module(arguments: Arguments) -> Instance:
    module = required(arguments, 0)
    if type(module) is not Instance or not is_module(module):
        raise NotModelled
    return module


def _held(cx: Host, optimizers: list[Value]) -> tuple[dict[Tensor, Tri], bool]:
    """Their parameters, each with whether it certainly is one, and whether that is all."""
    found: dict[Tensor, Tri] = {}
    complete = True
    for optimizer in optimizers:
        options = options_of(present(optimizer))
        for option in options:
            is_known = type(option) is Instance and option.is_a(OPTIMIZER)
            held, whole = held_by(cx, option) if is_known and type(option) is Instance else ({}, False)
            found.update(held if len(options) == 1 else dict.fromkeys(held))
            complete &= whole
    return found, complete


class _Saved(Value):
    """What one helper hands to another through the model."""

    __slots__ = ("flags", "modes")

    def __init__(self, flags: dict[Tensor, Tri], modes: dict[Instance, Value]) -> None:
        self.flags, self.modes = flags, modes


def _saved(arguments: Arguments) -> list[_Saved]:
    return [option for option in options_of(required(arguments, 0)) if type(option) is _Saved]


@function(f"{HELPERS}.held_parameters")
def _held_parameters(cx: Host, arguments: Arguments) -> Value:
    held, complete = _held(cx, [required(arguments, 0)])
    values: list[Value] = [tensor if sure else PossiblyUnbound(tensor) for tensor, sure in held.items()]
    rest = [] if complete else [PossiblyUnbound(unknown(cx, "an optimizer that is not known holds it"))]
    return Tuple(Items.of([*values, *rest], complete))


@function(f"{HELPERS}.freeze_others")
def _freeze_others(cx: Host, arguments: Arguments) -> Value:
    """Freezes what the other optimizers hold and this one does not. Gives the flags for `restore_flags`."""
    own, knows_own = _held(cx, [required(arguments, 1)])
    every, knows_all = _held(cx, list(items_of(cx, required(arguments, 2)).values))
    if not knows_all:
        every = {**dict.fromkeys(tensors(_module(arguments)).names), **every}
    flags = {tensor: tensor.node.requires_grad for tensor in every if not own.get(tensor)}
    for tensor in flags:
        if every[tensor] and knows_own and tensor not in own:
            set_requires_grad(cx, tensor, False, "module")
        elif flags[tensor]:
            havoc_flag(cx, tensor, "`toggle_optimizer` may have frozen it")
    return _Saved(flags, {})


@function(f"{HELPERS}.restore_flags")
def _restore_flags(cx: Host, arguments: Arguments) -> Value:
    for saved in _saved(arguments):
        for tensor, flag in saved.flags.items():
            set_requires_grad(cx, tensor, flag, "module")
    return NONE


@function(f"{HELPERS}.keeping_flags")
def _keeping_flags(cx: Host, arguments: Arguments) -> Value:
    """Calls a function that makes optimizers. An unknown factory in it is taken to freeze nothing."""
    before = {tensor: node_of(cx, tensor) for tensor in tensors(_module(arguments)).names}
    result = invoke(cx, required(arguments, 1))
    for tensor, node in before.items():
        if tensor.node.origin is Origin.UNKNOWN and tensor.node.inputs == (node,):
            set_node(cx, tensor, node)
    return result


@function(f"{HELPERS}.training_flags")
def _training_flags(cx: Host, arguments: Arguments) -> Value:
    members = modules(_module(arguments)).names
    return _Saved({}, {member: member.slots["training"] for member in members if "training" in member.slots})


@function(f"{HELPERS}.restore_training")
def _restore_training(cx: Host, arguments: Arguments) -> Value:
    for saved in _saved(arguments):
        for member, mode in saved.modes.items():
            cx.heap.write(member, "training", mode)
    return NONE


@function(f"{HELPERS}.eval_for_a_while")
def _eval_for_a_while(cx: Host, arguments: Arguments) -> Value:
    """Leaves no "eval" mark, which rules take as the author's sign that a part is not meant to train."""
    module = _module(arguments)
    unmarked = [member for member in modules(module).names if "eval" not in member.marks]
    invoke_method(cx, module, "eval")
    for member in unmarked:
        cx.heap.annotate(member, "marks", member.marks - {"eval"})
    return NONE


@function(f"{HELPERS}.ddp_wrapper")
def _ddp_wrapper(cx: Host, arguments: Arguments) -> Value:
    """The wrapper does not register the module, so that parameters keep the names that the user knows."""
    module, wrapper = _module(arguments), new_instance(cx, DDP)
    finds_unused, is_static = cx.truth(required(arguments, 1)), cx.truth(required(arguments, 2))
    cx.log.add(DdpWrapped(cx.now(), wrapper, module, awaited_by_ddp(module), finds_unused, is_static))
    return wrapper


@function(f"{HELPERS}.ddp_forward")
def _ddp_forward(cx: Host, arguments: Arguments) -> Value:
    if type(wrapper := required(arguments, 0)) is Instance:
        cx.log.add(DdpForward(cx.now(), wrapper, cx.truth(required(arguments, 1))))
    return NONE


@function(f"{HELPERS}.without_gradient")
def _without_gradient(cx: Host, arguments: Arguments) -> Value:
    """What a collective gives: a tensor of another shape, with a dead edge to the local one."""
    local = tensor_of(cx, required(arguments, 1))
    if local is None:
        return unknown(cx)
    node = cut_node(cx, as_str(required(arguments, 0)) or "", Cut.COPY, (node_of(cx, local),))
    return Tensor(cx.heap.epoch, node, UNKNOWN_META._replace(dtype=local.meta.dtype))


@function(f"{HELPERS}.parameters_to_train")
def _parameters_to_train(cx: Host, arguments: Arguments) -> Value:
    """Those that require grad. If none does, all: the step still changes nothing, and rules can say why."""
    items = items_of(cx, invoke_method(cx, _module(arguments), "parameters"))
    flags = [
        (item, one.node.requires_grad if type(one := present(item)) is Tensor else None)
        for item in items.values
    ]
    kept = [item if flag else PossiblyUnbound(item) for item, flag in flags if flag is not False]
    return Tuple(Items.of(kept, items.closed) if kept else items)
