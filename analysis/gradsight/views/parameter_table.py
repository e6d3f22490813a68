"""The state of each parameter after a recorded run, and those states folded by module."""

from __future__ import annotations

import ast
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from gradsight.results.runs import ParameterGroup, ParameterRow, ParameterState
from gradsight.rules.evidence import reached_tensors
from gradsight.rules.lost_gradients import cut_above, cut_place
from gradsight.rules.syntax import Code
from gradsight.rules.wording import allocation_site
from gradsight.source.spans import Span
from gradsight.trace.events import Backward
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.labels import short_name
from gradsight.trace.measurements import NonFiniteGradient, ParameterSummary, VanishedGradient
from gradsight.trace.trace import Trace

Verdict = tuple[ParameterState, Span | None, str]
_Pattern = tuple[tuple[str, ...], ...]  # the alternatives for each part of a dotted name


def flag_text(code: Code, span: Span) -> str:
    """`requires_grad_(False)` for that call, and `get_peft_model(…)` for a longer one."""
    found = code.at(span)
    if not isinstance(found.node, ast.Call):
        return "requires_grad = False" if found.is_a(ast.Attribute) else ""
    arguments = [*found.node.args, *found.node.keywords]
    is_short = len(arguments) == 1 and isinstance(arguments[0], ast.Constant)
    return f"{found.name}({ast.unparse(arguments[0]) if is_short else '…' * bool(arguments)})"


def _frozen(code: Code, summary: ParameterSummary) -> Verdict:
    node = summary.tensor.node
    if node.origin is not Origin.FLAG:
        return ParameterState.FROZEN, node.at.span, "frozen when first seen"
    return ParameterState.FROZEN, node.at.span, flag_text(code, node.at.span)


def cut_verdict(cut: Node) -> Verdict:
    by = cut.at.mode.label or "no_grad" if cut.cut is Cut.MODE else short_name(cut.label).strip(".()")
    return ParameterState.NO_GRADIENT, cut_place(cut)[0], f"cut by {by}"


def _no_gradient(trace: Trace, summary: ParameterSummary) -> Verdict:
    state, use = ParameterState.NO_GRADIENT, summary.last_use
    if not trace.of(Backward):
        return state, None, "no backward ran"
    if use is not None and summary.tensor in reached_tensors(trace):  # a derivative drops a bias, for one
        return state, use.at.span, "the loss does not depend on it"
    if (cut := cut_above(trace, summary.tensor)) is not None:
        return cut_verdict(cut)
    if use is None:
        return state, allocation_site(summary.tensor), "not used in these steps"
    return state, use.at.span, "no loss uses its result"


def _verdict(trace: Trace, code: Code, summary: ParameterSummary) -> Verdict:
    tensor = summary.tensor
    if not (summary.was_trainable or summary.gradients or tensor.node.requires_grad):
        return _frozen(code, summary)
    if summary.not_finite:
        first = next((event for event in trace.of(NonFiniteGradient) if tensor in event.leaves), None)
        return (
            ParameterState.NOT_FINITE,
            first.node.at.span if first else None,
            f"from {first.grad_fn}" if first else "",
        )
    if not summary.gradients and not summary.updates:
        return _no_gradient(trace, summary) if tensor.node.requires_grad else _frozen(code, summary)
    if summary.gradients and not summary.nonzero:
        end = next((event for event in reversed(trace.of(VanishedGradient)) if tensor in event.leaves), None)
        if end is None:
            return ParameterState.ALWAYS_ZERO, None, ""
        node = max(end.cancelled_by, key=lambda user: user.at.time, default=end.node)
        how = "cancels in" if end.cancelled_by else "blocked by"
        return ParameterState.ALWAYS_ZERO, node.at.span, f"{how} {short_name(node.label).strip('.()')}"
    if not summary.updates and not tensor.escaped:
        if tensor.optimizers:
            return ParameterState.NOT_STEPPED, tensor.optimizers[0].at.span, "no step had its gradient"
        return ParameterState.NO_OPTIMIZER, allocation_site(tensor), ""
    if summary.updates_lost:
        place = summary.converted.span if summary.converted else allocation_site(tensor)
        return ParameterState.UPDATE_LOST, place, f"rounded away in {summary.dtype}"
    return ParameterState.TRAINS, None, ""


def _is_of_interest(summary: ParameterSummary) -> bool:
    """Not so a stand-in that a library keeps, or a model that was only built."""
    tensor = summary.tensor
    is_in_use = any("called" in holder.marks for holder in tensor.holders())
    return bool(tensor.optimizers or summary.gradients or (tensor.name and (summary.last_use or is_in_use)))


def parameter_rows(trace: Trace, code: Code) -> tuple[ParameterRow, ...]:
    """In the order in which they were made."""
    summaries = [summary for summary in trace.of(ParameterSummary) if _is_of_interest(summary)]
    trained = {one.tensor.full_name for one in summaries if one.tensor.optimizers or one.updates}

    def is_copy(summary: ParameterSummary) -> bool:
        """Such as a model that is loaded again for a test, or what FSDP puts in the place of a shard."""
        tensor = summary.tensor
        is_idle = not (tensor.optimizers or summary.updates) and (tensor.escaped or not summary.gradients)
        return is_idle and tensor.full_name in trained

    return tuple(
        ParameterRow(
            summary.tensor.full_name,
            summary.size,
            summary.dtype,
            *_verdict(trace, code, summary),
            allocation_site(summary.tensor),
            summary.norm,
        )
        for summary in sorted(summaries, key=lambda one: one.tensor.created.at.time)
        if not is_copy(summary)
    )


def _merged(patterns: dict[_Pattern, int]) -> dict[_Pattern, int]:
    """Joins patterns that differ in one part, so that the result still matches exactly the same names."""
    for index in reversed(range(max(map(len, patterns)))):
        groups: dict[object, list[_Pattern]] = {}
        for pattern in patterns:
            is_open = index < len(pattern) and pattern[index] != ("*",)
            key = (
                (pattern[:index], pattern[index + 1 :], pattern[index][0].isdecimal()) if is_open else pattern
            )
            groups.setdefault(key, []).append(pattern)
        joined = {}
        for first, *others in groups.values():
            parts = tuple(part for pattern in (first, *others) for part in pattern[index]) if others else ()
            pattern = (*first[:index], parts, *first[index + 1 :]) if others else first
            joined[pattern] = sum(patterns[one] for one in (first, *others))
        patterns = joined
    return patterns


def _alternatives(parts: Sequence[str]) -> str:
    if len(parts) > 2 and parts[0].isdecimal():
        numbers = sorted(map(int, parts))
        runs = (
            [n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0])
        )
        return "{" + ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) + "}"
    return parts[0] if len(parts) == 1 else "{" + ",".join(parts) + "}"


def folded(rows: Iterable[ParameterRow]) -> list[ParameterGroup]:
    """A module whose parameters are all alike is one line, and so are siblings that are."""
    names: dict[tuple[ParameterState, Span | None, str], list[tuple[str, ...]]] = {}
    verdicts: dict[tuple[str, ...], set[object]] = {}
    for row in rows:
        verdict, parts = (row.state, row.span, row.reason), tuple(row.name.split("."))
        names.setdefault(verdict, []).append(parts)
        for length in range(1, len(parts)):
            verdicts.setdefault(parts[:length], set()).add(verdict)
    groups = []
    for verdict, members in names.items():
        patterns: Counter[_Pattern] = Counter()
        for parts in members:
            prefixes = (parts[:length] for length in range(1, len(parts)))
            module = next((prefix for prefix in prefixes if len(verdicts[prefix]) == 1), None)
            patterns[tuple((part,) for part in ((*module, "*") if module else parts))] += 1
        for pattern, count in _merged(patterns).items():
            groups.append(ParameterGroup(".".join(map(_alternatives, pattern)), count, *verdict))
    return groups
