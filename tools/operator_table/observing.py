"""Runs one call under each pattern of `requires_grad`, and reads off what autograd did."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import torch

from gradsight.semantics.operators.behaviour import NO_GRAD_FN, Behaviour, Recording, merge_behaviours
from gradsight.semantics.operators.signature import Alias, Gradient, Packing
from gradsight.semantics.operators.table import MOST_ROLES
from gradsight.trace.tri import Tri, agreed
from tools.operator_table.calls import Call, can_require_grad, copy_of, is_dense, map_tensors, tensors_in

# How torch turns down a call.
REFUSALS = (
    RuntimeError,
    TypeError,
    ValueError,
    IndexError,
    AssertionError,
    AttributeError,
    ArithmeticError,
    BufferError,
)
_OPAQUE_NODES = ("CopySlices", "CppNode")


class Run(NamedTuple):
    operands: list[torch.Tensor]
    histories: list[Any]  # each operand's grad_fn before the call
    written: bool  # the first operand was changed
    result: Any
    outputs: list[torch.Tensor]


def run(function: Callable[..., Any], call: Call, requires_grad: Sequence[bool]) -> Run | None:
    """Runs on copies. None when torch refuses the call, or gives anything but tensors."""
    flags = iter(requires_grad)
    copied = map_tensors(lambda tensor: copy_of(tensor, next(flags)), call)
    operands = list(tensors_in(copied))
    histories = [operand.grad_fn for operand in operands]
    version = operands[0]._version if operands else 0
    try:
        result = function(*copied.args, **copied.kwargs)
    except REFUSALS:
        return None
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    if not outputs or not all(isinstance(output, torch.Tensor) for output in outputs):
        return None
    return Run(operands, histories, bool(operands) and operands[0]._version != version, result, outputs)


def observe(
    function: Callable[..., Any], call: Call, plain: Run, roles: Sequence[range], repeated: bool
) -> Behaviour:
    """`plain` ran without gradients; `roles` gives each role's places among the operands."""
    seen = []
    for pattern, places in _patterns(plain.operands, roles):
        if traced := run(function, call, [place in places for place in range(len(plain.operands))]):
            seen.append(_behaviour(traced, pattern, roles, repeated))
    return merge_behaviours([_behaviour(plain, 0, roles, repeated), *seen])


def _patterns(operands: list[torch.Tensor], roles: Sequence[range]) -> Iterator[tuple[int, set[int]]]:
    floating = {
        role: usable
        for role, places in enumerate(roles)
        if (usable := [place for place in places if can_require_grad(operands[place])])
    }
    counts = range(1, len(floating) + 1) if len(floating) <= MOST_ROLES else (1, 2, len(floating))
    for count in counts:
        for chosen in combinations(floating, count):
            pattern = sum(1 << role for role in chosen)
            yield pattern, {place for role in chosen for place in floating[role]}
            if any(len(floating[role]) > 1 for role in chosen):
                yield pattern, {floating[role][0] for role in chosen}
                yield pattern, {floating[role][-1] for role in chosen}


def _behaviour(done: Run, pattern: int, roles: Sequence[range], repeated: bool) -> Behaviour:
    in_place = done.written and done.outputs[0] is done.operands[0]
    aliases = tuple(_alias(output, done.operands) for output in done.outputs)
    contiguous: tuple[Tri, ...] = (True,) * len(aliases)  # says nothing when an operand is not
    if all(is_dense(operand) and operand.is_contiguous() for operand in done.operands):
        contiguous = tuple((is_dense(output) and output.is_contiguous()) or None for output in done.outputs)
    recordings = {pattern: _recording(done, roles, in_place)} if pattern else {}
    fields = tuple(getattr(type(done.result), "__match_args__", ()))
    packing = Packing.TENSOR if isinstance(done.result, torch.Tensor) else Packing.TUPLE
    whole = Behaviour(packing, fields, in_place, Gradient.NORMAL, aliases, contiguous, recordings)
    if not repeated or packing is Packing.TENSOR:
        return whole
    return merge_behaviours(_one_output(whole, index) for index in range(len(aliases)))


def _one_output(whole: Behaviour, index: int) -> Behaviour:
    one = slice(index, index + 1)
    recordings = {
        pattern: Recording(flags[one], grad_fn[one], saved_outputs[one], saved_roles, frees)
        for pattern, (flags, grad_fn, saved_outputs, saved_roles, frees) in whole.recordings.items()
    }
    return whole._replace(
        packing=Packing.REPEATED,
        aliases=whole.aliases[one],
        contiguous=whole.contiguous[one],
        recordings=recordings,
    )


def sharing_version(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> list[bool]:
    """Which of `others` autograd takes for changed when `tensor` is."""
    before = [other._version for other in others]
    torch._C._increment_version((tensor,))
    return [other._version != version for other, version in zip(others, before, strict=True)]


def _alias(output: torch.Tensor, operands: list[torch.Tensor]) -> Alias:
    if operands and output is operands[0]:
        return Alias.SELF
    owner = output._base if output._is_view() else output
    if operands and owner is operands[0]:
        return Alias.VIEW
    # A view of another operand has no name of its own.
    return Alias.SELF_OR_NEW if any(owner is operand for operand in operands) else Alias.FRESH


def _recording(done: Run, roles: Sequence[range], in_place: bool) -> Recording:
    flags = tuple(output.requires_grad for output in done.outputs)
    nodes = [output.grad_fn for output in done.outputs]
    grad_fn = tuple(
        NO_GRAD_FN if not flag else None if node is None or node in done.histories else type(node).__name__
        for flag, node in zip(flags, nodes, strict=True)
    )
    kept, complete = _saved_tensors(nodes, done.histories)
    otherwise = False if complete else None

    def is_saved(tensor: torch.Tensor) -> Tri:
        return (bool(kept) and any(sharing_version(tensor, kept))) or otherwise

    saved_outputs = tuple(map(is_saved, done.outputs))
    saved = [
        False if in_place and not place else is_saved(tensor) for place, tensor in enumerate(done.operands)
    ]
    saved_roles = tuple(agreed(saved[place] for place in places) if places else False for places in roles)
    return Recording(flags, grad_fn, saved_outputs, saved_roles, bool(kept) or otherwise)


@cache
def _saved_attributes(node_type: type) -> list[str]:
    return [name.removeprefix("_raw") for name in dir(node_type) if name.startswith("_raw_saved_")]


def _saved_tensors(roots: list[Any], histories: list[Any]) -> tuple[list[torch.Tensor], bool]:
    """What the call's own nodes keep, and whether all of them could be read."""
    kept: list[torch.Tensor] = []
    complete = True
    visited = {None, *histories}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node in visited:
            continue
        visited.add(node)
        complete &= not any(word in node.name() for word in _OPAQUE_NODES)
        for attribute in _saved_attributes(type(node)):
            try:
                kept += tensors_in(getattr(node, attribute))
            except REFUSALS:  # the call itself overwrote what it had saved
                complete = False
        pending += [parent for parent, _ in node.next_functions]
    return kept, complete


def gradient_of(function: Callable[..., Any], call: Call) -> Gradient | None:
    """Runs backward to each operand in turn. None when no backward could be run."""
    operands = list(tensors_in(call))
    found = set()
    for place, operand in enumerate(operands):
        flags = [index == place for index in range(len(operands))]
        done = run(function, call, flags) if can_require_grad(operand) else None
        outputs = [output for output in done.outputs if output.requires_grad] if done else []
        if done and outputs and all(map(is_dense, [operand, *outputs])):
            found.add(_backward(outputs, done.histories[place]))
            if Gradient.NORMAL in found:
                break
    found.discard(None)
    return found.pop() if len(found) == 1 else Gradient.NORMAL if found else None


def _backward(outputs: list[torch.Tensor], history: Any) -> Gradient | None:
    seeds = [torch.randn(output.shape).to(output.dtype) for output in outputs]
    try:
        (gradient,) = torch.autograd.grad(outputs, torch.autograd.graph.GradientEdge(history, 0), seeds)
    except REFUSALS as error:
        is_missing = "derivative for" in str(error) and "not implemented" in str(error)
        return Gradient.UNIMPLEMENTED if is_missing else None
    return Gradient.NORMAL if gradient.to_dense().any() else Gradient.ZERO
