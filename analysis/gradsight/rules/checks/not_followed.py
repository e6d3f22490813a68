"""The analysis could not follow part of the program, so that part is not checked.

Without this hint, "no findings" would read as a clean result for code that nobody looked at. It stands:

- on a training step whose parameters could not be judged: the model's class is not known, its code is not
  followed, or the model, the optimizer or the loss went through a call that is not followed. The hint points
  to that place, and names the `gradsight run` command that watches the step instead;
- where the program loads a config file that does not parse;
- where the analysis stopped: at an exit, an error or an endless loop that has code after it, or in a program
  that takes more steps than the analysis allows.

## Wrong

```python
import torch

weight = torch.ones(3, requires_grad=True)
if weight.sum() < 0:
    raise SystemExit
    (weight * 2).sum().backward()
```

## Right

```python
import torch

weight = torch.ones(3, requires_grad=True)
if weight.sum() < 0:
    raise SystemExit
(weight * 2).sum().backward()
```

## Limits

A training step is an optimizer's `step()`, a `backward()` whose gradients are applied by hand, or in a
program with neither, the last call that is handed an optimizer. A library that makes its own optimizer and is
not modelled trains unnoticed. The summary of `check` counts the steps even where the hint is ignored.

A stop is reported in a package only for programs and functions that train.
Code after a `return`, code that a known condition
rules out, and code that an expected error skips get no hint. Nor does the code after a call that certainly
raises: that call counts as one that is not followed, and the rest is checked.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.coverage import STEP_VARIANT, run_advice
from gradsight.results.findings import Severity
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.training_steps import training_steps
from gradsight.source.spans import Span
from gradsight.trace.events import CallOverBudget, ConfigRejected, EndingKind, NotFollowed
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_DEAD_CODE: Final = "if that code is meant to run, make it reachable; otherwise remove it"
_FAILURE: Final = (
    "if the program gets past this, move the later code into a function, which is checked by itself"
)
_TOO_MUCH: Final = "move the later code into a file of its own, which is checked by itself"
_WORDING: Final = {
    EndingKind.RAISE: ("the analysis stops at an error", "this is raised", _FAILURE),
    EndingKind.ASSERT: ("the analysis stops at an `assert`", "this fails", _FAILURE),
    EndingKind.ERROR_EXIT: ("the analysis stops at an exit", "the program exits here", _FAILURE),
    EndingKind.EXIT: ("the analysis stops at an exit", "the program exits here", _DEAD_CODE),
    EndingKind.ENDLESS_LOOP: ("the analysis stops at an endless loop", "nothing ends this loop", _DEAD_CODE),
    EndingKind.UNREACHED_BREAK: ("the analysis stops at an endless loop", "no `break` is reached", _FAILURE),
    EndingKind.OUT_OF_STEPS: ("the analysis ran out of steps", "the steps run out here", _TOO_MUCH),
    EndingKind.TOO_DEEP: ("a value nests too deeply to follow", "the analysis gives up here", _TOO_MUCH),
}


def _calls_to(at: ProgramPoint) -> list[Span]:
    """The place itself, then the calls that lead there."""
    return [at.span, *(frame.call for frame in at.frame.chain() if frame.call is not None)]


def _unfollowed_steps(trace: Trace, code: Code) -> Iterator[Violation]:
    for at, lost in training_steps(trace, code):
        if lost is None:
            continue
        causes = [lost]
        if trace.path not in (at.span.path, lost[0].path):
            own = [span for span in _calls_to(at) if span.path == trace.path]
            causes += [(span, "the program gets there from here") for span in own[:1]]
        message = "this training step could not be followed, so it is not known whether its parameters train"
        yield Violation(at, message, run_advice(), causes, variant=STEP_VARIANT, is_hint=True)


def _over_budget(trace: Trace, call: CallOverBudget) -> Violation:
    outcome = "its layers are not looked at here" if call.of_module else "what it does here is unknown"
    return Violation(
        call.at,
        f"`{call.name}` takes too many steps to follow, so {outcome}",
        run_advice(),
        [(call.definition, "this is not followed")],
        span=next((span for span in _calls_to(call.at) if span.path == trace.path), call.at.span),
        is_hint=True,
        claims_absence=True,
    )


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    yield from _unfollowed_steps(trace, code)
    yield from (_over_budget(trace, call) for call in trace.of(CallOverBudget))
    for config in trace.of(ConfigRejected):
        message = f"{config.label} was not read, so its values are unknown: {config.reason}"
        yield Violation(config.at, message, "correct the file", is_hint=True)
    for event in trace.of(NotFollowed):
        headline, label, advice = _WORDING[event.kind]
        sites = [*_calls_to(event.at), *([event.unchecked] if event.unchecked else [])]
        own = next((site for site in sites if site.path == trace.path), event.at.span)
        causes: list[Cause] = [(event.at.span, label)]
        if event.unchecked is not None:
            causes.append((event.unchecked, "this is not checked"))
        outcome = (
            "the code after it is not checked" if event.unchecked else "the rest is checked only in part"
        )
        yield Violation(
            event.at, f"{headline}, so {outcome}", advice, causes, span=own, is_hint=True, claims_absence=True
        )
