"""The probe's answers, for front ends that show them without loading the probe."""

from gradsight.probe.inputs import Inputs, changed_input
from gradsight.probe.verdict import Status, Verdict

__all__ = ["Inputs", "Status", "Verdict", "changed_input"]
