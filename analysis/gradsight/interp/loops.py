"""`for` and `while`.

A short known sequence is unrolled. Otherwise the first pass runs exactly, and later ones with an unknown
counter until a pass shows nothing new. When a loop runs again it skips the exact pass, and one mostly does.
A loop whose length is unknown is taken to run.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import starmap
from typing import Final

from gradsight.domain.events import Backward, Ending, Step
from gradsight.domain.heap import ABSENT, Snapshot
from gradsight.domain.joins import Joiner
from gradsight.domain.points import LoopPass, Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    Const,
    Items,
    PossiblyUnbound,
    Series,
    Value,
    present,
)
from gradsight.interp.branches import condition
from gradsight.interp.context import Context, Exit, site_of
from gradsight.interp.liveness import dead_names, target_names, temporaries
from gradsight.interp.loop_data import (
    are_plain,
    drop_like_items,
    forget_progress,
    moves_only_data,
    only_add_data,
)
from gradsight.interp.loop_history import EarlierRuns
from gradsight.interp.parameter_loops import ParameterLoop
from gradsight.interp.paths import enter_condition, gather, settle
from gradsight.interp.widening import (
    allow_single_pass,
    brings_news,
    carried_changes,
    havoc_unstable,
    only_gradients_blur,
    transitions_of,
    unstable,
    widen,
)
from gradsight.semantics.host import PathEnded
from gradsight.semantics.sequences import use_up
from gradsight.source.usage import usage_of
from gradsight.trace.events import EndingKind

_MOST_GENERAL_PASSES: Final = 4
_LONGEST_UNROLLED: Final = 48
_UNROLLING_STEPS: Final = 400  # what the rest of a loop may cost if it is to be unrolled
_BUILDING_STEPS: Final = 4000  # the same in a constructor, where each pass makes layers of its own
_MOST_TRAINING_PASSES: Final = 4
_LONG_PASS_STEPS: Final = 3000

Clause = ast.For | ast.AsyncFor | ast.comprehension


class _Loop:
    def __init__(
        self, cx: Context, site: Site, node: ast.AST, body: Callable[[Value], bool], length: int | None = None
    ) -> None:
        self.cx, self.site, self.node, self.body = cx, site, node, body
        self.started = cx.now().time
        self.passes = 0
        self.earlier = EarlierRuns(cx, site, node, length, lambda: self.dead_names)
        self.cost = 0
        self.backwards = len(cx.log.of(Backward))
        self.outer = cx.loop, cx.path_condition
        self.executed: set[ast.AST] = set()  # by its passes
        self.last_executed: set[ast.AST] = set()
        self.found_code = False  # the last pass ran a statement that no earlier one had

    @property
    def targets(self) -> list[str]:
        return target_names(getattr(self.node, "target", None))

    @property
    def dead_names(self) -> Collection[str]:
        node, scope, function = self.node, self.cx.activation.scope, self.cx.activation.function
        if not isinstance(node, ast.For | ast.AsyncFor | ast.While):
            return self.targets
        return dead_names(scope.file, node, function.node if function else scope.file.tree)

    def drop_temporaries(self) -> None:
        """Else a branch would join them with the last pass's, and those joins would grow with each pass."""
        node, scope, function = self.node, self.cx.activation.scope, self.cx.activation.function
        if function is not None and isinstance(node, ast.For | ast.AsyncFor | ast.While):
            for name in temporaries(scope.file, node, function.node):
                if name in scope.slots:
                    self.cx.heap.write(scope, name, ABSENT)

    def run_body(self, item: Value) -> bool:
        program = self.cx.program
        outer, program.executed = program.executed, set()
        try:
            return self.body(item)
        except PathEnded:
            return False
        finally:
            self.last_executed = program.executed
            new = program.executed - self.executed
            self.found_code = bool(new)
            self.executed |= new
            outer |= new
            program.executed = outer

    def run_pass(self, item: Value) -> bool:
        cx, activation = self.cx, self.cx.activation
        cx.spend()
        spent = cx.budget.spent
        cx.site, cx.path_condition = self.site, self.outer[1]
        cx.loop = LoopPass(
            self.site, activation.frame, self.started, cx.now().time, self.passes, self.outer[0]
        )
        if self.passes:
            self.drop_temporaries()
        self.passes += 1
        if type(item) is PossiblyUnbound:
            activation.continues.append(Exit(cx.heap.snapshot(), NONE))
            enter_condition(cx)
        alive = self.run_body(present(item))
        self.cost = cx.budget.spent - spent + 1
        cx.site = self.site
        return gather(cx, activation.continues, NONE if alive else None) is not None

    def trains_in_inner_loop(self) -> bool:
        """If so, that loop's passes have shown how gradients meet."""
        backwards = self.cx.log.of(Backward)[self.backwards :]
        return any(event.at.loop and event.at.loop.loop_started > self.started for event in backwards)

    def is_experiment(self) -> bool:
        """Whether a long pass has built the model that it trained, as for each of several seeds or folds."""
        if self.cost < _LONG_PASS_STEPS:
            return False
        steps = (step for step in self.cx.log.of(Step) if step.at.time > self.started)
        made = [
            tensor.created.at.time for step in steps for tensor, _, _ in step.grads if tensor.is_parameter
        ]
        return bool(made) and min(made) > self.started

    def only_repeats(self, series: Series, start: Snapshot) -> bool:
        """Whether nothing tells its passes apart or counts them, as in `for _ in range(10): play()`."""
        if series.distinct or series.length is None or series.length <= 2 or type(self.node) is not ast.For:
            return False
        if not usage_of(self.cx.activation.scope.file, self.node).names.keys().isdisjoint(self.targets):
            return False
        carried = carried_changes(self.cx, start, self.dead_names)
        counts = any(type(cell.slots.get(key)) in (Items, Const, Tensor) for cell, key, _ in carried)
        return not counts and moves_only_data(self.cx, start)

    def unrolls(self, series: Series, start: Snapshot) -> bool:
        done, length = self.passes, series.length
        if done == 0 or self.cx.budget.exhausted or self.earlier.history is not None:
            return done == 0
        if done == 1 and self.only_repeats(series, start):
            return False
        trains = len(self.cx.log.of(Backward)) > self.backwards
        if done < series.distinct:
            is_long_table = series.distinct > _LONGEST_UNROLLED and done >= _MOST_TRAINING_PASSES
            if is_long_table and not self.cx.program.policy.is_program:
                return False
            return not (
                trains and series.distinct > 2 * _MOST_TRAINING_PASSES and done >= _MOST_TRAINING_PASSES
            )
        if length is None or length <= 2:
            return length is not None
        frame = self.cx.activation.frame
        builds = any(one.method == "__init__" for one in frame.chain())
        allowed = _BUILDING_STEPS if builds else _UNROLLING_STEPS
        if frame.is_installed:  # the call has steps of its own
            allowed = self.cx.budget.remainder
        return not trains and length <= _LONGEST_UNROLLED and (length - done) * self.cost <= allowed

    def generalise(self, start: Snapshot, item: Callable[[], Value]) -> None:
        """Runs passes that each stand for all later ones."""
        cx, entry = self.cx, start
        transitions: set[object] = set()
        for attempt in range(_MOST_GENERAL_PASSES):
            widen(cx, start, self.targets)
            if self.earlier.ends_alike(entry, self.executed):
                return
            start = cx.heap.snapshot()
            if not self.run_pass(item()):
                cx.heap.restore(start)
                break
            is_long = self.cost >= _LONG_PASS_STEPS
            drop_like_items(cx, start)
            carried = carried_changes(cx, start, self.dead_names)
            changes = unstable(carried)
            has_news = attempt == 0 and not is_long and any(starmap(brings_news, carried))
            if only_gradients_blur(changes) and (is_long or (not has_news and self.trains_in_inner_loop())):
                break
            if not has_news and only_add_data(cx, changes):  # as when nothing is unstable
                break
            last, transitions = transitions, transitions_of(changes)
            if attempt > 0 and not self.found_code and (transitions <= last or are_plain(cx, changes)):
                forget_progress(cx, start, changes)
                break
            if attempt + 1 == _MOST_GENERAL_PASSES or cx.budget.exhausted:
                havoc_unstable(cx, start)
                break
            Joiner(cx).states(start)
        self.earlier.add(entry, self.executed)

    def run_item(self, series: Series, parameters: ParameterLoop | None) -> bool:
        index = self.passes
        item = series.at(index) if self.earlier.history is None else series.beyond(0)
        if parameters is None or index + 1 >= series.distinct:  # the last leaves its values in the variables
            return self.run_pass(item)
        alive = parameters.run_pass(
            index, item, lambda: frozenset(self.last_executed) if self.run_pass(item) else None
        )
        self.passes = index + 1
        return alive

    def over(self, series: Series, target: ast.expr, code: ast.AST) -> bool:
        cx, length = self.cx, series.length
        if series.repeats and (length is None or length > 2):
            self.earlier.start_general()
        parameters = (
            ParameterLoop.over(cx, series, target, code, self.dead_names) if series.distinct > 1 else None
        )
        start, pending = cx.heap.snapshot(), cx.activation.pending
        while length is None or self.passes < length:
            if self.passes == 1 and self.earlier.has_settled(start):
                break
            if self.passes >= max(series.distinct, 1) and self.is_experiment():
                widen(cx, start)
                havoc_unstable(cx, start)
                break
            if not self.unrolls(series, start):
                index = self.passes
                if series.repeats or index < series.distinct:
                    so_far = cx.heap.snapshot()
                    self.generalise(start, partial(series.beyond, index))
                    if length is None:
                        allow_single_pass(cx, so_far)
                else:
                    widen(cx, start)
                break
            if not self.run_item(series, parameters):
                if length is not None or cx.activation.pending > pending:
                    return False
                cx.heap.restore(start)  # every pass raises, so the program can only go on without one
                break
        return True


def _in_loop(cx: Context, run: Callable[[], bool], orelse: list[ast.stmt]) -> bool:
    activation = cx.activation
    outer = activation.breaks, activation.continues, cx.loop, cx.path_condition
    breaks: list[Exit] = []
    start, pending = cx.heap.snapshot(), activation.pending
    activation.breaks, activation.continues = breaks, []
    try:
        alive = run()
    finally:
        activation.breaks, activation.continues, cx.loop, cx.path_condition = outer
    if alive and orelse:
        alive = cx.run(orelse)
    alive = gather(cx, breaks, NONE if alive else None) is not None
    settle(cx, start, pending)
    return alive


def iterate(
    cx: Context, site: Site, node: Clause, code: ast.AST, source: Value, body: Callable[[Value], bool]
) -> bool:
    """`code` is the loop, or the comprehension that the clause is part of."""
    cx.site = site
    series = cx.series(source)

    def run() -> bool:
        alive = _Loop(cx, site, node, body, series.length).over(series, node.target, code)
        if alive:
            cx.site = site
            use_up(cx, source)
        return alive

    return _in_loop(cx, run, getattr(node, "orelse", []))


def run_for(cx: Context, node: ast.For | ast.AsyncFor) -> bool:
    def body(item: Value) -> bool:
        cx.assign(node.target, item)
        return cx.run(node.body)

    return iterate(cx, site_of(cx, node), node, node, cx.eval(node.iter), body)


def _has_break(body: Iterable[ast.AST]) -> bool:
    return any(
        type(node) is ast.Break
        or _has_break(node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node))
        for node in body
        if not isinstance(node, ast.expr)
    )


def run_while(cx: Context, node: ast.While) -> bool:
    def holds() -> bool | None:
        return condition(cx, node.test).truth

    def run() -> bool:
        loop = _Loop(cx, site_of(cx, node), node, lambda _: holds() is not False and cx.run(node.body))
        if holds() is False:
            return True
        loop.earlier.start_general()
        start = cx.heap.snapshot()
        if not loop.run_pass(NONE):
            return False
        if holds() is not False and not loop.earlier.has_settled(start):
            loop.generalise(start, lambda: NONE)
        # A condition that still holds may stop holding through something that is not followed.
        if not (type(node.test) is ast.Constant and node.test.value):
            return True
        kind = EndingKind.UNREACHED_BREAK if _has_break(node.body) else EndingKind.ENDLESS_LOOP
        cx.site = loop.site
        cx.log.ending = Ending(cx.now(), kind)
        return False

    return _in_loop(cx, run, node.orelse)
