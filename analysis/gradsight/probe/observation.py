"""Runs a program to see what its assignments really hold."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import dataclass

from gradsight.probe.positions import definition_at, watchpoint_of
from gradsight.probe.runner.instrumentation import assigned_targets
from gradsight.probe.runner.protocol import FACTS
from gradsight.probe.setups import Session, Subject
from gradsight.results.explanations import Answer, combined_answer
from gradsight.results.findings import Entry
from gradsight.rules.evidence import by_span
from gradsight.source.file import SourceFile
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace.measurements import ValueWatched
from gradsight.trace.observations import TensorObserved
from gradsight.trace.trace import Trace
from gradsight.trace.tri import agreed


@dataclass(frozen=True, slots=True)
class ObservedValue:
    """An assignment target, just after its statement. What differs between passes is None."""

    span: Span
    text: str
    requires_grad: Answer
    is_leaf: Answer
    grad_fn: str | None
    dtype: str | None
    shape: tuple[int | None, ...] | None
    device: str | None
    grad: bool  # `.grad` is set when the run ends
    synthesized: bool  # seen only in a slice, so it rests on invented inputs and is not an observation

    def describe(self) -> str:
        facts = {"requires_grad": self.requires_grad, "is_leaf": self.is_leaf, "grad_fn": self.grad_fn}
        parts = [f"{name}={value}" for name, value in facts.items() if value is not None]
        shape = None if self.shape is None else list(self.shape)
        parts += [str(part) for part in (self.dtype, shape, self.device) if part is not None]
        text = ", ".join([*parts, *([".grad set"] if self.grad else [])])
        return f"{text}, from synthesized inputs" if self.synthesized else text


@dataclass(frozen=True, slots=True)
class Observation:
    summary: str
    values: tuple[ObservedValue, ...] = ()
    substitutions: tuple[str, ...] = ()


def observe(
    session: Session, path: str, sources: SourceStore, lines: Collection[int] | None = None
) -> Observation:
    """`lines` are numbered as in the file's tree; None means all."""
    source = sources.read(path)
    targets = [
        target
        for node in ast.walk(source.tree)
        if isinstance(node, ast.stmt)
        for target in assigned_targets(node)
        if not isinstance(target, ast.Subscript) and (lines is None or target.lineno in lines)
    ]
    if not targets:
        return Observation("not observed: nothing is assigned here")
    targets.sort(key=source.span)
    subject = Subject(sources, [watchpoint_of(source, target, FACTS) for target in targets])
    definitions = [definition_at(source, source.span(target)) for target in targets]
    fallback = Entry(path, next(filter(None, reversed(definitions)), ""))
    whole, sliced, reason = Observation(""), Observation(""), ""
    for setup, run in session.explore(subject, Entry(path), fallback):
        synthesized = setup.guess is not None
        values = _values(run.trace, source, synthesized) if run.trace else ()
        ending = run.ending_text
        reason = reason or ending
        summary = f"{'run' if synthesized else 'observed'} on {session.describe(setup)}"
        summary += f", until it {ending}" if ending else ""
        seen = Observation(summary, values, run.substitutions)
        if synthesized and len(values) > len(sliced.values):
            sliced = seen
        elif not synthesized and len(values) > len(whole.values):
            whole = seen
        if values and (not ending or (run.failure and run.failure["autograd"])):
            break
    if not whole.values and not sliced.values:
        return Observation(f"not observed: the program {reason or 'puts no tensor here'}")
    return _completed(whole, sliced)


def _completed(whole: Observation, sliced: Observation) -> Observation:
    """A slice only fills in the places that the program itself did not reach."""
    reached = {value.span for value in whole.values}
    rest = [value for value in sliced.values if value.span not in reached]
    if not rest or not reached:
        return sliced if rest else whole
    return Observation(
        f"{whole.summary}; the rest {sliced.summary}",
        tuple(sorted((*whole.values, *rest), key=lambda value: value.span)),
        tuple(dict.fromkeys(whole.substitutions + sliced.substitutions)),
    )


def _values(trace: Trace, source: SourceFile, synthesized: bool) -> tuple[ObservedValue, ...]:
    filled = {event.at.span for event in trace.of(ValueWatched) if event.has_grad}
    return tuple(
        ObservedValue(
            span := seen[0].at.span,
            source.text_at(span),
            requires_grad=combined_answer(one.node.requires_grad for one in seen),
            is_leaf=combined_answer(one.node.is_leaf for one in seen),
            grad_fn=agreed(one.node.grad_fn for one in seen),
            dtype=agreed(one.dtype for one in seen),
            shape=agreed(one.shape for one in seen),
            device=agreed(one.device for one in seen),
            grad=span in filled,
            synthesized=synthesized,
        )
        for seen in sorted(by_span(trace.of(TensorObserved)), key=lambda seen: seen[0].at.span)
    )
