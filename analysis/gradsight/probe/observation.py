"""Runs a program to see what its assignments really hold."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gradsight.probe.evidence import ending_text
from gradsight.probe.positions import definition_at, watchpoint_of
from gradsight.probe.runner.instrumentation import assigned_targets
from gradsight.probe.runner.protocol import FACTS, TensorSeen
from gradsight.probe.setups import Session, Subject
from gradsight.results.explanations import Answer
from gradsight.results.findings import Entry
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore


@dataclass(frozen=True, slots=True)
class ObservedValue:
    """An assignment target, just after its statement. What differs between passes is None."""

    span: Span
    text: str
    requires_grad: Answer
    is_leaf: Answer
    grad_fn: str | None
    dtype: str | None
    shape: tuple[int, ...] | None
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
    for setup, report in session.explore(subject, Entry(path), fallback):
        synthesized = setup.guess is not None
        values = tuple(
            _merged(source.span(target), source.text(target), watched["facts"], synthesized)
            for target, watched in zip(targets, report["watched"], strict=True)
            if watched["facts"]
        )
        ending = ending_text(report, sources)
        reason = reason or ending
        summary = f"{'run' if synthesized else 'observed'} on {session.describe(setup)}"
        summary += f", until it {ending}" if ending else ""
        seen = Observation(summary, values, tuple(report["substitutions"]))
        if synthesized and len(values) > len(sliced.values):
            sliced = seen
        elif not synthesized and len(values) > len(whole.values):
            whole = seen
        if values and (not ending or (report["failure"] and report["failure"]["autograd"])):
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


def _merged(span: Span, text: str, seen: Sequence[TensorSeen], synthesized: bool) -> ObservedValue:
    def answer(values: set[bool]) -> Answer:
        return values.pop() if len(values) == 1 else "varies"

    grad_fns = {facts["grad_fn"] for facts in seen}
    dtypes = {facts["dtype"] for facts in seen}
    shapes = {tuple(facts["shape"]) for facts in seen}
    devices = {facts["device"] for facts in seen}
    return ObservedValue(
        span,
        text,
        requires_grad=answer({facts["requires_grad"] for facts in seen}),
        is_leaf=answer({facts["is_leaf"] for facts in seen}),
        grad_fn=grad_fns.pop() if len(grad_fns) == 1 else None,
        dtype=dtypes.pop() if len(dtypes) == 1 else None,
        shape=shapes.pop() if len(shapes) == 1 else None,
        device=devices.pop() if len(devices) == 1 else None,
        grad=any(facts["grad"] for facts in seen),
        synthesized=synthesized,
    )
