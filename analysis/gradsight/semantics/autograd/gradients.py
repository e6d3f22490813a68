"""`.grad`, `retain_grad()` and hooks."""

from __future__ import annotations

from gradsight.domain.events import GradRead, HookRegistered, MissingGrad
from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.tensors import GRAD_VALUE, HOOKS, RETAINS, Grad, Tensor
from gradsight.domain.values import NO_ITEMS, NONE, Items, Kind, Tuple, Union, Value, present
from gradsight.semantics.escapes import havoc
from gradsight.semantics.host import Arguments, Host, is_none, mark_escaped, unknown
from gradsight.semantics.optim.unlisted import havoc_unlisted, may_be_unlisted, update_unlisted
from gradsight.semantics.registry import getter, method, required
from gradsight.semantics.tensors.conversions import TENSOR
from gradsight.semantics.tensors.state import grad_of, node_of, tensor_of, update_grad
from gradsight.trace.graph import Origin
from gradsight.trace.tri import negate


@getter(Tensor, TENSOR, "grad")
def _read(cx: Host, tensor: Tensor) -> Value:
    node, grad = node_of(cx, tensor), grad_of(cx, tensor)
    if may_be_unlisted(cx, tensor):
        update_unlisted(cx, Grad.after_read, None)
    read = GradRead(cx.now(), tensor, node, grad, tensor.slots.get(RETAINS, False))
    cx.log.add(read)
    if grad.present is False:
        return MissingGrad(read)
    value: Tensor | None
    value, since = tensor.slots.get(GRAD_VALUE) or (None, 0)
    if value is None or tensor.escaped or (grad.filled is not None and since < grad.filled.time):
        tracked = grad.tracked if grad.filled or grad.tracked is not None else False
        made = Node(
            cx.heap.epoch, Origin.GRADIENT, "torch.Tensor.grad", cx.now(), tracked, negate(tracked), (node,)
        )
        value = Tensor(cx.heap.epoch, made, tensor.meta._replace(contiguous=None))
        value.storage.grad_of, value.inference = tensor, False
        cx.heap.write(tensor, GRAD_VALUE, (value, cx.clock))
    if grad.read is False or tensor.options:
        update_grad(cx, tensor, Grad.after_read)
    return value if grad.present else Union((MissingGrad(read), value))


def store_gradient(cx: Host, tensor: Tensor, value: Value) -> None:
    at = cx.now()
    if may_be_unlisted(cx, tensor):
        havoc_unlisted(cx)
    if is_none(value):
        update_grad(cx, tensor, lambda grad: grad.after_clear(at, to_none=True))
        return
    stored = tensor_of(cx, value)
    if stored is not None and stored.storage.grad_of is tensor:
        return  # as after `p.grad *= scale`
    present_now = True if type(value) is Tensor else None
    update_grad(cx, tensor, lambda grad: grad.after_assignment(at, present_now))
    cx.heap.write(tensor, GRAD_VALUE, (stored, cx.clock))


@method(Tensor, TENSOR, "retain_grad")
def _retain_grad(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    cx.log.add(HookRegistered(cx.now(), "retain_grad", tensor, node_of(cx, tensor)))
    cx.heap.write(tensor, RETAINS, True)
    for relative in tensor.relatives():
        cx.heap.write(relative, RETAINS, relative.slots.get(RETAINS) or None)
    return NONE


def append_to_slot(cx: Host, owner: Cell, key: object, value: Value) -> None:
    held = present(owner.slots.get(key, NONE))
    items = held.items if type(held) is Tuple else NO_ITEMS
    # A loop registers the same hook again; a few stand for them all.
    cx.heap.write(owner, key, Tuple(Items.of((*items.values[-15:], value))))


@method(Tensor, TENSOR, "register_hook")
def _register_hook(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    cx.log.add(HookRegistered(cx.now(), "register_hook", tensor, node_of(cx, tensor)))
    hook = required(arguments, 0, "hook")
    if tensor.node.requires_grad:
        append_to_slot(cx, tensor, HOOKS, hook)
    else:
        havoc(cx, [hook], "a hook may change it")
    return unknown(cx, kind=Kind.PLAIN)


@method(Tensor, TENSOR, "register_post_accumulate_grad_hook")
def _register_late_hook(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    mark_escaped(cx, tensor)
    havoc(cx, arguments.values(), "a hook may change it")
    return unknown(cx, kind=Kind.PLAIN)
