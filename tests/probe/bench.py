"""Puts edits of the test's own choice before the probe, so that wrong ones can be tried too."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gradsight.probe.observation import Observation, observe
from gradsight.probe.options import ProbeOptions
from gradsight.probe.setups import Session, Setup, Subject
from gradsight.probe.verdict import Verdict
from gradsight.probe.verification import Verification
from gradsight.probe.worker_pool import WorkerPool
from gradsight.results.findings import Entry, Finding, Label, Severity
from gradsight.results.witness import Fault, FreeOf, NoError, Quality, ValueIs, Witness
from gradsight.source.spans import Edit, Span
from gradsight.source.store import SourceStore

HEADER = "import torch\nfrom torch import nn\n"

# Its gradient is read at the end, so any lines before it can be tried out.
READS_GRAD = """
w = torch.ones(2, requires_grad=True)
h = w * 2
h.sum().backward()
print(h.grad)
"""


def contents(folder: Path) -> dict[Path, object]:
    """All that a run must leave as it is. The change time shows a new mode, owner or attribute too."""
    paths = (path for path in folder.rglob("*") if path.name != "main.py")
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_ctime_ns) for path in paths}


@dataclass
class Bench:
    workers: WorkerPool
    folder: Path
    options: ProbeOptions = field(default_factory=lambda: ProbeOptions(device="cpu"))
    cancelled: Callable[[], bool] = lambda: False
    text: str = ""

    @property
    def path(self) -> str:
        return str(self.folder / "main.py")

    @property
    def session(self) -> Session:
        return Session(self.workers, self.options, cancelled=self.cancelled)

    def using(self, **options) -> Bench:
        return replace(self, options=self.options._replace(**options))

    def write(self, *parts: str) -> Bench:
        self.text = HEADER + "".join(textwrap.dedent(part).strip("\n") + "\n" for part in parts)
        Path(self.path).write_text(self.text)
        return self

    def span(self, text: str) -> Span:
        """Of the text's first appearance."""
        start = self.text.index(text)
        points = [self.text[:offset].split("\n") for offset in (start, start + len(text))]
        return Span(
            self.path, 0, *(number for lines in points for number in (len(lines), len(lines[-1]) + 1))
        )

    def verification(
        self, at: str, shows: Quality | Fault | None, definition="", device=None, **how
    ) -> Verification:
        """`shows` is None for an error."""
        span = self.span(at)
        witness: Witness = NoError(span, **how)
        if shows is not None:
            witness = ValueIs(span, shows) if isinstance(shows, Quality) else FreeOf(shows)
        entry = Entry(self.path, definition)
        finding = Finding("test", Severity.WARNING, "", Label(span, ""), entry=entry, device=device)
        return Verification(self.session, finding._replace(witness=witness), SourceStore())

    def verify(self, at: str, shows: Quality | Fault | None, edits: dict[str, str], **options) -> Verdict:
        changes = [Edit(self.span(old), new) for old, new in edits.items()]
        return self.verification(at, shows, **options).test(changes).verdict

    def after(self, lines: str) -> Verdict:
        """The verdict on a good fix in a program that starts with these lines."""
        self.write(lines, READS_GRAD)
        return self.verify("h.grad", Quality.PRESENT, {"h = w * 2": "h = w * 2\nh.retain_grad()"})

    def runs_whole(self, lines: str) -> Verdict:
        """Asserts that the lines run to their end, before and after the fix, and change no file."""
        before = contents(self.folder)
        verdict = self.after(lines)
        if "whole program" not in verdict.summary:
            subject = Subject(SourceStore(), [])
            failure = self.session.run(Setup(Entry(self.path), "cpu"), subject).failure
            raise AssertionError(f"{verdict.summary}; {failure}")
        assert verdict.verified, verdict.summary
        assert contents(self.folder) == before
        return verdict

    def observe(self) -> Observation:
        return observe(self.session, self.path, SourceStore())
