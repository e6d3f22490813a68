"""torch's own graph below the roots of one backward, and the size of the gradient on each of its edges."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch

from gradsight.recorder.interception import without_modes
from gradsight.recorder.measures import as_floats, size_of
from gradsight.recorder.tensors import LINK, Link
from gradsight.trace.graph import Node

# These only rearrange a gradient, so measuring after them would show nothing new.
_REARRANGING = frozenset(
    f"{name}Backward0"
    for name in "View UnsafeView ReshapeAlias T Transpose Permute Clone Alias Unsqueeze Squeeze".split()
)
_CANCELLED = 1e-5  # a sum this much smaller than its terms is rounding


class AutogradGraph:
    def __init__(self, roots: list[Any], is_inspected: bool = True) -> None:
        self._is_inspected = is_inspected
        self._tops = list(dict.fromkeys(root.grad_fn for root in roots if root.grad_fn is not None))
        self.leaves = [root for root in roots if root.requires_grad and root.grad_fn is None]
        self.below: dict[Any, list[Any]] = {}  # for each node, the node of each input, or None
        self.links: dict[Any, Link] = {}  # a call such as `linear` makes several nodes, which share one
        self._accumulators: dict[int, Any] = {}
        self._sent: dict[Any, list[Any]] = {}  # by node, in the order in which they ran
        self._received: dict[Any, list[Any]] = {}
        pending, seen = list(self._tops), set(self._tops)
        while pending:
            node = pending.pop()
            if type(node).__name__ == "AccumulateGrad":
                self.leaves.append(node.variable)
                self._accumulators[id(self.leaves[-1])] = node
                continue
            link = node.metadata.get(LINK) or self.links.get(node)
            if link is not None:
                self.links[node] = link
            below = self.below[node] = [following for following, _ in node.next_functions]
            for following in below:
                if following is not None and following not in seen:
                    seen.add(following)
                    pending.append(following)
                    if link is not None:
                        self.links[following] = link
        self._leaf_ids = {id(leaf) for leaf in self.leaves}

    def holds(self, tensor: Any) -> bool:
        return tensor.grad_fn in self.below or id(tensor) in self._leaf_ids

    def has_half_precision(self) -> bool:
        for node in self.below:
            inputs = getattr(node, "_input_metadata", None)  # since torch 2.3
            if inputs is None or any(each.dtype is torch.float16 for each in inputs):
                return True
        return False

    def _past_views(self, node: Any) -> Any:
        while type(node).__name__ in _REARRANGING:
            node = self.below[node][0]
        return node

    @functools.cached_property
    def _users(self) -> dict[Any, list[tuple[Any, int]]]:
        """For each node, the measured nodes that send it a gradient, with the position of that edge."""
        users: dict[Any, list[tuple[Any, int]]] = {}
        for node, below in self.below.items():
            if type(node).__name__ not in _REARRANGING:
                for index, following in enumerate(below):
                    if following is not None:
                        users.setdefault(self._past_views(following), []).append((node, index))
        return users

    @contextlib.contextmanager
    def inspected(self) -> Iterator[None]:
        """Measures the gradients of the backward that runs inside. The sizes stay on their device."""
        nodes = [
            node for node in self.below if self._is_inspected and type(node).__name__ not in _REARRANGING
        ]
        hooks = [node.register_hook(functools.partial(self._measure, node)) for node in nodes]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def _measure(self, node: Any, sent: Any, received: Any) -> None:
        try:
            with without_modes():
                below = self.below[node]
                self._sent[node] = [
                    None if g is None or n is None else size_of(g) for g, n in zip(sent, below)
                ]
                if len(self._users.get(node, ())) > 1:
                    self._received[node] = [size_of(g) for g in received if g is not None]
        except Exception:  # an exotic gradient must not fail the program's backward
            self._sent.pop(node, None)

    @functools.cached_property
    def _sizes(self) -> dict[tuple[Any, int], float]:
        edges = {
            (node, i): size
            for node, sent in self._sent.items()
            for i, size in enumerate(sent)
            if size is not None
        }
        return dict(zip(edges, as_floats(list(edges.values()))))

    def _arrivals(self, node: Any) -> list[tuple[Any, float]]:
        return [(edge[0], self._sizes[edge]) for edge in self._users.get(node, ()) if edge in self._sizes]

    def has_fed(self, leaf: Any) -> bool:
        return bool(self._arrivals(self._accumulators.get(id(leaf))))

    def known_norm(self, leaf: Any) -> float | None:
        """Of the gradient that this backward gave the leaf, if it came by one edge and was measured so."""
        arrivals = self._arrivals(self._accumulators.get(id(leaf)))
        return arrivals[0][1] if len(arrivals) == 1 and leaf.is_cpu else None

    def first_non_finite(self, leaves: list[Any]) -> tuple[Node, str] | None:
        """The first node to run that gives these leaves NaN or infinity from a finite gradient."""
        pending = [self._accumulators[id(leaf)] for leaf in leaves if id(leaf) in self._accumulators]
        tainted = set()
        while pending:
            for user, size in self._arrivals(pending.pop()):
                if not math.isfinite(size) and user not in tainted:
                    tainted.add(user)
                    pending.append(user)
        first = next((node for node in self._sent if node in tainted and node in self.links), None)
        return None if first is None else (self.links[first].node, type(first).__name__)

    def _is_cancelled(self, node: Any) -> bool:
        largest = max((size for _, size in self._arrivals(node)), default=0.0)
        totals = as_floats(self._received.get(node, []))
        return bool(totals) and largest > 0 and max(totals) <= _CANCELLED * largest

    def vanished(self) -> Iterator[tuple[Node, tuple[Node, ...], list[Any]]]:
        """Each call at which the gradient ends, the users that cancel there, and the leaves that starve."""
        fed = {self._past_views(top) for top in self._tops}
        ends: dict[Any, tuple[Node, ...]] = {}
        for node, sent in self._sent.items():  # a node runs after all its users
            if node not in fed or node not in self.links:
                continue
            sizes = {index: self._sizes[node, index] for index, size in enumerate(sent) if size is not None}
            if self._is_cancelled(node):
                senders = (
                    self.links[user].node
                    for user, size in self._arrivals(node)
                    if size and user in self.links
                )
                ends[node] = tuple(dict.fromkeys(senders))
            elif sizes and not any(sizes.values()):
                ends[node] = ()
            else:
                fed.update(self._past_views(self.below[node][index]) for index, size in sizes.items() if size)
        for node, users in ends.items():
            yield self.links[node].node, users, self._starved_below(node, fed)

    def _starved_below(self, top: Any, fed: set[Any]) -> list[Any]:
        pending, seen, leaves = [top], {top}, []
        while pending:
            for node in self.below[pending.pop()]:
                if node is not None and node not in seen and node not in fed:
                    seen.add(node)
                    if node in self.below:
                        pending.append(node)
                    else:
                        leaves.append(node.variable)
        return leaves
