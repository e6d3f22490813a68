"""In-place writes, and changes of `requires_grad`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Final

from gradsight.domain.events import FlagWrite, InferenceUse, RefusedWrite, Step
from gradsight.domain.graph import Node
from gradsight.domain.points import TimeRange
from gradsight.domain.tensors import WRITTEN, Grad, Tensor, ViewKind
from gradsight.semantics.host import Host, add_marks, mode_of
from gradsight.semantics.optim.unlisted import havoc_unlisted, may_be_unlisted
from gradsight.semantics.tensors.state import (
    grad_of,
    leaf_if_untracked,
    node_of,
    set_meta,
    set_node,
    update_grad,
    update_grads,
)
from gradsight.semantics.tensors.sweeps import lists_afresh, sets_every_parameter
from gradsight.trace.events import WriteFault
from gradsight.trace.graph import Origin, is_floating, operator_of
from gradsight.trace.paths import differentiated
from gradsight.trace.tri import Tri, any_of, both, either

_NEVER_VIEWS: Final = frozenset("add sub rsub mul truediv div neg pow clone sum mean cat stack".split())
_NEVER_CLEAR: Final = frozenset("nan_to_num clamp clamp_min clamp_max clip div truediv".split())
_VIEW_NODES: Final = tuple(
    f"{stem}Backward"
    for stem in "View Permute Transpose T Squeeze Unsqueeze Select Slice Expand Alias ReshapeAlias".split()
)


def note_write(cx: Host, tensor: Tensor, label: str, certain: Tri = True) -> None:
    """Bumps the version, so that nodes which saved the tensor can tell."""
    stamp = TimeRange.of(cx.now(), label)
    if not certain:
        previous: TimeRange | None = tensor.storage.slots.get(WRITTEN)
        stamp = stamp._replace(earliest=previous.earliest if previous else 0)
    cx.heap.write(tensor.storage, WRITTEN, stamp)
    if tensor.node is tensor.created and tensor.node.grad_fn and not is_plainly_no_view(tensor):
        tensor.node.grad_fn = None  # torch rebuilds that of a view


def apply_gradients(cx: Host, tensors: dict[Tensor, Tri]) -> None:
    at = cx.now()
    update_grads(cx, tensors, lambda grad: grad.after_step(at))


def note_set_by_hand(cx: Host, tensor: Tensor) -> None:
    """A module whose weights are copied in or averaged is not meant to be trained from scratch."""
    if tensor.holder is not None:
        add_marks(cx, tensor.holder, "loaded")


def note_update_by_hand(cx: Host, leaf: Tensor, sources: Sequence[Node]) -> None:
    """A write to a leaf of something computed from its own gradient is an optimizer's step."""
    grad = grad_of(cx, leaf)
    if grad.read is False or grad.filled is None:
        return
    if any(node.owner is leaf for node in differentiated(sources, grad.filled.time)):
        cx.log.add(Step(cx.now(), ((leaf, leaf.node, grad),), False, None))
        apply_gradients(cx, {leaf: True})


def _refusal(cx: Host, target: Tensor, node: Node, tracked_source: Tri) -> tuple[WriteFault, Node] | None:
    view = target.view
    if view is None:
        return (WriteFault.LEAF, node) if node.requires_grad and node.is_leaf else None
    if not view.certain:
        return None
    base = node_of(cx, view.base)
    if view.kind is ViewKind.UNTRACKED:
        return (WriteFault.UNTRACKED_VIEW, node) if node.requires_grad or tracked_source else None
    if view.kind is ViewKind.ONE_OF_MANY and (node.requires_grad or tracked_source):
        return WriteFault.ONE_OF_MANY, node
    if view.kind is ViewKind.HOOKED and node.requires_grad:
        return WriteFault.HOOKED, node
    if base.requires_grad and base.is_leaf:
        return WriteFault.VIEW_OF_LEAF, base
    return (WriteFault.LEAF, node) if node.requires_grad and node.is_leaf else None


def _refusing_option(cx: Host, target: Tensor) -> Tensor | None:
    """The piece of a `chunk` that the target is on every path, or after one side of an earlier `if`."""
    if not target.options or target.node is not target.created:
        return None
    options, joined = [option for option in target.candidates() if not option.options], target.created.at
    pieces = [
        option
        for option in options
        if option.node.requires_grad
        and option.view
        and option.view.certain
        and option.view.kind is ViewKind.ONE_OF_MANY
    ]
    follows_if = isinstance(joined.site.node, ast.If) and not any(cx.now().conditions_since(joined.time))
    return pieces[0] if pieces and (follows_if or pieces == options) else None


def _write_to_gradient(cx: Host, owner: Tensor, label: str, zeroes: bool) -> None:
    at = cx.now()
    if may_be_unlisted(cx, owner) and operator_of(label) not in _NEVER_CLEAR:
        havoc_unlisted(cx)
    if zeroes:
        update_grad(cx, owner, lambda grad: grad.after_clear(at, to_none=False))
    else:
        update_grad(cx, owner, Grad.after_write)


def write_in_place(
    cx: Host, target: Tensor, label: str, sources: Sequence[Node], flows: Sequence[Tri], zeroes: bool = False
) -> Node | None:
    """Returns the target's new node, where the write is recorded in the graph."""
    mode, old = mode_of(cx), node_of(cx, target)
    live = [both(both(flow, s.requires_grad), mode.records) for s, flow in zip(sources, flows, strict=True)]
    if target.inference and mode.inference is False:
        cx.log.add(InferenceUse(cx.now(), "written", target))
    elif mode.records and (refusal := _refusal(cx, target, old, any_of(live))):
        cx.log.add(RefusedWrite(cx.now(), refusal[0], label, target, refusal[1], tuple(sources)))
        return None
    elif mode.records and (piece := _refusing_option(cx, target)) is not None:
        cx.log.add(RefusedWrite(cx.now(), WriteFault.ONE_OF_MANY, label, piece, piece.node))
    note_write(cx, target, label)
    if target.storage.grad_of is not None:
        _write_to_gradient(cx, target.storage.grad_of, label, zeroes and target.view is None)
    if sources:
        note_set_by_hand(cx, target.storage.data_of or (target.view.base if target.view else target))
        note_update_by_hand(cx, target.storage.data_of or target, sources)
    floating = is_floating(target.meta.dtype)
    tracked = either(both(old.requires_grad, mode.records), both(any_of(live), floating))
    if tracked is False:
        if sources and old.requires_grad is False:
            _remember_sources(cx, target, label, old, sources)
        return None
    inputs, edges = (old, *sources), (both(old.requires_grad, mode.records), *live)
    rg = either(old.requires_grad, tracked)
    leaf = both(old.is_leaf, leaf_if_untracked(tracked))
    node = Node(cx.heap.epoch, Origin.OPERATION, label, cx.now(), rg, leaf, inputs, edges)
    view = target.view
    if view is not None:
        base = node_of(cx, view.base)
        links = (base.requires_grad, tracked)
        rg = either(base.requires_grad, tracked)
        copy = Node(cx.heap.epoch, Origin.OPERATION, label, cx.now(), rg, leaf, (base, node), links)
        copy.grad_fn = "CopySlices" if tracked and is_plainly_no_view(view.base) else None
        set_node(cx, view.base, copy, view.certain)
    set_node(cx, target, node)
    return node


def _remember_sources(cx: Host, target: Tensor, label: str, old: Node, sources: Sequence[Node]) -> None:
    """Keeps dead edges through an untracked write, so that a cut can still be traced."""
    if any(source.inputs or source.requires_grad for source in sources) and not target.is_parameter:
        node = Node(cx.heap.epoch, Origin.OPERATION, label, cx.now(), False, True, (old, *sources))
        set_node(cx, target, node)


def set_requires_grad(cx: Host, tensor: Tensor, value: Tri, spelling: str, certain: bool = True) -> None:
    old = node_of(cx, tensor)
    if certain:
        cx.log.add(FlagWrite(cx.now(), tensor, old, tensor.meta.dtype, value, spelling))
    if value and certain and is_floating(tensor.meta.dtype) is False:
        set_meta(cx, tensor, tensor.meta._replace(dtype="floating"))  # this raises; go on as was meant
    if value and tensor.inference and mode_of(cx).inference is False:
        cx.log.add(InferenceUse(cx.now(), "flagged", tensor))
    if value is False and tensor.view is not None and tensor.view.kind is ViewKind.UNTRACKED:
        value = False if tensor.view.base.node.requires_grad is False else None  # it shows its base's flag
    if old.is_leaf is False or (value is not None and old.requires_grad is value):
        return
    if old.is_leaf is None and spelling == "method" and value is not False:
        # `requires_grad_()` is allowed on a non-leaf, where it changes nothing.
        node = Node(cx.heap.epoch, Origin.FLAG, spelling, cx.now(), value, None, (old,), (None,))
    else:
        node = Node(cx.heap.epoch, Origin.FLAG, spelling, cx.now(), value, True, (old,))
    node.name = old.name
    is_partial = (
        tensor.is_group and tensor.is_parameter and spelling != "module" and not sets_every_parameter(cx)
    )
    set_node(cx, tensor, node, certain and not is_partial)
    if spelling != "module" and tensor.parts and (is_partial or not lists_afresh(cx)):
        # It may come from a list that was made before the module's children had groups of their own.
        for group in tensor.all_parts():
            set_requires_grad(cx, group, value, "module", certain=False)


def is_plainly_no_view(tensor: Tensor) -> bool:
    """A composite such as `einsum` may give a view of its own temporary, which shows after a write."""
    made = tensor.created
    if tensor.view is not None or tensor.options:
        return False
    if made.origin is not Origin.OPERATION or made.cut is not None or made.operator in _NEVER_VIEWS:
        return True
    return made.grad_fn is not None and not made.grad_fn.startswith(_VIEW_NODES)
