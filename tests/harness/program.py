"""A program under test, and what gradsight says about it."""

from __future__ import annotations

import ast
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gradsight.engine.entry import analyse_entry
from gradsight.engine.joining import join_runs
from gradsight.engine.merging import merge_explanations, merge_findings
from gradsight.engine.reports import Detail, EngineOptions, EntryReport
from gradsight.resolve.launch import Launch
from gradsight.results.explanations import Explanation, TensorFacts
from gradsight.results.findings import Finding, Severity
from gradsight.source.content import CONFIG_SUFFIXES
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from tests.harness.syntax import Place, statement_start, statements, subjects_of

ENTRY = "main.py"
PACKAGES = Path(__file__).parents[2] / ".test-packages"  # an environment that `make test-packages` fills

Files = Mapping[str, str]  # relative path -> text
State = dict[str, str]  # {"requires_grad": "yes", "is_leaf": "no", "grad_fn": "AddBackward0", "grad": "none"}

FACTS = ("requires_grad", "is_leaf", "grad_fn", "grad")
UNDECIDED = ("unknown", "varies")
_ANSWERS = {True: "yes", False: "no", "varies": "varies", None: "unknown"}


@dataclass(frozen=True)
class Analysis:
    files: Files
    folder: Path
    findings: list[Finding]
    explanations: list[Explanation]

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is not Severity.HINT]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is Severity.ERROR]

    def place(self, span: Span) -> Place:
        file = Path(span.path).relative_to(self.folder).as_posix()
        return file, statement_start(self.files[file], span.line)

    def places(self, finding: Finding) -> set[Place]:
        """Where a finding stands, and all that it points to."""
        return {self.place(label.span) for label in (finding.primary, *finding.related)}

    def state(self, place: Place, index: int = 0) -> State:
        """Of one of the statement's targets, or of its value if it is a bare expression."""
        file, line = place
        subjects = subjects_of(statements(self.files[file])[line])
        assert subjects, f"{file}:{line} neither assigns a name or attribute nor is an expression"
        subject = subjects[index]
        for row in self.explanations:
            here = row.span.line == subject.lineno and row.span.path == str(self.folder / file)
            if here and isinstance(row.facts, TensorFacts) and _explains(row, subject, self.files[file]):
                return _state_of(row.facts)
        return dict.fromkeys(FACTS, "unknown")


def analyse(
    files: Files | str, detail: Detail = Detail.EXPRESSIONS, cuda: bool = True, packages: bool = False
) -> Analysis:
    """Takes every file as an entry, as `gradsight check FOLDER` does."""
    files = {ENTRY: files} if isinstance(files, str) else files
    assert not packages or PACKAGES.is_dir(), "run `make test-packages` first"
    with written(files) as folder:
        paths = [str(folder / name) for name in files if not name.endswith(CONFIG_SUFFIXES)]
        python = str(PACKAGES) if packages else sys.prefix
        options = EngineOptions(
            (str(folder),),
            python,
            cuda=cuda,
            detail=detail,
            focus=frozenset(paths),
            launch=Launch((str(folder),)),
        )
        sources = SourceStore()
        reports = [analyse_whole(path, sources, options) for path in paths]
    return Analysis(files, folder, merge_findings(reports), merge_explanations(reports))


def analyse_whole(path: str, sources: SourceStore, options: EngineOptions) -> EntryReport:
    first = analyse_entry(path, sources, options)
    return join_runs(first, lambda run: analyse_entry(path, sources, options._replace(later_run=run)))


@contextmanager
def written(files: Files) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        yield folder


def _explains(row: Explanation, subject: ast.expr, source: str) -> bool:
    is_target = isinstance(getattr(subject, "ctx", None), ast.Store)
    return row.is_target == is_target and row.text == ast.get_source_segment(source, subject)


def _state_of(facts: TensorFacts) -> State:
    return {
        "requires_grad": _ANSWERS[facts.requires_grad],
        "is_leaf": _ANSWERS[facts.is_leaf],
        "grad_fn": facts.grad_fn or ("none" if facts.is_leaf is True else "unknown"),
        "grad": facts.grad.value,
    }
