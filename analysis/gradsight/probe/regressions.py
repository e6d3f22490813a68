"""Finds what an edit makes worse, even where it cures the finding."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradsight.probe.evidence import Criterion, reported, some_of, watched
from gradsight.probe.runs import Run
from gradsight.probe.training import UNNAMED, Leaf
from gradsight.results.witness import Fault, NoError, Quality, ValueIs

_NEW_FAULTS = {
    Fault.NOT_FINITE: "gets a gradient that is not finite",
    Fault.REUSED: "is updated with stale gradients",
    Fault.OUTDATED: "reaches the loss only through a copy that its updates miss",
    Fault.SCALED: "is updated with scaled gradients",
}


def regression(witness: Criterion, before: Run, after: Run, known: frozenset[Fault]) -> str:
    """Describes what got worse, or is empty. `known` are faults that other findings run already."""
    old, new = before.training, after.training
    if lost := _lost(witness, before, after):
        return f"no gradient would reach {some_of(lost)} any more"
    for fault, consequence in _NEW_FAULTS.items():
        if fault not in known and (
            names := after.training.with_fault(fault) - before.training.with_fault(fault)
        ):
            return f"`{min(names)}` then {consequence}"
    if isinstance(witness, NoError) and (untrained := _untrained(witness, before, after)):
        return untrained
    if new.discarded and not old.discarded and old.accumulations > 1:
        return "a backward's gradients would be cleared before any step uses them"
    if new.idle_clips and not old.idle_clips and old.clips:
        return "the clip would no longer take effect"
    may_stop_training = isinstance(witness, ValueIs) and _meant_to_lose(witness, before)
    if old.updates and new.backwards >= old.backwards and not may_stop_training:
        stuck = after.training.with_fault(Fault.IDLE) - before.training.with_fault(Fault.IDLE)
        fed = {name for name, leaf in old.leaves.items() if leaf.nonzero}
        if names := {name for name in stuck & fed if new.leaves[name].is_parameter}:
            return f"{some_of(sorted(names))} would no longer be trained"
    return ""


def new_finding(before: Run, after: Run) -> str:
    """A rule that only the edited program's trace breaks. A run that raised is no measure of that."""
    if not (before.has_ended_well and after.has_ended_well):
        return ""
    known = {finding.rule for finding in reported(before)}
    new = (finding for finding in reported(after) if finding.rule not in known)
    return next((f"the run then shows {finding.rule}: {finding.message}" for finding in new), "")


def _meant_to_lose(witness: Criterion, before: Run) -> set[str]:
    leaves = before.training.leaves
    match witness:
        case NoError(keeps_gradients=False) if before.training.updates:
            # A constant is detached from leaves whose gradients the program has passed over in its steps.
            return {name for name in before.training.with_fault(Fault.IDLE) if not leaves[name].is_held}
        case ValueIs(quality=Quality.FROZEN):
            return set(watched(witness, before).leaves)
        case ValueIs(quality=Quality.UNTRACKED):
            return {
                name
                for name in watched(witness, before).leaves
                if not (name in leaves and leaves[name].is_held)
            }
    return set()


def _lost(witness: Criterion, before: Run, after: Run) -> list[str]:
    backwards, leaves = after.training.backwards, after.training.leaves

    def loses(old: Leaf, new: Leaf | None) -> bool:
        # It must be reached as late as before: a cut after the first step is a cut too.
        due = max((ordinal for ordinal in old.reached if ordinal <= backwards), default=0)
        if new is None:
            return old.is_parameter and bool(old.reached)
        if not new.reached or (new.is_starved and not old.is_starved):
            return bool(old.reached)
        is_sooner = new.reached[-1] < due and not (
            new.is_held and not old.is_held
        )  # as a toggle now pauses it
        return is_sooner or (old.nonzero and not new.nonzero)

    meant = _meant_to_lose(witness, before)
    olds = before.training.leaves.items()
    return [name for name, old in olds if name not in meant and loses(old, leaves.get(name))]


def _untrained(witness: NoError, before: Run, after: Run) -> str:
    """Describes parameters that stay untrained after the error is gone.

    The crashed run gives no baseline, so every parameter that could train is expected to.
    """
    old, new = before.training, after.training
    tried = old.backwards > old.accumulations or "backward" in watched(witness, before).error
    if tried and new.backwards < max(old.backwards, 1):
        return "the backward pass no longer runs"
    if any(leaf.reached and leaf.is_parameter for leaf in old.leaves.values()):
        return ""  # `_lost` has had something to compare
    if new.accumulations:
        missed = [name for name, leaf in new.leaves.items() if leaf.is_expected and not leaf.reached]
        if missed:
            return f"the error is gone, but no gradient reaches {some_of(missed)}"
    if starved := [name for name, leaf in new.leaves.items() if leaf.is_starved]:
        return f"the error is gone, but no gradient reaches {some_of(starved)}"
    fed = {name for name, leaf in new.leaves.items() if leaf.nonzero}
    if tried and old.leaves.keys() - {UNNAMED} and fed.isdisjoint(old.leaves):
        return "the error is gone, but nothing gets a gradient"
    return ""


def changed_result(witness: Criterion, before: Run, after: Run) -> str:
    """What differs that the fix should have left as it was; empty if nothing does."""
    old, new = before.training, after.training
    if isinstance(witness, ValueIs) and witness.quality in (Quality.LASTING, Quality.REGISTERED):
        return ""  # initialisation itself may change
    if old.losses and new.losses and not any(_alike(old.losses[0], loss) for loss in new.losses):
        return "it changes the value of the loss"
    if _keeps_gradients(witness):
        meant = _meant_to_lose(witness, before)
        for name, leaf in old.leaves.items():
            now = new.leaves.get(name)
            if leaf.first and now and name not in meant and not _alike(leaf.first, now.first):
                return f"it changes the first gradient of `{name}`"
    return ""


def differing_gradients(one: Run, other: Run) -> list[str]:
    """The leaves whose gradients differ beyond rounding, over the steps that both runs have."""
    ones, others = (
        {name: leaf.fingerprints for name, leaf in run.training.leaves.items() if leaf.nonzero}
        for run in (one, other)
    )
    norms = [numbers[0] for applied in (*ones.values(), *others.values()) for numbers in applied]
    # A gradient that is zero in theory, such as that of a bias before a batch norm, is all rounding.
    noise = 1e-6 * max(filter(math.isfinite, norms), default=0.0)

    def differs(name: str) -> bool:
        if name not in ones or name not in others:
            return True
        return not all(_same_gradient(*pair, noise) for pair in zip(ones[name], others[name], strict=False))

    return sorted(filter(differs, ones.keys() | others.keys()))


def _same_gradient(one: Sequence[float], other: Sequence[float], noise: float) -> bool:
    if not math.isfinite(one[0]) or not math.isfinite(other[0]):
        return math.isfinite(one[0]) == math.isfinite(other[0])
    tolerance = 1e-3 * max(one[0], other[0]) + noise
    return all(abs(mine - theirs) <= tolerance for mine, theirs in zip(one, other, strict=True))


def _keeps_gradients(witness: Criterion) -> bool:
    if isinstance(witness, NoError):
        return witness.keeps_gradients
    return isinstance(witness, ValueIs) and witness.quality in (Quality.UNTRACKED, Quality.PRESENT)


def _alike(old: float, new: float) -> bool:
    return not math.isfinite(old) or math.isclose(old, new, rel_tol=1e-3, abs_tol=1e-6)
