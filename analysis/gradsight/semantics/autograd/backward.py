"""`backward()` and `autograd.grad()`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from gradsight.domain.events import Backward, InvalidSavedTensor, Target
from gradsight.domain.graph import FREED, Node
from gradsight.domain.points import TimeRange
from gradsight.domain.tensors import GRAD, HOOKS, RETAINS, UNKNOWN_META, Tensor, ViewKind, owner_of
from gradsight.domain.values import (
    NONE,
    Dict,
    Items,
    Kind,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    present,
)
from gradsight.semantics.autograd.modes import with_grad
from gradsight.semantics.autograd.walk import Walk, walk
from gradsight.semantics.host import (
    Arguments,
    Host,
    flag,
    given,
    invoke,
    perhaps,
    unknown,
)
from gradsight.semantics.optim.unlisted import all_unlisted
from gradsight.semantics.registry import NotModelled, function, method, required
from gradsight.semantics.sequences import items_of
from gradsight.semantics.tensors.conversions import TENSOR
from gradsight.semantics.tensors.state import (
    created,
    cut_node,
    may_be_tensor,
    node_of,
    tensor_of,
    undecided_node,
    update_grads,
)
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.labels import SCALE
from gradsight.trace.paths import ancestry
from gradsight.trace.tri import Tri, any_of, both, either

MODULE_HOOKS: Final = "module backward hooks"  # in the world: a Tuple of (hook, module) pairs


@dataclass(slots=True)
class Request:
    roots: list[Tensor]
    seeded: bool = False  # gradients were given for the roots
    retains: Tri = False
    creates: Tri = False
    inputs: list[Tensor] | None = None
    inputs_known: bool = True
    accumulates: bool = True
    allows_unused: Tri = False


def _tensors(cx: Host, value: Value) -> tuple[list[Tensor], Items]:
    if type(value) is Dict:
        raise NotModelled
    items = Items.of([value]) if may_be_tensor(value) else items_of(cx, value)
    if type(value) is Unknown and value.tensor is None:
        items = Items((PossiblyUnbound(value),), False, 0)  # it may be a sequence of tensors
    tensors = [tensor_of(cx, present(item)) for item in items.values]
    if not tensors or None in tensors:
        raise NotModelled
    return [tensor for tensor in tensors if tensor is not None], items


def _history(tensor: Tensor) -> list[Node]:
    """The nodes of the tensor since it last changed its place in the graph, on any path."""
    same = ancestry([tensor.node], lambda node, *_: node.origin in (Origin.FLAG, Origin.JOIN, Origin.UNKNOWN))
    return [node for node in same if node.owner is tensor or node.origin is Origin.JOIN or tensor.options]


def _reached(tensor: Tensor, walked: Walk) -> Tri:
    if walked.reach.get(tensor.node):
        return None if tensor.view is not None and tensor.view.kind is ViewKind.UNTRACKED else True
    family = {tensor, *tensor.relatives()}
    hidden = tensor.escaped or tensor.node.requires_grad is None or tensor.is_parameter is None
    # A later value from code that is not followed may have been computed from it, as by a hook.
    since = 0 if hidden else min(option.created.at.time for option in tensor.candidates())
    if any(n.owner in family or (n.origin is Origin.UNKNOWN and n.at.time > since) for n in walked.reach):
        return None
    return False


def _if_certain(cx: Host, broken: InvalidSavedTensor | None) -> InvalidSavedTensor | None:
    """An item that a list only may hold can be one that an earlier round has used and thrown away."""
    at = cx.now()
    for loop in at.passes() if broken is not None else ():
        is_doubtful = any(
            path_condition.site == loop.site for path_condition in at.conditions_since(loop.started)
        )
        if is_doubtful and broken is not None and broken.stamp.at.time < loop.loop_started:
            return None
    return broken


def run_backward(cx: Host, request: Request) -> Backward:
    roots = tuple(node_of(cx, root) for root in request.roots)
    inputs = request.inputs or []
    nodes = [node_of(cx, tensor) for tensor in inputs]
    wanted = None if request.inputs is None else {node for tensor in inputs for node in _history(tensor)}
    walked = walk(roots, wanted if wanted is None or request.inputs_known else set(nodes[:1]))
    cx.charge(len(walked.reach) // 8)
    wide = next((root.meta.shape for root in request.roots if root.meta.scalar is False), None)
    event = Backward(
        cx.now(),
        roots,
        request.accumulates,
        None if request.seeded else wide,
        request.retains,
        request.creates,
        walked.reach,
        tuple(Target(t, node, _reached(t, walked)) for t, node in zip(inputs, nodes, strict=True)),
        request.allows_unused,
        _if_certain(cx, walked.freed),
        _if_certain(cx, walked.modified),
    )
    event.trainable = tuple(p for p in cx.log.parameters if p.node.requires_grad is not False)
    cx.log.add(event)
    if request.retains is not True:
        for node, certain in walked.freeing:
            if FREED not in node.slots or not node.slots[FREED].earliest:
                cx.heap.write(
                    node, FREED, TimeRange.of(event.at, certain=certain and request.retains is False)
                )
    for tensor in inputs if request.accumulates else ():
        if tensor.node.is_leaf is not True:  # torch calls `retain_grad()` on each
            for one in (tensor, *tensor.relatives()):
                cx.heap.write(
                    one, RETAINS, (one is tensor and request.inputs_known) or one.slots.get(RETAINS) or None
                )
    _run_hooks(cx, event, request)
    _fill_gradients(cx, event, request)
    return event


def _is_plain_leaf(node: Node) -> bool:
    tensor = owner_of(node)
    return bool(node.requires_grad and tensor and tensor.is_parameter is False and not tensor.escaped)


def _is_perhaps_filled(tensor: Tensor) -> bool:
    grad = tensor.slots.get(GRAD)
    return grad is not None and grad.present is None and grad.fresh is None and grad.filled is not None


def _fill_gradients(cx: Host, event: Backward, request: Request) -> None:
    filled: dict[Tensor, Tri] = {}
    for node, certain in event.reach.items():
        tensor = owner_of(node)
        if tensor is None or tensor.node.requires_grad is False:
            continue
        if node.is_leaf and tensor.view is not None and node.origin is Origin.OPERATION:
            continue  # a view made with gradients off only looks like a leaf
        keeps = tensor.slots.get(RETAINS, False)
        if keeps and node is not tensor.node and not node.is_leaf:
            keeps = None  # after a write in place, it retains the gradient of its new value
        if request.accumulates and request.inputs is None:
            keeps = either(keeps, node.is_leaf)
        elif keeps:
            keeps = None
        if node.requires_grad and tensor.node.requires_grad is None:
            keeps = both(keeps, None)  # it may have been frozen since the forward pass
        if keeps is not False:
            filled[tensor] = either(filled.get(tensor, False), both(certain, keeps))
    if request.accumulates:
        filled.update(
            {target.tensor: target.reached for target in event.targets if target.reached is not False}
        )
        known = bool(event.reach) and all(n.is_leaf is False or _is_plain_leaf(n) for n in event.reach)
        filled.update(dict.fromkeys(all_unlisted(cx), True if request.inputs is None and not known else None))
        if any(root.requires_grad is False for root in event.roots):
            # This raises. Going on as if it had worked keeps the one mistake from showing again at the step.
            filled.update({p: None for p in cx.log.parameters if not _is_perhaps_filled(p)})
            filled.update(
                {t: None for node in ancestry(event.roots) if (t := owner_of(node)) and node.is_leaf}
            )
    # The forward pass may have run before these were split off.
    filled.update({part: None for tensor in filled for part in tensor.all_parts() if part not in filled})
    scaled = any_of(root.label == SCALE and (root.constants == (True,) or None) for root in event.roots)
    update_grads(cx, filled, lambda grad: grad.after_backward(event.at, scaled, request.creates))


def _run_hooks(cx: Host, event: Backward, request: Request) -> None:
    def call(happens: Tri, hook: Value, *arguments: Value) -> None:
        perhaps(
            cx,
            happens,
            lambda: with_grad(cx, request.creates, "backward", lambda: invoke(cx, hook, *arguments)),
        )

    label, tracked = "a gradient passed to a hook", both(request.creates, None)
    for node, certain in event.reach.items():
        tensor = owner_of(node)
        if tensor is not None and HOOKS in tensor.slots:
            for hook in items_of(cx, present(tensor.slots[HOOKS])).values:
                call(
                    None if request.inputs else certain,
                    present(hook),
                    created(cx, label, tensor.meta, tracked),
                )
    if MODULE_HOOKS in cx.world.slots:
        for pair in items_of(cx, present(cx.world.slots[MODULE_HOOKS])).values:
            hook, module = (present(part) for part in items_of(cx, present(pair)).values)
            call(None, hook, module, unknown(cx, label, Kind.BATCH), unknown(cx, label, Kind.BATCH))


def _graph_flags(cx: Host, arguments: Arguments, index: int) -> tuple[Tri, Tri]:
    creates = flag(cx, arguments, index + 1, "create_graph", False)
    return flag(cx, arguments, index, "retain_graph", creates), creates


def _backward(
    cx: Host, roots: list[Tensor], seeds: Value | None, arguments: Arguments, inputs: Value | None
) -> Value:
    request = Request(roots, given(seeds) is not None or arguments.open, *_graph_flags(cx, arguments, 1))
    if inputs := given(inputs):
        request.inputs, items = _tensors(cx, inputs)
        request.inputs_known = items.exact
    run_backward(cx, request)
    return NONE


@method(Tensor, TENSOR, "backward")
def _tensor_backward(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    return _backward(cx, [tensor], arguments.get(0, "gradient"), arguments, arguments.get(3, "inputs"))


@function("torch.autograd.backward")
def _autograd_backward(cx: Host, arguments: Arguments) -> Value:
    roots, rest = _tensors(cx, required(arguments, 0, "tensors"))[0], arguments.after(1)
    return _backward(cx, roots, rest.get(0, "grad_tensors"), rest, rest.get(4, "inputs"))


def backward_on_number(cx: Host, number: Unknown) -> None:
    assert number.node is not None
    root = Tensor(cx.heap.epoch, cut_node(cx, "", Cut.NUMBER, (number.node,)), UNKNOWN_META)
    run_backward(cx, Request([root])).is_number = True


def _gradient(cx: Host, event: Backward, target: Target, seeds: Sequence[Node]) -> Value:
    label = "torch.autograd.grad"
    if event.creates_graph is False:
        node = cut_node(cx, label, Cut.GRADIENT, (*event.roots, target.node))
        if any_of(seed.requires_grad for seed in seeds) is not False:
            node.requires_grad = node.is_leaf = None  # a seed may be handed straight back
    else:
        # The derivative is tracked when it is computed from some tracked value that was saved.
        above = [n for n, sure in event.reach.items() if sure and n.at.time > target.node.at.time]
        between = {target.node}
        for candidate in above:
            if not between.isdisjoint(candidate.inputs):
                between.add(candidate)
        between.discard(target.node)
        curved = any(saved.requires_grad for n in between if not n.zero_gradient for _, saved in n.saved)
        tracked = True if curved and event.creates_graph else None
        node = undecided_node(
            cx, "it depends on whether the derivative is constant", (*event.roots, *seeds), tracked
        )
        if tracked:
            node.origin, node.label, node.frees = Origin.OPERATION, label, None
    gradient = Tensor(cx.heap.epoch, node, target.tensor.meta._replace(contiguous=None))
    if event.allows_unused is False or target.reached:
        return gradient
    return NONE if target.reached is False else Union((NONE, gradient))


@function("torch.autograd.grad")
def _grad(cx: Host, arguments: Arguments) -> Value:
    roots = _tensors(cx, required(arguments, 0, "outputs"))[0]
    inputs, items = _tensors(cx, required(arguments, 1, "inputs"))
    seeds = given(arguments.get(2, "grad_outputs"))
    retains, creates = _graph_flags(cx, arguments, 3)
    zeros = flag(cx, arguments, None, "materialize_grads", False)
    unused = either(flag(cx, arguments, 6, "allow_unused", False), zeros)
    request = Request(
        roots, seeds is not None or arguments.open, retains, creates, inputs, items.exact, False, unused
    )
    event = run_backward(cx, request)
    seed_values = [] if seeds is None else [seeds] if may_be_tensor(seeds) else items_of(cx, seeds).values
    seed_nodes = [node_of(cx, t) for value in seed_values if (t := tensor_of(cx, present(value)))]
    results = [
        _gradient(cx, event, t._replace(reached=True) if zeros else t, seed_nodes) for t in event.targets
    ]
    absent = [type(item) is PossiblyUnbound for item in items.values]
    event.targets = tuple(target for target, maybe in zip(event.targets, absent, strict=True) if not maybe)
    values = tuple(
        PossiblyUnbound(r) if maybe and items.fixed else r for r, maybe in zip(results, absent, strict=True)
    )
    return Tuple(items._replace(values=values))
