"""Cuts a recorded program's loops short, so that it gets through all its stages in a few steps."""

from __future__ import annotations

import itertools
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any, Callable

import torch.utils.data

from gradsight.recorder.call_stack import TORCH, USER, variables_of
from gradsight.recorder.session import Recorder

from .placeholders import Placeholder
from .protocol import ALL_STEPS, Request
from .watchpoints import Watch

_PASSES = 4
_CHEAP = 100_000_000  # `Graph.work` before any loop is cut: 10,000 small operators, or one large step
_PATIENCE = 30  # times that, while some parameter has not trained yet
_MOST_BACKWARDS = 600  # in that case
_INNER_PATIENCE = 16  # passes of an inner loop in that case, so that the epochs advance too
_LONGEST_ACCUMULATION = 128
_SLICE_PASSES = 256  # a loop may wait for a condition that synthesized data never meets
_GRACE = 2.0  # CPU seconds for which a program may go on after all its watchpoints have been passed


class StepLimiter:
    def __init__(
        self, recorder: Recorder, request: Request, watches: list[Watch], stop: Callable[[], None]
    ) -> None:
        steps, seconds = request["steps"], request["seconds"]
        self._recorder, self._steps, self._watches, self._stop = recorder, steps, watches, stop
        self._is_slice, self._seconds = request["guess"] is not None, seconds
        self._seen_at: tuple[float, int, int] | None = None
        self._passes = steps if steps > 0 else _PASSES
        self._impatient_at = time.monotonic() + seconds / 4
        self._batches = 0
        self._depth = 0
        self._backwards_at_step = 0
        self.capped = False

    def install(self) -> None:
        loader: Any = torch.utils.data.DataLoader
        iterate = loader.__iter__
        limiter = self

        def batches(self: Any) -> Any:
            is_library = limiter._recorder.stack.caller() not in (USER, TORCH)
            return _Batches(iterate(self), limiter, is_library)

        loader.__iter__ = batches

    def _is_cheap(self, factor: int = 1) -> bool:
        has_time = time.monotonic() < self._impatient_at
        return not self._steps and has_time and self._recorder.graph.work < _CHEAP * factor

    def may_cut(self, passes: int) -> bool:
        return self._steps != ALL_STEPS and passes >= self._passes and not self._is_cheap()

    def _is_undecided(self) -> bool:
        is_early = self._is_cheap(_PATIENCE) and self._recorder.backward.accumulations < _MOST_BACKWARDS
        return is_early and self._recorder.gradients.has_open_questions()

    def _ends_training(self, passes: int, backwards: int, is_inner: bool) -> bool:
        """A loop over epochs needs only two passes."""
        if not self.may_cut(max(passes, backwards // 2 if passes > 1 else 0)):
            return False
        recorder = self._recorder
        is_accumulating = recorder.backward.accumulations > self._backwards_at_step
        is_waiting = is_accumulating or (self._steps != 1 and recorder.optimizers.await_steps)
        if is_waiting and recorder.optimizers.exist and backwards < _LONGEST_ACCUMULATION:
            return False
        return (is_inner and passes >= _INNER_PATIENCE) or not self._is_undecided()

    def loop(self, iterable: Any = itertools.repeat(None)) -> Iterator[Any]:  # noqa: B008
        """Wraps the iterable of a `for` loop. A `while` loop passes no argument."""
        is_counted = isinstance(iterable, (range, itertools.repeat, itertools.count))
        items = iterable.batches_() if type(iterable) is Placeholder else iter(iterable)
        if self._is_slice and isinstance(iterable, (itertools.repeat, itertools.count)):
            items = itertools.islice(items, _SLICE_PASSES)
        is_in_model = self._recorder.modules.running or self._recorder.interceptor.suspensions
        return items if is_in_model or self._steps == ALL_STEPS else self._limited(items, is_counted)

    def _limited(self, items: Iterator[Any], is_counted: bool) -> Iterator[Any]:
        recorder, is_inner = self._recorder, self._depth > 0
        began, work = recorder.backward.accumulations, recorder.graph.work
        training = evaluating = 0
        batches = self._batches
        self._depth += 1
        try:
            for item in items:
                reads_loader, backwards = self._batches > batches, recorder.backward.accumulations
                if training and self._ends_training(training, backwards - began, is_inner):
                    break
                is_long = reads_loader or (is_counted and recorder.graph.work - work > _CHEAP)
                if not training and is_long and self.may_cut(evaluating) and not self._awaits_training():
                    break
                calls, progress = recorder.modules.calls, self._progress()
                yield item
                batches = self._batches
                training += self._progress() > progress
                evaluating += recorder.modules.calls > calls
                if self._watches and self._has_shown_enough():
                    self._stop()
            else:
                return
            self.capped = True
        finally:
            self._depth -= 1

    def _progress(self) -> int:
        """`autograd.grad` counts too in a run that is compared, which need not get to later stages."""
        backward = self._recorder.backward
        return (backward.attempts if self._watches else backward.accumulations) + self._recorder.steps

    def _has_shown_enough(self) -> bool:
        recorder = self._recorder
        if self._seen_at is None:
            if all(watch.seen for watch in self._watches):
                self._seen_at = time.process_time(), recorder.backward.attempts, recorder.optimizers.updates
            return False
        since, backwards, updates = self._seen_at
        has_stepped = recorder.optimizers.updates >= updates + _PASSES or not recorder.optimizers.exist
        has_trained = recorder.backward.attempts >= backwards + _PASSES and has_stepped
        return time.process_time() - since > (_GRACE if has_trained else max(_GRACE, self._seconds / 4))

    def _awaits_training(self) -> bool:
        """A loop may run the model for a while before its first backward, as to fill a replay buffer."""
        recorder = self._recorder
        is_early = not recorder.backward.accumulations and time.monotonic() < self._impatient_at
        return is_early and self._depth == 1 and torch.is_grad_enabled()

    def after_step(self) -> None:
        recorder = self._recorder
        self._backwards_at_step = recorder.backward.accumulations
        driver = next((call for call in recorder.stack.calls if call.library_pass is not None), None)
        if driver is None or driver.library_pass is None:
            return
        steps = driver.library_pass.number + 2
        if self.may_cut(steps // 2 if not self._steps else steps) and not self._is_undecided():
            self.capped = True
            if not _ask_trainer_to_stop() and self._depth == 0:
                self._stop()


def _ask_trainer_to_stop() -> bool:
    """Lightning, Hugging Face and Ignite each have a flag that ends training as early stopping does."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if "self" in frame.f_code.co_varnames[:1]:
            trainer = variables_of(frame).get("self")
            for owner in (trainer, getattr(trainer, "__dict__", {}).get("control")):
                for flag in ("should_stop", "should_training_stop", "should_terminate"):
                    if type(getattr(owner, "__dict__", {}).get(flag)) is bool:
                        setattr(owner, flag, True)
                        return True
    return False


class _Batches:
    """A loader's iterator. It ends a library's evaluation early, whose loop is not rewritten."""

    def __init__(self, batches: Any, limiter: StepLimiter, is_for_library: bool) -> None:
        self._batches, self._limiter, self._is_for_library = batches, limiter, is_for_library
        self._backwards = limiter._recorder.backward.accumulations
        self._calls = limiter._recorder.modules.calls
        self._evaluated = 0

    def __iter__(self) -> _Batches:
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def __next__(self) -> Any:
        limiter, recorder = self._limiter, self._limiter._recorder
        self._evaluated += recorder.modules.calls > self._calls
        self._calls = recorder.modules.calls
        is_evaluation = self._is_for_library and recorder.backward.accumulations == self._backwards
        if is_evaluation and limiter.may_cut(self._evaluated):
            limiter.capped = True
            raise StopIteration
        limiter._batches += 1
        return next(self._batches)
