"""Runs a call under an allowance of steps, and undoes all that it did if that is not enough."""

from __future__ import annotations

from collections.abc import Callable

from gradsight.domain.events import Backward, CallOverBudget, Step
from gradsight.domain.points import Frame, ProgramPoint, Site
from gradsight.domain.values import Value
from gradsight.interp.budget import CHECK_INTERVAL, AllowanceSpent, OutOfSteps
from gradsight.interp.context import Context
from gradsight.interp.inlining import SMALLEST_ALLOWANCE
from gradsight.interp.summaries.reuse import forget_summaries
from gradsight.semantics.nn.registration import is_module


def check_limits(cx: Context) -> None:
    budget = cx.budget
    budget.next_check = budget.spent + CHECK_INTERVAL
    if budget.allowances and budget.spent >= budget.allowances[-1].deadline:
        began = budget.allowances[-1].started
        if not any(log and log[-1].at.time > began for log in (cx.log.of(Backward), cx.log.of(Step))):
            raise AllowanceSpent
        budget.keep_running_calls()
    if budget.overdrawn:
        raise OutOfSteps


def _is_inside_model(frame: Frame) -> bool:
    return any(is_module(one.receiver) and one.method in ("__init__", "forward") for one in frame.chain())


def _forget_events(cx: Context, began: int) -> None:
    """What a module did while it was imported stays, since it will not run again."""
    log, caller = cx.log, cx.activation.frame

    def stays(at: ProgramPoint) -> bool:
        return at.time <= began or caller not in at.frame.chain()

    for events in log.events.values():
        if events and events[-1].at.time > began:
            events[:] = [event for event in events if stays(event.at)]
    log.parameters[:] = [parameter for parameter in log.parameters if stays(parameter.created.at)]
    log.escaped_nodes -= {node for node in log.escaped_nodes if node.at.time > began}
    log.dead_ends = {site: found for site, found in log.dead_ends.items() if stays(found[0].at)}
    if cx.observer is not None:
        cx.observer.discard_since(began)


def attempt(cx: Context, steps: int, run: Callable[[], Value]) -> Value | None:
    """The result, or None, with the state as it was before, if `AllowanceSpent` is raised."""
    budget, program = cx.budget, cx.program
    spent, site, path_condition, dropped = budget.spent, cx.site, cx.path_condition, cx.dropped
    reached, defined, ending = len(program.reached), len(program.defined), cx.log.ending
    checkpoint, allowance = cx.heap.checkpoint(), budget.grant(steps, cx.clock)
    try:
        return run()
    except AllowanceSpent:
        cx.heap.roll_back(checkpoint)
        cx.site, cx.path_condition, cx.dropped, cx.log.ending = site, path_condition, dropped, ending
        _forget_events(cx, allowance.started)
        forget_summaries(cx, allowance.started)
        while len(program.reached) > reached:
            program.reached.popitem()
        while len(program.defined) > defined:
            program.defined.popitem()
        budget.refund(budget.spent - spent)
        return None
    finally:
        budget.release(allowance)


def within_allowance(
    cx: Context, name: str, definition: Site, of_module: bool, run: Callable[[], Value]
) -> Value | None:
    """The call's result, or None, with the state as it was before, if it costs too much to follow."""
    budget, policy, node = cx.budget, cx.program.policy, definition.node
    is_model = of_module and not _is_inside_model(cx.activation.frame)
    steps = policy.allowance(definition, budget.remainder, is_model, node not in cx.program.reached)
    spent, result = budget.spent, None
    if steps is not None and steps < SMALLEST_ALLOWANCE and budget.allowances:
        result = run()  # giving up the caller as a whole loses less than giving up each of its small calls
    elif steps is not None:
        steps = max(steps, SMALLEST_ALLOWANCE)
        if (result := attempt(cx, steps, run)) is None:
            policy.note_exceeded(definition, steps)
    if result is not None:
        policy.count_call(node, budget.spent - spent)
    elif policy.reports_endings:
        cx.log.add(CallOverBudget(cx.now(), name, definition, of_module))
    return result
