"""Follows every leaf's gradient through backward, clipping, clearing and updates."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Callable

import torch

from .protocol import Leaf, Training

_MOST_SEARCHES, _MOST_LOSSES = 48, 4
_UNNAMED = "a layer without a name"


@dataclass(eq=False)
class Account:
    tensor: Any
    name: str | None = None
    held: bool = False  # by an optimizer
    used: bool = False  # its layer ran
    reached: list[int] = field(default_factory=list)
    nonzero: bool = False
    first: float = 0.0
    starved: bool = False
    updated: bool = False
    passed_over: bool = False  # something else was updated while it had a gradient
    size: float | None = None  # at the last backward: a change shows an update made by hand
    pending: list[int] = field(default_factory=list)  # the backward calls in `.grad` that nothing applied
    applied: bool = False  # `.grad` holds something that an update has applied
    scaled: bool = False
    clips: list[int] = field(default_factory=list)  # that acted on what is pending
    faults: set[str] = field(default_factory=set)


def magnitude(tensor: Any) -> float:
    """Zero for no tensor."""
    if tensor is None:
        return 0.0
    values = tensor.detach()
    if values.is_sparse:
        values = values.coalesce().values()
    return float(values.abs().sum(dtype=torch.float64)) if values.numel() else 0.0


def leaves_below(roots: Iterable[Any]) -> list[Any]:
    tensors = [root for root in roots if isinstance(root, torch.Tensor) and root.requires_grad]
    leaves = [root for root in tensors if root.grad_fn is None]
    waiting = [root.grad_fn for root in tensors if root.grad_fn is not None]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if hasattr(node, "variable"):
            leaves.append(node.variable)
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                waiting.append(following)
    return leaves


class Ledger:
    def __init__(self, search: Callable[[], list[tuple[str, Any]]]) -> None:
        """`search` gives the tensors that the program can name just now."""
        self._search = search
        self._searches = 0
        self._accounts: dict[int, Account] = {}
        self._losses: list[float] = []
        self._applied: set[int] = set()  # backward calls
        self._cleared: set[int] = set()
        self._clips = 0
        self._useful_clips: set[int] = set()
        self._judged_clips: set[int] = set()
        self._accumulations = 0
        self.backwards = 0
        self.updates = 0
        self.has_optimizer = False
        self.before_backward: list[Callable[[], None]] = []  # each is called once
        self.scaling = False  # the next backward starts from a scaled loss

    def account(self, tensor: Any) -> Account:
        if id(tensor) not in self._accounts:
            self._accounts[id(tensor)] = Account(tensor)
        return self._accounts[id(tensor)]

    def name_leaves(self) -> None:
        self._searches += 1
        for name, tensor in self._search():
            if tensor.requires_grad and tensor.is_leaf:
                account = self.account(tensor)
                account.name = account.name or name

    def _open(self, tensors: Iterable[Any]) -> list[Account]:
        accounts = [self.account(tensor) for tensor in tensors]
        if self._searches < _MOST_SEARCHES and (not accounts or any(not a.name for a in accounts)):
            self.name_leaves()
        return accounts

    def begin(self, roots: list[Any]) -> None:
        self.backwards += 1
        while self.before_backward:
            self.before_backward.pop()()
        if len(self._losses) < _MOST_LOSSES:
            self._losses.append(sum(magnitude(root) for root in roots))

    @contextlib.contextmanager
    def accumulating(self, leaves: list[Any]) -> Iterator[None]:
        """Around a `backward`."""
        self._notice_manual_updates()
        accounts = [account for account in self._open(leaves) if account.reached[-1:] != [self.backwards]]
        for account in accounts:
            account.reached.append(self.backwards)
            self._notice_clearing(account)
        yield
        self._accumulations += 1
        for account in accounts:
            account.scaled, account.size = self.scaling, magnitude(account.tensor)
            self._judged_clips.update(account.clips)
            account.clips = []
            if account.tensor.grad is not None:
                account.pending.append(self.backwards)
                self._receive(account, account.tensor.grad)
            elif account.tensor.requires_grad:
                account.starved = True
        self.scaling = False

    @contextlib.contextmanager
    def differentiating(self, leaves: list[Any]) -> Iterator[dict[int, Any]]:
        """Around an `autograd.grad`; the caller fills in each leaf's gradient by its id."""
        accounts = self._open(leaves)
        for account in accounts:
            account.reached.append(self.backwards)
        gradients: dict[int, Any] = {}
        yield gradients
        for account in accounts:
            account.size = magnitude(account.tensor) if account.size is None else account.size
            self._receive(account, gradients.get(id(account.tensor)))

    def _receive(self, account: Account, gradient: Any) -> None:
        size = magnitude(gradient)
        account.nonzero = account.nonzero or size > 0
        if self.backwards == 1:
            account.first = size
        if not math.isfinite(size) and not account.scaled:  # a scaler expects overflows
            account.faults.add("not finite")

    def _notice_clearing(self, account: Account) -> None:
        if (account.pending or account.applied) and magnitude(account.tensor.grad) == 0:
            if account.nonzero and not account.scaled:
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

    def _apply(self, account: Account) -> None:
        if account.applied:
            account.faults.add("reused")
        if account.scaled:
            account.faults.add("scaled")
        self._applied.update(account.pending)
        self._useful_clips.update(account.clips)
        account.pending, account.clips, account.size = [], [], None
        account.applied = account.updated = True

    def _count_update(self) -> None:
        self.updates += 1
        for account in self._accounts.values():
            account.passed_over = account.passed_over or account.nonzero

    def hold(self, tensors: list[Any]) -> None:
        self.has_optimizer = True
        for account in self._open(tensor for tensor in tensors if tensor.requires_grad):
            account.held = True

    def step(self, tensors: list[Any]) -> None:
        for account in map(self.account, tensors):
            account.held = True
            self._notice_clearing(account)
            if magnitude(account.tensor.grad) != 0:
                account.nonzero = True  # it may have been assigned by hand
                account.applied = account.applied and bool(account.reached)
                self._apply(account)
        self._count_update()

    def settle(self, tensors: list[Any]) -> None:
        """After a closure: the optimizer is about to use what it has left."""
        if any(self.account(tensor).pending for tensor in tensors):
            self.step(tensors)

    def unscale(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            self.account(tensor).scaled = False

    def clip(self, tensors: list[Any]) -> None:
        self._clips += 1
        self._notice_manual_updates()
        accounts = [self.account(tensor) for tensor in tensors if magnitude(tensor.grad) != 0]
        fresh = [account for account in accounts if account.pending and not account.scaled]
        for account in fresh:
            account.clips.append(self._clips)
        if not fresh:
            self._judged_clips.add(self._clips)

    def close(self) -> Training:
        self._notice_manual_updates()
        self.name_leaves()
        leaves: dict[str, Leaf] = {}
        for account in self._accounts.values():
            if account.name is not None:
                self._enter(account, leaves)
            elif account.nonzero and isinstance(account.tensor, torch.nn.Parameter):
                leaves[_UNNAMED] = _blank_leaf(nonzero=True)
        return Training(
            backwards=self.backwards,
            accumulations=self._accumulations,
            updates=self.updates,
            losses=self._losses,
            discarded=len(self._cleared - self._applied),
            clips=len(self._useful_clips),
            idle_clips=len(self._judged_clips - self._useful_clips),
            leaves=leaves,
        )

    def is_idle(self, account: Account) -> bool:
        should_move = account.passed_over or (self.has_optimizer and not self.updates)
        return not account.nonzero or (should_move and not account.updated)

    def _enter(self, account: Account, leaves: dict[str, Leaf]) -> None:
        leaf = leaves.setdefault(str(account.name), _blank_leaf(nonzero=False))
        leaf["parameter"] |= account.held or isinstance(account.tensor, torch.nn.Parameter)
        trainable = account.tensor.requires_grad and (account.held or not self.has_optimizer)
        is_bare = account.held and not isinstance(account.tensor, torch.nn.Parameter)
        leaf["expected"] |= (account.used or is_bare) and trainable
        leaf["first"] += account.first
        leaf["starved"] |= account.starved and not account.nonzero
        leaf["reached"] = sorted({*leaf["reached"], *account.reached})
        leaf["nonzero"] |= account.nonzero
        idle = {"idle"} if self.is_idle(account) and account.tensor.requires_grad else set()
        leaf["faults"] = sorted({*leaf["faults"], *account.faults, *idle})


def _differ(old: float | None, new: float) -> bool:
    return old != new and not math.isnan(new)


def _blank_leaf(nonzero: bool) -> Leaf:
    return Leaf(
        parameter=False, expected=False, reached=[], nonzero=nonzero, first=0, starved=False, faults=[]
    )
