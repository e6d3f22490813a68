"""Decides from the results of runs whether a finding's fault shows, and whether an edit cures it."""

from __future__ import annotations

import os

from gradsight.probe.runner.failures import is_about_gradients
from gradsight.probe.runner.protocol import Failure, RunResult
from gradsight.results.witness import Fault, FreeOf, NoError, Quality, ValueIs, Witness
from gradsight.source.errors import UnreadableSource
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


def with_fault(report: RunResult, fault: Fault) -> set[str]:
    return {name for name, leaf in report["training"]["leaves"].items() if fault.value in leaf["faults"]}


def fails(witness: Witness, report: RunResult) -> bool:
    """Whether the run shows the fault. Its first watchpoint is on the witness or the finding."""
    watched, training = report["watched"][0], report["training"]
    match witness:
        case NoError(fragment=fragment):
            return fragment in watched["error"] if fragment else is_about_gradients(watched["error"])
        case ValueIs(quality=Quality.TRACKED):
            is_cut = watched["failed"] > 0 or (watched["held"] > 0 and not _leads_to_leaves(report, report))
            return is_cut and _had_its_chance(report)
        case ValueIs(quality=Quality.TRAINED | Quality.REACHED):
            return watched["failed"] > 0 and _had_its_chance(report)
        case ValueIs(quality=Quality.LASTING) if report["failure"]:
            return watched["failed"] > 0 or "empty parameter list" in report["failure"]["message"]
        case ValueIs():
            return watched["failed"] > 0
        case FreeOf(Fault.DISCARDED):
            return training["discarded"] > 0 and not _is_cut_before_a_step(report)
        case FreeOf(Fault.UNCLIPPED):
            return training["idle_clips"] > 0 and not _is_cut_before_a_step(report)
        case FreeOf(fault):
            reached = watched["held"] + watched["failed"] > 0
            return reached and bool(with_fault(report, fault)) and _had_its_chance(report)


def _is_cut_before_a_step(report: RunResult) -> bool:
    """Whether the loop was cut short before any update, so that a longer run is needed."""
    training = report["training"]
    has_optimizer = any(leaf["held"] for leaf in training["leaves"].values())
    return report["capped"] and has_optimizer and not training["updates"]


def _leads_to_leaves(report: RunResult, before: RunResult) -> bool:
    """Whether the gradient reaches a leaf of the unedited program, not only one that the edit made."""
    known = before["training"]["leaves"]
    parameters = {name for name, leaf in known.items() if leaf["parameter"]}
    return any(name in (parameters or known) for name in report["watched"][0]["leaves"])


def _had_its_chance(report: RunResult) -> bool:
    """Whether the run got as far as training, or failed in autograd."""
    failure, training = report["failure"], report["training"]
    return bool(training["backwards"] or training["updates"] or (failure and failure["autograd"]))


def holds(witness: Witness, report: RunResult) -> bool:
    """The run shows, by itself, that there is no such fault."""
    if fails(witness, report) or report["ending"] not in ("finished", "stopped"):
        return False
    watched = report["watched"][0]
    return watched["held"] > 0 and not watched["failed"] and not _missing_chance(witness, report)


def why_not_shown(witness: Witness, report: RunResult) -> str:
    """Completes "the program ..." for a run that ended well, and neither `fails` nor `holds`."""
    missing = _missing_chance(witness, report) if report["watched"][0]["held"] else ""
    return "does not get to show the fault" + (f": it {missing}" if missing else "")


def _missing_chance(witness: Witness, report: RunResult) -> str:
    """Why the run could not have shown the fault. It completes "the program ...", or is empty."""
    if report["doubts"]:
        return report["doubts"][0]
    training = report["training"]
    match witness:
        case FreeOf() if not training["backwards"]:
            return "runs no backward"
        case FreeOf(Fault.NOT_FINITE) if training["skipped_steps"]:
            return "has steps skipped by its `GradScaler`, which may or may not be overflows"
        case FreeOf(Fault.SCALED) if not training["scaled"]:
            return "scales no loss here"
        case FreeOf(Fault.REUSED | Fault.OUTDATED) if training["cycles"] < 2:
            return "does not get to a second update"
        case FreeOf(Fault.SCALED | Fault.DISCARDED | Fault.UNCLIPPED) if not training["updates"]:
            return "does not get to an update"
        case FreeOf(Fault.DISCARDED) if not training["accumulated"]:
            return "accumulates no gradients here"
        case FreeOf(Fault.UNCLIPPED) if not training["clips"]:
            return "makes no clip that the probe can follow"
        case FreeOf(Fault.UNCLIPPED) if training["scaler_off"]:
            return "has its `GradScaler` switched off here"
    return ""


def is_cured(witness: Witness, before: RunResult, after: RunResult) -> bool:
    old, new = before["training"], after["training"]
    watched = after["watched"][0] if after["watched"] else None
    match witness:
        case NoError():
            if watched is None:  # the fix has removed the statement
                return after["ending"] in ("finished", "stopped")
            passed = watched["held"] > before["watched"][0]["held"] or after["ending"] == "finished"
            return passed and watched["held"] > 0 and not watched["failed"]
        case ValueIs(quality=quality):
            if watched is None or watched["failed"] or not watched["held"]:
                return False
            return quality is not Quality.TRACKED or _leads_to_leaves(after, before)
        case FreeOf(Fault.DISCARDED):
            return not new["discarded"] and new["updates"] > 0
        case FreeOf(Fault.UNCLIPPED):
            return new["idle_clips"] < old["idle_clips"] and new["clips"] > old["clips"]
        case FreeOf(fault):
            return bool(_cured_leaves(fault, before, after))


def _cured_leaves(fault: Fault, before: RunResult, after: RunResult) -> list[str]:
    leaves = after["training"]["leaves"]
    gone = with_fault(before, fault) - with_fault(after, fault)
    if fault is not Fault.NOT_FINITE:  # where the right gradient may be zero
        gone -= with_fault(after, Fault.IDLE)
    return sorted(name for name in gone if name in leaves)


def new_doubt(before: RunResult, after: RunResult) -> str:
    """Why an edited run proves nothing: a stand-in let through something new. Empty if none did."""
    doubts = [doubt for doubt in after["doubts"] if doubt not in before["doubts"]]
    if after["training"]["skipped_steps"] and not after["training"]["updates"]:
        doubts.append("has every step skipped by its `GradScaler`")
    return f"the edited program {doubts[0]}" if doubts else ""


def symptom(witness: Witness, report: RunResult, sources: SourceStore) -> str:
    """What a run that `fails` has shown."""
    match witness:
        case NoError():
            return f"raises {_shortened(report['watched'][0]['error'])}"
        case ValueIs(span, quality):
            text = " ".join(sources.read(span.path).text_at(span).split())
            return f"`{_shortened(text, 48)}` {_STATES[quality][0]}"
        case FreeOf(Fault.IDLE):
            return f"{some_of(sorted(with_fault(report, Fault.IDLE)))} untrained"
        case FreeOf(fault):
            return _FAULTS[fault][0]


def cure(witness: Witness, before: RunResult, after: RunResult, sources: SourceStore) -> str:
    """The evidence for a fix that `is_cured`."""
    match witness:
        case NoError():
            change = f"{symptom(witness, before, sources)} → runs"
        case ValueIs(quality=quality):
            change = f"{symptom(witness, before, sources)} → {_STATES[quality][1]}"
        case FreeOf(Fault.IDLE):
            change = f"{some_of(_cured_leaves(Fault.IDLE, before, after))} untrained → trained"
        case FreeOf(fault):
            change = " → ".join(_FAULTS[fault])
    leaves = after["training"]["leaves"].values()
    parameters = [leaf for leaf in leaves if leaf["parameter"]]
    if not parameters or not after["training"]["accumulations"]:
        return change
    fed = sum(leaf["nonzero"] for leaf in parameters)
    return f"{change}; {fed} of {len(parameters)} parameters get gradients"


def some_of(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _shortened(text: str, room: int = 110) -> str:
    return text if len(text) <= room else text[: room - 1].rstrip() + "…"


def failure_text(failure: Failure, sources: SourceStore) -> str:
    where = ""
    if failure["frames"]:
        frame = failure["frames"][-1]
        try:
            cell, line = sources.read(frame["path"]).cell_and_line(frame["line"])
        except UnreadableSource:
            cell, line = 0, frame["line"]
        where = f" at {os.path.basename(frame['path'])}:{f'cell {cell}:' if cell else ''}{line}"
    if failure["lack"]:
        return f"needs {failure['lack']}{where}"
    return f"raises {_shortened(failure['message'])}{where}"


def ending_text(report: RunResult, sources: SourceStore) -> str:
    """Completes "the program ..." for a run that ended badly; else it is empty."""
    if report["failure"]:
        return failure_text(report["failure"], sources)
    return {
        "exited": f"calls `sys.exit({_shortened(report['detail'])})`",
        "timeout": "runs past the time limit",
        "memory": "runs past the memory limit",
        "crashed": f"crashes ({report['detail']})",
    }.get(report["ending"], "")
