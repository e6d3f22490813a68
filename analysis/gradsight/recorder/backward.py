"""Records `backward()` and `autograd.grad()`. torch's own graph decides which leaves they reach."""

from __future__ import annotations

import contextlib
import math
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Callable, cast

import torch

from gradsight.recorder import crashes
from gradsight.recorder.autograd_graph import AutogradGraph
from gradsight.recorder.interception import Observation, is_traced
from gradsight.recorder.measures import gradient_norms, peaks
from gradsight.recorder.records import amend
from gradsight.recorder.tensors import is_plain, link, tensors_in
from gradsight.trace.events import Backward, Target
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.labels import SCALE
from gradsight.trace.measurements import NonFiniteGradient, VanishedGradient
from gradsight.trace.paths import ancestry
from gradsight.trace.tri import Tri

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_MOST_LOSSES = 4
_HUGE = 2.0**64  # a smaller scale cannot make a usual float32 or bfloat16 gradient overflow
_GRAD = "torch.autograd.grad"


class BackwardCalls:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._interceptor = recorder, recorder.interceptor
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self._gradients = recorder.gradients
        self._outer: tuple[Backward, dict[Node, Tri], list[Any]] | None = None
        self.attempts = self.accumulations = 0
        self.losses: list[float] = []
        # Gets the roots, the inputs and the event of each backward, which runs in the context that it gives.
        self.around: Callable[[list[Any], list[Any], Backward], Any] = lambda *_: contextlib.nullcontext()
        self.scale = 1.0  # by which a `GradScaler` has multiplied the last loss

    def install(self) -> None:
        self._interceptor.wrap(
            torch.autograd, "backward", self._observe_backward, while_suspended=True, lists=True
        )

    def _event(
        self,
        roots: list[Any],
        seeds: Any,
        inputs: list[Any],
        graph: AutogradGraph,
        retains: Any,
        creates: Any,
    ) -> tuple[Backward, dict[Node, Tri]]:
        self._recorder.modules.update_owners()
        self._recorder.retention.look()
        nodes = tuple(self._graph.of(root).node for root in roots)
        for node in nodes:
            self._recorder.exports.connect(node)
        leaves = [self._graph.of(leaf).node for leaf in graph.leaves]
        live = ancestry([n for n in nodes if n.requires_grad], lambda _, source, is_live: bool(is_live))
        reach: dict[Node, Tri] = dict.fromkeys(sorted({*leaves, *live}, key=lambda node: node.at.time), True)
        targets = []
        for tensor in inputs:
            state = self._graph.of(tensor)
            targets.append(Target(state.record, state.node, graph.holds(tensor)))
        self.scale = next((cast(float, node.constants[1]) for node in reach if node.label == SCALE), 0) or 1.0
        wide = next((tuple(root.shape) for root in roots if root.numel() != 1), None)
        # One that no module or optimizer holds is first met here.
        parameters = [node.owner for node in leaves if node.owner and node.owner.is_parameter]
        self._log.begin_backward()
        self.attempts += 1
        if self._recorder.compares:
            self._gradients.note_reached([t for t in inputs if graph.holds(t)] if inputs else graph.leaves)
            # torch refuses a root with several elements and no seed, which is then no loss to preserve.
            if len(self.losses) < _MOST_LOSSES and (wide is None or seeds is not None):
                self.losses.append(sum(gradient_norms(roots)) / self.scale)
        event = Backward(
            at=self._stack.now(),
            roots=nodes,
            accumulates=True,
            non_scalar=wide if seeds is None else None,
            retains_graph=bool(creates if retains is None else retains),
            creates_graph=bool(creates),
            reach=MappingProxyType(reach),
            targets=tuple(targets),
            allows_unused=False,
            freed=None,
            modified=None,
            by_framework=False,
            is_number=False,
            trainable=tuple(dict.fromkeys((*self._gradients.trainable(), *parameters))),
        )
        amend(event, by_framework=event.at.by_framework)
        return event, reach

    def _run(self, event: Backward, graph: AutogradGraph, around: Any) -> Any:
        """Yields for the real call, and returns its outcome."""
        interceptor = self._interceptor
        interceptor.in_backward += 1
        self._stack.is_pinned = True
        try:
            with interceptor.suspended(), graph.inspected(), around:
                outcome = yield None
        finally:
            interceptor.in_backward -= 1
            self._stack.is_pinned = False
        if outcome.error is None:
            self._log.add(event)
            self._stack.backwards += 1
            for known in () if event.retains_graph else graph.links.values():
                known.freed = event.at
        else:
            crashes.explain_backward(event, graph, outcome.error)
            self._log.add_on_error(outcome.error, event)
        return outcome

    def _observe_backward(
        self,
        tensors: Any,
        grad_tensors: Any = None,
        retain_graph: Any = None,
        create_graph: Any = False,
        grad_variables: Any = None,
        inputs: Any = None,
    ) -> Observation:
        if self._outer is not None:
            self._add_recomputed(list(tensors_in(tensors)))
            return
        if not self._recorder.optimizers.recover() or is_traced() or self._recorder.stops_here():
            return
        roots, wanted = list(tensors_in(tensors)), list(tensors_in(inputs))
        graph = AutogradGraph(roots)
        event, reach = self._event(roots, grad_tensors, wanted, graph, retain_graph, create_graph)
        leaves = [tensor for tensor in wanted if graph.holds(tensor)] if wanted else list(graph.leaves)
        self._fill(event, leaves)  # beforehand, since a hook may step or clear
        self._outer = event, reach, leaves
        try:
            outcome = yield from self._run(event, graph, self.around(roots, wanted, event))
        finally:
            self._outer = None
        if outcome.error is None:
            self.accumulations += 1
            self._measure(event, graph, roots, leaves)
            for root in roots:
                self._recorder.retention.add(root)

    def _add_recomputed(self, roots: list[Any]) -> None:
        """A reentrant checkpoint runs a backward of its own, through parameters that the outer one lacks."""
        assert self._outer is not None
        event, reach, leaves = self._outer
        if tuple(self._graph.of(root).node for root in roots) == event.roots:
            return  # torch has handed the outer call to a mode, which calls it again
        known = {id(leaf) for leaf in leaves}
        new = [
            leaf
            for leaf in AutogradGraph(roots).leaves
            if self._graph.states.get(leaf) and id(leaf) not in known
        ]
        reach.update((self._graph.of(leaf).node, True) for leaf in new)
        if self._recorder.compares:
            self._gradients.note_reached(new)
        self._fill(event, new)
        leaves += new

    def _fill(self, event: Backward, leaves: list[Any]) -> None:
        scaled = any(node.label == SCALE for node in event.reach)
        for tensor, state in zip(leaves, self._gradients.states(leaves)):
            if not tensor.requires_grad:
                continue  # it was frozen after the forward pass
            if state.record.is_parameter:
                self._gradients.follow(tensor).was_trainable = True
            if state.grad.applied and not peaks([tensor.grad])[0]:  # a step or a hook has zeroed it
                state.grad = state.grad.after_clear(None, to_none=False)
            state.grad = state.grad.after_backward(event.at, scaled, event.creates_graph)

    def _measure(self, event: Backward, graph: AutogradGraph, roots: list[Any], leaves: list[Any]) -> None:
        for tensor in leaves:
            state = self._graph.of(tensor)
            if tensor.is_leaf and tensor.grad is None and state.grad.fresh and tensor.requires_grad:
                if graph.has_fed(tensor):
                    amend(state.record, escaped=True)  # a hook has taken the gradient, as FSDP's does
        may_overflow = self.scale > _HUGE or (self.scale > 1 and graph.has_half_precision())
        bad = self._gradients.measure(leaves, may_overflow, graph.known_norm)
        if bad and not may_overflow:
            self._note_non_finite(event, graph, roots, bad)
        elif not bad:
            self._note_vanished(event, graph)

    def _note_non_finite(
        self, event: Backward, graph: AutogradGraph, roots: list[Any], bad: list[Any]
    ) -> None:
        if (found := graph.first_non_finite(bad)) is not None:
            node, grad_fn = found
            records = tuple(self._graph.of(leaf).record for leaf in bad)
            is_finite = all(map(math.isfinite, peaks(roots)))
            if is_finite or all(map(math.isfinite, peaks(bad))):  # else an earlier step has ruined them
                self._log.add(NonFiniteGradient(event.at, node, grad_fn, records, is_finite))

    def _note_vanished(self, event: Backward, graph: AutogradGraph) -> None:
        for node, users, leaves in graph.vanished():
            records = tuple(self._graph.of(leaf).record for leaf in leaves)
            self._log.add(VanishedGradient(event.at, node, users, records))

    def observe_grad(
        self,
        outputs: Any,
        inputs: Any,
        grad_outputs: Any = None,
        retain_graph: Any = None,
        create_graph: Any = False,
        only_inputs: bool = True,
        allow_unused: Any = None,
        is_grads_batched: bool = False,
        materialize_grads: bool = False,
    ) -> Observation:
        roots, wanted = list(tensors_in(outputs)), list(tensors_in(inputs))
        graph = AutogradGraph(roots, is_inspected=False)
        event, _ = self._event(roots, grad_outputs, wanted, graph, retain_graph, create_graph)
        amend(event, accumulates=False, allows_unused=bool(allow_unused or materialize_grads))
        results, error = yield from self._run(event, graph, self.around(roots, wanted, event))
        results = list(results.values() if isinstance(results, dict) else results or ())
        for tensor, target, gradient in zip(wanted, event.targets, results) if error is None else ():
            if gradient is None:
                continue
            state, history = self._graph.of(tensor), self._gradients.live.get(tensor)
            if (history or state.places) and is_plain(gradient):
                (norm,) = gradient_norms([gradient])
                self._recorder.values.add_gradient(state, norm)
                if history:
                    self._gradients.add_gradient(history, norm, may_overflow=self.scale > 1)
                    self._gradients.add_fingerprint(history.computed, gradient, self.scale)
            if self._graph.states.get(gradient) is None:  # else a seed was handed straight back
                self._add_gradient(event, target, gradient)

    def _add_gradient(self, event: Backward, target: Target, gradient: Any) -> None:
        at = self._stack.now(of_operator=True)
        cut = None if event.creates_graph else Cut.GRADIENT
        node = self._graph.node(Origin.OPERATION, _GRAD, at, gradient, (*event.roots, target.node), cut)
        state = self._graph.add(gradient, node)
        state.from_gradient = not event.creates_graph
        link(gradient, node)
        is_second_order = any(source.label == _GRAD for source in event.reach)
        if event.creates_graph and is_second_order and not peaks([gradient])[0]:
            self._log.add(VanishedGradient(at, node, (), ()))
