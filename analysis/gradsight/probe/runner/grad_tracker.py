"""Follows every leaf's gradient through backward, clipping, clearing and updates."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Callable

import torch

from .graphs import nodes_below
from .loss_scale import LossScale
from .measures import fingerprint, magnitude
from .protocol import Leaf, Training

_MOST_SEARCHES, _MOST_LOSSES, _MOST_FINGERPRINTS = 48, 4, 4
_LONGEST_ACCUMULATION = 64  # backward calls for one step
_VIEWS = re.compile(r"(View|T|Transpose|Permute|Select|Slice|Expand|Unsqueeze|Squeeze|Alias)Backward")
_UNNAMED = "a tensor without a name"


@dataclass(eq=False)
class LeafHistory:
    tensor: Any
    name: str | None = None
    held: bool = False  # by an optimizer
    layer: list[Any] = field(default_factory=list)  # the parameters of its layer, once that has run
    ran_with_grad: bool = False
    reached: list[int] = field(default_factory=list)
    nonzero: bool = False
    first: float = 0.0
    starved: bool = False
    updates: int = 0
    steps: int = 0  # of its optimizer, whether or not it had a gradient
    passed_over: bool = False  # something else was updated while it had a gradient
    size: float | None = None  # at the last backward: a change shows an update made by hand
    pending: list[int] = field(default_factory=list)  # the backward calls in `.grad` that nothing applied
    applied: bool = False  # `.grad` holds something that an update has applied
    scaled: bool = False
    clips: list[int] = field(default_factory=list)  # that acted on what is pending
    faults: set[str] = field(default_factory=set)
    latest: list[float] | None = None  # the fingerprint of the gradient that an update would use
    at_backwards: list[list[float]] = field(default_factory=list)  # fingerprints of the first gradients
    at_updates: list[list[float]] = field(default_factory=list)

    def measure(self, gradient: Any, scale: float = 1.0) -> None:
        is_wanted = gradient is not None and len(self.at_updates) < _MOST_FINGERPRINTS
        self.latest = [number / scale for number in fingerprint(gradient)] if is_wanted else None


class GradTracker:
    def __init__(self, search: Callable[[], list[tuple[str, Any]]]) -> None:
        """`search` gives the tensors that the program can name just now."""
        self._search = search
        self._searches = 0
        self._accounts: dict[int, LeafHistory] = {}
        self._losses: list[float] = []
        self._applied: set[int] = set()  # backward calls
        self._cleared: set[int] = set()
        self._clips = 0
        self._useful_clips: set[int] = set()
        self._judged_clips: set[int] = set()
        self._accumulations = 0
        self._skipped_steps = 0
        self._has_scaled = self._has_accumulated = False
        self.backwards = 0
        self.updates = 0
        self.has_optimizer = False
        self.scaler_off = False
        self.before_backward: list[Callable[[], None]] = []  # each is called once

    def account(self, tensor: Any) -> LeafHistory:
        if id(tensor) not in self._accounts:
            self._accounts[id(tensor)] = LeafHistory(tensor)
        return self._accounts[id(tensor)]

    def name_leaves(self) -> None:
        self._searches += 1
        for name, tensor in self._search():
            if tensor.requires_grad and tensor.is_leaf:
                account = self.account(tensor)
                account.name = account.name or name

    def _open(self, tensors: Iterable[Any]) -> list[LeafHistory]:
        accounts = [self.account(tensor) for tensor in tensors]
        if self._searches < _MOST_SEARCHES and (not accounts or any(not a.name for a in accounts)):
            self.name_leaves()
        return accounts

    def _notice_outdated(self, roots: list[Any]) -> None:
        """Looks for operations that took a leaf before its last update and still are in the graph."""
        for node in nodes_below(roots):
            for following, _ in () if _VIEWS.match(type(node).__name__) else node.next_functions:
                if hasattr(following, "variable"):
                    account = self.account(following.variable)
                    if node.metadata.setdefault(id(account), account.updates) < account.updates:
                        account.faults.add("outdated")

    def begin(self, roots: list[Any], scale: LossScale | None) -> None:
        self.backwards += 1
        while self.before_backward:
            self.before_backward.pop()()
        if len(self._losses) < _MOST_LOSSES:
            self._losses.append(sum(magnitude(root) for root in roots) / _factor(scale))

    @contextlib.contextmanager
    def accumulating(self, roots: list[Any], leaves: list[Any], scale: LossScale | None) -> Iterator[None]:
        """Around a `backward`."""
        self._notice_manual_updates()
        self._notice_outdated(roots)
        accounts = [account for account in self._open(leaves) if account.reached[-1:] != [self.backwards]]
        for account in accounts:
            account.reached.append(self.backwards)
            self._notice_clearing(account)
        yield
        self._accumulations += 1
        self._has_scaled = self._has_scaled or scale is not None
        for account in accounts:
            account.scaled, account.size = scale is not None, magnitude(account.tensor)
            self._judged_clips.update(account.clips)
            account.clips = []
            if account.tensor.grad is not None:
                account.pending.append(self.backwards)
                self._receive(account, account.tensor.grad, scale)
                account.first = account.first or magnitude(account.tensor.grad) / _factor(scale)
            elif account.tensor.requires_grad:
                account.starved = True

    @contextlib.contextmanager
    def differentiating(self, leaves: list[Any], scale: LossScale | None) -> Iterator[dict[int, Any]]:
        """Around an `autograd.grad`; the caller fills in each leaf's gradient by its id."""
        accounts = self._open(leaves)
        for account in accounts:
            account.reached.append(self.backwards)
        gradients: dict[int, Any] = {}
        yield gradients
        for account in accounts:
            account.size = magnitude(account.tensor) if account.size is None else account.size
            self._receive(account, gradients.get(id(account.tensor)), scale)

    def _receive(self, account: LeafHistory, gradient: Any, scale: LossScale | None) -> None:
        size = magnitude(gradient)
        account.measure(gradient, _factor(scale))
        if account.latest and len(account.at_backwards) < _MOST_FINGERPRINTS:
            account.at_backwards.append(account.latest)
        account.nonzero = account.nonzero or size > 0
        if not math.isfinite(size) and not (scale and scale.may_overflow):
            account.faults.add("not finite")

    def _notice_clearing(self, account: LeafHistory) -> None:
        if (account.pending or account.applied) and magnitude(account.tensor.grad) == 0:
            if account.nonzero:
                self._cleared.update(account.pending)
            self._judged_clips.update(account.clips)
            account.pending, account.clips, account.applied = [], [], False

    def _notice_manual_updates(self) -> None:
        waiting = [account for account in self._accounts.values() if account.size is not None]
        changed = [a for a in waiting if not a.held and _differ(a.size, magnitude(a.tensor))]
        for account in changed:
            self._apply(account)
        if changed:
            self._count_update()

    def _apply(self, account: LeafHistory) -> None:
        if account.applied:
            account.faults.add("reused")
        if account.scaled:
            account.faults.add("scaled")
        self._has_accumulated = self._has_accumulated or len(account.pending) > 1
        if account.latest:
            account.at_updates.append(account.latest)
        self._applied.update(account.pending)
        self._useful_clips.update(account.clips)
        account.pending, account.clips, account.size = [], [], None
        account.applied, account.updates = True, account.updates + 1

    def _count_update(self) -> None:
        self.updates += 1
        for account in self._accounts.values():
            account.passed_over = account.passed_over or account.nonzero

    def hold(self, tensors: list[Any]) -> None:
        self.has_optimizer = True
        for account in self._open(tensor for tensor in tensors if tensor.requires_grad):
            account.held = True

    def begin_step(self, tensors: list[Any], scale: float = 1.0) -> dict[LeafHistory, int]:
        """The accounts that have a gradient for the step, with their counts of updates so far."""
        offered = {}
        for account in map(self.account, tensors):
            account.held = True
            self._notice_clearing(account)
            if magnitude(account.tensor.grad) != 0:
                account.nonzero = True  # it may have been assigned by hand
                account.applied = account.applied and bool(account.reached)
                account.measure(account.tensor.grad, scale)
                offered[account] = account.updates
        return offered

    def end_step(self, tensors: list[Any], offered: dict[LeafHistory, int]) -> None:
        for account in offered:
            self._apply(account)
        for account in map(self.account, tensors):
            account.steps += 1
        self._count_update()

    def end_delegated_step(self, offered: dict[LeafHistory, int]) -> None:
        """A wrapper leaves the step to inner optimizers or to a later call, but may update some itself."""
        rest = {account: count for account, count in offered.items() if account.updates == count}
        moved = {a: count for a, count in rest.items() if _differ(a.size, magnitude(a.tensor))}
        if moved:
            self.end_step([account.tensor for account in moved], moved)

    def skip_step(self, tensors: list[Any]) -> None:
        """A scaler has dropped the gradients for an overflow. They are spent, like those of an update."""
        self._skipped_steps += 1
        for account in map(self.account, tensors):
            if account.applied and account.pending:
                account.faults.add("reused")
            self._applied.update(account.pending)
            account.pending, account.clips = [], []
            account.applied = magnitude(account.tensor.grad) != 0  # a clip by an infinite norm leaves zeros

    def awaits_steps(self) -> bool:
        """An optimizer has had gradients but not yet two steps, between which lies a whole cycle."""
        fed = (a for a in self._accounts.values() if a.held and a.nonzero and a.reached)
        return any(a.steps < 2 and self.backwards - a.reached[0] < 2 * _LONGEST_ACCUMULATION for a in fed)

    def settle(self, tensors: list[Any]) -> None:
        """After a closure: the optimizer is about to use what it has left."""
        if any(self.account(tensor).pending for tensor in tensors):
            self.end_step(tensors, self.begin_step(tensors))

    def unscale(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            self.account(tensor).scaled = False

    @contextlib.contextmanager
    def clipping(self, tensors: list[Any]) -> Iterator[None]:
        self._clips += 1
        self._notice_manual_updates()
        accounts = [self.account(tensor) for tensor in tensors if magnitude(tensor.grad) != 0]
        fresh = [account for account in accounts if account.pending and not account.scaled]
        for account in fresh:
            account.clips.append(self._clips)
        if not fresh:
            self._judged_clips.add(self._clips)
        yield
        for account in fresh:
            if not account.held:  # an update by hand is noticed only after the gradient has gone
                account.measure(account.tensor.grad)

    def close(self) -> Training:
        self._notice_manual_updates()
        self.name_leaves()
        named: dict[str, list[LeafHistory]] = {}
        for account in self._accounts.values():
            if account.name is not None:
                named.setdefault(account.name, []).append(account)
            elif account.starved or (account.nonzero and isinstance(account.tensor, torch.nn.Parameter)):
                trace = LeafHistory(account.tensor.detach(), nonzero=account.nonzero, starved=account.starved)
                named.setdefault(_UNNAMED, []).append(trace)
        leaves = {name: self._summary(accounts) for name, accounts in named.items()}
        return Training(
            backwards=self.backwards,
            accumulations=self._accumulations,
            updates=self.updates,
            cycles=max((account.updates for account in self._accounts.values()), default=0),
            skipped_steps=self._skipped_steps,
            scaled=self._has_scaled,
            scaler_off=self.scaler_off,
            accumulated=self._has_accumulated,
            losses=self._losses,
            discarded=len(self._cleared - self._applied),
            clips=len(self._useful_clips),
            idle_clips=len(self._judged_clips - self._useful_clips),
            leaves=leaves,
        )

    def is_stuck(self, account: LeafHistory) -> bool:
        """It has had a gradient, and no update."""
        should_move = account.passed_over or (self.has_optimizer and not self.updates)
        return account.nonzero and should_move and not account.updates

    def _is_expected(self, account: LeafHistory) -> bool:
        """A layer is judged as a whole, since a gradient of a gradient may rightly miss its bias."""
        if not account.tensor.requires_grad or any(self.account(other).reached for other in account.layer):
            return False
        if account.held:
            return bool(account.layer) or not isinstance(account.tensor, torch.nn.Parameter)
        return account.ran_with_grad and not self.has_optimizer

    def _summary(self, accounts: list[LeafHistory]) -> Leaf:
        nonzero = any(account.nonzero for account in accounts)
        trainable = [account for account in accounts if account.tensor.requires_grad]
        faults = {fault for account in accounts for fault in account.faults}
        if trainable and (not nonzero or any(map(self.is_stuck, trainable))):
            faults.add("idle")
        at_updates = [numbers for account in accounts for numbers in account.at_updates]
        at_backwards = [numbers for account in accounts for numbers in account.at_backwards]
        return Leaf(
            parameter=any(a.held or isinstance(a.tensor, torch.nn.Parameter) for a in accounts),
            held=any(account.held for account in accounts),
            expected=any(map(self._is_expected, accounts)),
            reached=sorted({ordinal for account in accounts for ordinal in account.reached}),
            nonzero=nonzero,
            first=accounts[0].first,
            applied=(at_updates or at_backwards)[:_MOST_FINGERPRINTS],
            starved=not nonzero and any(account.starved for account in accounts),
            faults=sorted(faults),
        )


def _factor(scale: LossScale | None) -> float:
    """Sizes are reported without it, so that runs with other scales can be compared."""
    return scale.factor if scale and scale.factor else 1.0


def _differ(old: float | None, new: float) -> bool:
    return old != new and not math.isnan(new)
