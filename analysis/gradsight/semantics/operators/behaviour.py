"""What an operator was seen to do, and what remains true when several sightings are merged."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple, TypeVar

from gradsight.semantics.operators.signature import Alias, Gradient, Packing
from gradsight.trace.tri import Tri

Fact = TypeVar("Fact")
NO_GRAD_FN = ""  # of an output that does not require grad


class Recording(NamedTuple):
    """What autograd records for one pattern of `requires_grad`."""

    requires_grad: tuple[Tri, ...]  # per output
    grad_fn: tuple[str | None, ...]  # per output
    saved_outputs: tuple[Tri, ...]
    saved_roles: tuple[Tri, ...]  # a role is a parameter that takes tensors
    frees: Tri

    @property
    def is_empty(self) -> bool:
        return all(flag is False for flag in self.requires_grad)


class Behaviour(NamedTuple):
    packing: Packing
    fields: tuple[str, ...]
    in_place: Tri
    gradient: Gradient
    aliases: tuple[Alias, ...]  # per output
    contiguous: tuple[Tri, ...]  # per output, when every operand is contiguous
    recordings: Mapping[int, Recording]  # bit n of the key: the n-th role requires grad


UNPREDICTABLE = Behaviour(Packing.UNKNOWN, (), None, Gradient.NORMAL, (), (), {})


def common(left: Fact, right: Fact) -> Fact | None:
    return left if left == right else None


def common_each(left: tuple[Fact | None, ...], right: tuple[Fact | None, ...]) -> tuple[Fact | None, ...]:
    return left if left == right else tuple(map(common, left, right))


def join_aliases(left: Alias, right: Alias) -> Alias:
    if left is right:
        return left
    return Alias.SELF_OR_NEW if {left, right} & {Alias.SELF, Alias.SELF_OR_NEW} else Alias.VIEW_OR_FRESH


def join_grad_fns(left: str | None, right: str | None) -> str | None:
    return right if left == NO_GRAD_FN else left if right == NO_GRAD_FN else common(left, right)


def merge_recordings(left: Recording, right: Recording) -> Recording:
    if left == right:
        return left
    requires_grad = common_each(left.requires_grad, right.requires_grad)
    if left.is_empty or right.is_empty:  # the other facts speak only of a node that exists
        return (right if left.is_empty else left)._replace(requires_grad=requires_grad)
    return Recording(
        requires_grad,
        tuple(map(join_grad_fns, left.grad_fn, right.grad_fn)),
        common_each(left.saved_outputs, right.saved_outputs),
        common_each(left.saved_roles, right.saved_roles),
        common(left.frees, right.frees),
    )


def merge_behaviours(behaviours: Iterable[Behaviour]) -> Behaviour:
    return reduce(_merge_two, behaviours)


def _merge_two(left: Behaviour, right: Behaviour) -> Behaviour:
    if (left.packing, left.fields, len(left.aliases)) != (right.packing, right.fields, len(right.aliases)):
        return UNPREDICTABLE
    recordings = dict(left.recordings)
    for pattern, recording in right.recordings.items():
        recordings[pattern] = merge_recordings(recordings.get(pattern, recording), recording)
    return Behaviour(
        left.packing,
        left.fields,
        common(left.in_place, right.in_place),
        common(left.gradient, right.gradient) or Gradient.NORMAL,
        tuple(map(join_aliases, left.aliases, right.aliases)),
        common_each(left.contiguous, right.contiguous),
        recordings,
    )
