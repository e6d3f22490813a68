"""Decides from the traces of runs whether a finding's fault shows, and whether an edit cures it."""

from __future__ import annotations

from typing import NamedTuple

from gradsight.engine.recorded import shown_violations
from gradsight.probe.runner.failures import is_about_gradients
from gradsight.probe.runs import Run, shortened
from gradsight.probe.watched import Watched, watched_in
from gradsight.results.findings import Finding, Severity
from gradsight.results.witness import Fault, FreeOf, NoError, Quality, ValueIs, Witness
from gradsight.source.store import SourceStore

# How a value is before and after a good fix.
_STATES = {
    Quality.PRESENT: ("None", "set"),
    Quality.TRACKED: ("cut off", "in the graph"),
    Quality.UNTRACKED: ("holds a graph", "holds none"),
    Quality.REACHED: ("gets no gradient", "gets one"),
    Quality.REGISTERED: ("unregistered", "in `parameters()`"),
    Quality.TRAINED: ("untrained", "trained"),
    Quality.FROZEN: ("requires grad", "frozen"),
    Quality.NOT_EMPTY: ("empty", "yields items"),
    Quality.LASTING: ("built for each call", "part of the model"),
}
_FAULTS = {
    Fault.REUSED: ("stale gradients applied again", "each applied once"),
    Fault.DISCARDED: ("gradients cleared unused", "all applied"),
    Fault.UNCLIPPED: ("clip without effect", "clips the update"),
    Fault.SCALED: ("scaled gradients applied", "unscaled first"),
    Fault.OUTDATED: ("computed from old parameters", "from the current ones"),
    Fault.NOT_FINITE: ("gradients not finite", "finite"),
    Fault.IDLE: ("untrained", "trained"),
}


class Reported(NamedTuple):
    """For a finding with no witness of its own: its rule is silent on the recorded trace."""

    rule: str


Criterion = Witness | Reported


def watched(witness: Criterion, run: Run) -> Watched:
    place = watched_in(run.trace, witness, run.watched) if run.trace else Watched()
    if isinstance(witness, NoError) and witness.is_deferred and place.held and not place.failed:
        if error := run.framework_error:
            return Watched(place.held - 1, 1, error)
    return place


def reported(run: Run) -> list[Finding]:
    """The errors and warnings that the rules find in the run's trace."""
    findings = shown_violations(run.trace, run.sources, lambda part, error: None) if run.trace else ()
    return [finding for finding in findings if finding.severity is not Severity.HINT]


def fails(witness: Criterion, run: Run) -> bool:
    """Whether the run shows the fault."""
    place, training = watched(witness, run), run.training
    match witness:
        case Reported(rule):
            return place.held + place.failed > 0 and any(one.rule == rule for one in reported(run))
        case NoError(fragment=fragment):
            return fragment in place.error if fragment else is_about_gradients(place.error)
        case ValueIs(quality=Quality.TRACKED):
            is_cut = place.failed > 0 or (place.held > 0 and not _leads_to_leaves(place, run))
            return is_cut and _had_its_chance(run)
        case ValueIs(quality=Quality.TRAINED | Quality.REACHED):
            return place.failed > 0 and _had_its_chance(run)
        case ValueIs(quality=Quality.LASTING) if run.failure:
            return place.failed > 0 or "empty parameter list" in run.failure["message"]
        case ValueIs():
            return place.failed > 0
        case FreeOf(Fault.DISCARDED):
            return training.discarded > 0 and not _is_cut_before_a_step(run)
        case FreeOf(Fault.UNCLIPPED):
            return training.idle_clips > 0 and not _is_cut_before_a_step(run)
        case FreeOf(Fault.IDLE) if _trains_no_parameter(run):
            return place.held + place.failed > 0
        case FreeOf(fault):
            reached = place.held + place.failed > 0
            return reached and bool(run.training.with_fault(fault)) and _had_its_chance(run)


def _trains_no_parameter(run: Run) -> bool:
    """Whether a backward ran although all are frozen, as it does when the input requires grad."""
    training = run.training
    parameters = run.trace.parameters if run.trace else ()
    is_frozen = bool(parameters) and not any(tensor.node.requires_grad for tensor in parameters)
    return is_frozen and bool(training.accumulations) and not training.cycles


def _is_cut_before_a_step(run: Run) -> bool:
    """Whether the loop was cut short before any update, so that a longer run is needed."""
    training = run.training
    has_optimizer = any(leaf.is_held for leaf in training.leaves.values())
    return run.capped and has_optimizer and not training.updates


def _leads_to_leaves(place: Watched, before: Run) -> bool:
    """Whether the gradient reaches a leaf of the unedited program, not only one that the edit made."""
    known = before.training.leaves
    parameters = {name for name, leaf in known.items() if leaf.is_parameter}
    return any(name in (parameters or known) for name in place.leaves)


def _had_its_chance(run: Run) -> bool:
    """Whether the run got as far as training, or failed in autograd."""
    failure, training = run.failure, run.training
    return bool(training.backwards or training.updates or (failure and failure["autograd"]))


def holds(witness: Criterion, run: Run) -> bool:
    """The run shows, by itself, that there is no such fault."""
    if fails(witness, run) or not run.has_ended_well:
        return False
    place = watched(witness, run)
    return place.held > 0 and not place.failed and not _missing_chance(witness, run)


def why_not_shown(witness: Criterion, run: Run) -> str:
    """Completes "the program ..." for a run that ended well, and neither `fails` nor `holds`."""
    missing = _missing_chance(witness, run) if watched(witness, run).held else ""
    return "does not get to show the fault" + (f": it {missing}" if missing else "")


def _missing_chance(witness: Criterion, run: Run) -> str:
    """Why the run could not have shown the fault. It completes "the program ...", or is empty."""
    if run.doubts:
        return run.doubts[0]
    training = run.training
    match witness:
        case Reported():
            return "may have it in a way that the recorder does not see"
        case FreeOf() if not training.backwards:
            return "runs no backward"
        case FreeOf(Fault.NOT_FINITE) if training.skipped_steps:
            return "has steps skipped by its `GradScaler`, which may or may not be overflows"
        case FreeOf(Fault.SCALED) if not training.is_scaled:
            return "scales no loss here"
        case FreeOf(Fault.REUSED | Fault.OUTDATED) if training.cycles < 2:
            return "does not get to a second update"
        case FreeOf(Fault.SCALED | Fault.DISCARDED | Fault.UNCLIPPED) if not training.updates:
            return "does not get to an update"
        case FreeOf(Fault.DISCARDED) if not training.has_accumulated:
            return "accumulates no gradients here"
        case FreeOf(Fault.UNCLIPPED) if not training.clips:
            return "makes no clip that the probe can follow"
        case FreeOf(Fault.UNCLIPPED) if training.has_idle_scaler:
            return "has its `GradScaler` switched off here"
    return ""


def is_cured(witness: Criterion, before: Run, after: Run, is_watched: bool) -> bool:
    """Without `is_watched`, the edit has removed the witness's place."""
    old, new = before.training, after.training
    place = watched(witness, after)
    match witness:
        case Reported(rule):
            counts = [sum(one.rule == rule for one in reported(run)) for run in (before, after)]
            return counts[1] < counts[0] and new.updates >= min(old.updates, 2)
        case NoError():
            if not is_watched:
                return after.has_ended_well
            passed = place.held > watched(witness, before).held or after.ending == "finished"
            return passed and place.held > 0 and not place.failed
        case ValueIs(quality=quality):
            if place.failed or not place.held:
                return False
            return quality is not Quality.TRACKED or _leads_to_leaves(place, before)
        case FreeOf(Fault.DISCARDED):
            return not new.discarded and new.updates > 0
        case FreeOf(Fault.UNCLIPPED):
            return new.idle_clips < old.idle_clips and new.clips > old.clips
        case FreeOf(fault):
            return bool(_cured_leaves(fault, before, after))


def _cured_leaves(fault: Fault, before: Run, after: Run) -> list[str]:
    leaves = after.training.leaves
    gone = before.training.with_fault(fault) - after.training.with_fault(fault)
    if fault is Fault.IDLE and _trains_no_parameter(before):
        gone |= {name for name, leaf in leaves.items() if leaf.is_parameter}
    if fault is not Fault.NOT_FINITE:  # where the right gradient may be zero
        gone -= after.training.with_fault(Fault.IDLE)
    return sorted(name for name in gone if name in leaves)


def new_doubt(before: Run, after: Run) -> str:
    """Why an edited run proves nothing: a stand-in let through something new. Empty if none did."""
    doubts = [doubt for doubt in after.doubts if doubt not in before.doubts]
    if after.training.skipped_steps and not after.training.updates:
        doubts.append("has every step skipped by its `GradScaler`")
    return f"the edited program {doubts[0]}" if doubts else ""


def symptom(witness: Criterion, run: Run, sources: SourceStore) -> str:
    """What a run that `fails` has shown."""
    match witness:
        case Reported(rule):
            return f"the recording has `{rule}`"
        case NoError():
            return f"raises {shortened(watched(witness, run).error)}"
        case ValueIs(span, quality):
            text = " ".join(sources.read(span.path).text_at(span).split())
            return f"`{shortened(text, 48)}` {_STATES[quality][0]}"
        case FreeOf(Fault.IDLE):
            idle = sorted(run.training.with_fault(Fault.IDLE))
            return f"{some_of(idle) if idle else 'every parameter'} untrained"
        case FreeOf(fault):
            return _FAULTS[fault][0]


def cure(witness: Criterion, before: Run, after: Run, sources: SourceStore) -> str:
    """The evidence for a fix that `is_cured`."""
    match witness:
        case Reported():
            change = f"{symptom(witness, before, sources)} → has it no more"
        case NoError():
            change = f"{symptom(witness, before, sources)} → runs"
        case ValueIs(quality=quality):
            change = f"{symptom(witness, before, sources)} → {_STATES[quality][1]}"
        case FreeOf(Fault.IDLE):
            change = f"{some_of(_cured_leaves(Fault.IDLE, before, after))} untrained → trained"
        case FreeOf(fault):
            change = " → ".join(_FAULTS[fault])
    leaves = after.training.leaves.values()
    parameters = [leaf for leaf in leaves if leaf.is_parameter]
    if not parameters or not after.training.accumulations:
        return change
    fed = sum(leaf.nonzero for leaf in parameters)
    return f"{change}; {fed} of {len(parameters)} parameters get gradients"


def some_of(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
