"""Measures the language server beside ty, Pyrefly and jedi-language-server, and prints the ratios.

Run `python -m benchmarks.editor_speed` from the repository, in the development environment (not on
Windows). The first run installs the other servers into build/editor-peers. The status is 1 if a target is
missed. The rows are:

  script   a 300-line training script, in every server
  memory   a thousand edits of that script
  project  an edit in the model's `forward`, in a project of 5,000 lines
  data     the script beside 100,000 data files, over the script alone
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.command import GRADSIGHT, invocation
from benchmarks.editor_session import Session, opened
from benchmarks.editor_zoo import write_project
from benchmarks.packages import BUILD, count_lines
from benchmarks.timing import Figure, cost_of, median_cost

SAMPLE = Path(__file__).with_name("editor_sample.py")
SERVER = [GRADSIGHT, "server"]
PEERS = {"ty": "1.5.0", "pyrefly": "1.5.3", "jedi-language-server": "0.47.0"}
HOVERED = ["logits = model", "entropy = ", "drift = ", "loss = entropy", "scores = query", "mixed = "]
EDITED = "summary = loss."  # the method that follows is swapped, which changes the hover
METHODS = ["detach()", "clone()"]
MEMORY_EDITS = 1000

DATA_FILES = 100_000
DATA_LAYOUTS = {"flat": DATA_FILES, "nested": 10}  # files in each folder

PROJECT_FILES = ("train.py", "vision/models/network.py")
IN_FORWARD = "features = "
ACTIVATIONS = [".tanh()", ".sigmoid()"]
PROJECT_ROUNDS = 5  # at most, as each takes seconds


@dataclass(frozen=True)
class Bench:
    folder: Path  # empty, for the row's own files
    peers: Path
    rounds: int

    def peer(self, name: str, *arguments: str) -> list[str]:
        program = self.peers.absolute() / "bin" / name
        if not program.exists():
            venv.create(self.peers, with_pip=True)
            subprocess.run([program.with_name("pip"), "install", "-q", f"{name}=={PEERS[name]}"], check=True)
        return [str(program), *arguments]


@dataclass
class Measures:
    first_hover: float
    warm_hover: float
    after_edit: float
    memory: float


def seconds(action: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def _edit_and_hover(session: Session) -> str:
    # Every version's code is new, so that no server can answer from an earlier one. A comment is not enough.
    version = session.version + 1
    session.edit(EDITED, f"{METHODS[version % 2]}; edits = {version}")
    return session.hover(EDITED)


def _measure_script(command: list[str], scratch: Path) -> Measures:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copy(SAMPLE, folder / "train.py")
    started = time.perf_counter()
    with opened(command, folder, "train.py") as session:
        session.hover(HOVERED[0])
        first = time.perf_counter() - started
        for start in HOVERED:
            session.hover(start)
        warm = statistics.median(seconds(session.hover, start) for start in HOVERED * 5)
        edited = statistics.median(seconds(_edit_and_hover, session) for _ in range(20))
        return Measures(first, warm, edited, session.megabytes())


def script(bench: Bench) -> Iterator[Figure]:
    commands = {
        "gradsight": SERVER,
        "ty": bench.peer("ty", "server"),
        "Pyrefly": bench.peer("pyrefly", "lsp"),
        "jedi-language-server": bench.peer("jedi-language-server"),
    }
    # The servers take turns, so that a busy moment of the machine hits them alike.
    rounds = [
        {name: _measure_script(command, bench.folder) for name, command in commands.items()}
        for _ in range(bench.rounds)
    ]
    print(f"{'':22}{'first hover':>13}{'warm hover':>13}{'after edit':>13}{'memory':>10}")
    medians = {}
    for name in commands:
        columns = zip(*(vars(each[name]).values() for each in rounds), strict=True)
        row = medians[name] = Measures(*map(statistics.median, columns))
        times = "".join(
            f"{value * 1000:10.1f} ms" for value in (row.first_hover, row.warm_hover, row.after_edit)
        )
        print(f"{name:22}{times}{row.memory:7.0f} MB")
    ours, pyrefly, jedi = medians["gradsight"], medians["Pyrefly"], medians["jedi-language-server"]
    yield Figure("script: first hover / Pyrefly's", ours.first_hover / pyrefly.first_hover, 4)
    yield Figure("script: warm hover / jedi-language-server's", ours.warm_hover / jedi.warm_hover, 0.05)
    yield Figure("script: edit to hover / jedi-language-server's", ours.after_edit / jedi.after_edit, 1)


def memory(bench: Bench) -> Iterator[Figure]:
    shutil.copy(SAMPLE, bench.folder / "train.py")
    with opened(SERVER, bench.folder, "train.py") as session:
        previous, early = "", 0.0
        for number in range(1, MEMORY_EDITS + 1):
            card = _edit_and_hover(session)
            if card == previous:
                raise AssertionError(f"the hover after edit {number} is stale")
            previous = card
            if number == 100:
                early = session.megabytes()
        late = session.megabytes()
    yield Figure(f"MB after {MEMORY_EDITS} edits", late, 150)
    yield Figure(f"memory after {MEMORY_EDITS} edits / after 100", late / early, 1.05)


def _edit_forward(session: Session) -> str:
    """Changes what the loss is computed from, to code that is new each time. Gives the new last call."""
    version = session.version + 1
    activation = ACTIVATIONS[version % 2]
    session.edit(IN_FORWARD, f"self.project(pooled * 1.{version:03}){activation}")
    return activation


def _time_hover(session: Session, is_ours: bool) -> float:
    started = time.perf_counter()
    call = _edit_forward(session)
    card = session.hover(IN_FORWARD)
    elapsed = time.perf_counter() - started
    if is_ours:
        if call not in card:
            raise AssertionError(f"the hover does not name {call}: {card}")
        session.caught_up()
    return elapsed


def _time_diagnostics(session: Session) -> tuple[float, float]:
    """Of the model's file, and of both. Each includes the server's wait for a pause in the typing."""
    started = time.perf_counter()
    _edit_forward(session)
    session.diagnostics()
    first = time.perf_counter() - started
    session.caught_up()
    return first, time.perf_counter() - started


def _time_bug(session: Session, ending: str) -> tuple[float, bool]:
    """Until the first diagnostics after the edit, and whether those report an in-place write."""
    started = time.perf_counter()
    session.edit(IN_FORWARD, f"self.project(pooled).tanh(){ending}")
    is_reported = any(found.get("code") == "inplace-on-saved" for found in session.diagnostics())
    elapsed = time.perf_counter() - started
    session.caught_up()
    return elapsed, is_reported


def project(bench: Bench) -> Iterator[Figure]:
    write_project(bench.folder)
    rounds = min(bench.rounds, PROJECT_ROUNDS)
    check = [*invocation("check"), "--no-cache", "."]
    cold = median_cost(lambda: cost_of(check, bench.folder), rounds).wall
    with opened(bench.peer("jedi-language-server"), bench.folder, *PROJECT_FILES) as session:
        session.hover(IN_FORWARD)
        jedi = statistics.median(_time_hover(session, False) for _ in range(20))
    with opened(SERVER, bench.folder, *PROJECT_FILES) as session:
        session.caught_up()
        hover = statistics.median(_time_hover(session, True) for _ in range(rounds))
        times = [_time_diagnostics(session) for _ in range(rounds)]
        edited, both = map(statistics.median, zip(*times, strict=True))
        bug, caught = _time_bug(session, ".mul_(2)")
        mended, stayed = _time_bug(session, ".mul(2)")
    print(f"A project of {count_lines(bench.folder):,} lines, with {' and '.join(PROJECT_FILES)} open")
    for name, value in {
        "cold check": cold,
        "edit to hover": hover,
        "edit to hover, jedi-language-server": jedi,
        "edit to the model's diagnostics": edited,
        "edit to both files' diagnostics": both,
        "typing a bug to its diagnostic": bug,
        "mending it, until that goes": mended,
    }.items():
        print(f"  {name:40}{value * 1000:10.1f} ms", flush=True)
    yield Figure("project: edit to hover / cold check", hover / cold, 0.1)
    yield Figure("project: edit to the model's diagnostics / cold check", edited / cold, 0.1)
    yield Figure("project: edit to both files' diagnostics / cold check", both / cold, 0.1)
    yield Figure("project: typing a bug to its diagnostic / cold check", bug / cold, 0.1)
    yield Figure("project: mending it, until that goes / cold check", mended / cold, 0.1)
    yield Figure("project: edit to hover / jedi-language-server's", hover / jedi, 1)
    yield Figure("project: a bug typed into `forward`, missed", not caught, 0)
    yield Figure("project: that bug, still reported once it is mended", stayed, 0)


def _write_data(folder: Path, in_each: int) -> None:
    for number in range(DATA_FILES):
        place = folder / f"{number // in_each // 100}" / f"{number // in_each}"
        if number % in_each == 0:
            place.mkdir(parents=True)
        (place / f"{number}.jpg").touch()


def _time_reactions(session: Session, folder: Path) -> dict[str, float]:
    def answer(method: str, params: dict[str, object]) -> None:
        session.notify(method, params)
        session.caught_up()

    names = ["notes.py", *(f"data/0/0/{number}.jpg" for number in range(10))]
    created = [{"uri": (folder / name).as_uri(), "type": 1} for name in names]
    times = {
        "save": seconds(answer, "textDocument/didSave", {"textDocument": {"uri": session.uri}}),
        "file events": seconds(answer, "workspace/didChangeWatchedFiles", {"changes": created}),
        "edit to hover": seconds(_edit_and_hover, session),
    }
    session.caught_up()
    return times


def data(bench: Bench) -> Iterator[Figure]:
    """git does not ignore the data. An ignored folder is never listed."""
    sessions = {}
    with ExitStack() as stack:
        for layout in ("no", *DATA_LAYOUTS):
            (folder := bench.folder / layout).mkdir()
            shutil.copy(SAMPLE, folder / "train.py")
            (folder / "gradsight.toml").touch()
            (folder / "notes.py").touch()
            if layout in DATA_LAYOUTS:
                _write_data(folder / "data", DATA_LAYOUTS[layout])
            sessions[layout] = stack.enter_context(opened(SERVER, folder, "train.py"))
            sessions[layout].caught_up()
        rounds = [
            {layout: _time_reactions(session, bench.folder / layout) for layout, session in sessions.items()}
            for _ in range(bench.rounds)
        ]
    medians = {
        layout: {action: statistics.median(each[layout][action] for each in rounds) for action in times}
        for layout, times in rounds[0].items()
    }
    for layout, times in medians.items():
        print(
            f"{layout:6} data:", ", ".join(f"{action} {each * 1000:.1f} ms" for action, each in times.items())
        )
    alone = medians.pop("no")
    for layout, times in medians.items():
        for action in times:
            # A save alone takes milliseconds, so each delay is set against the edit's time.
            delay = (times[action] - alone[action]) / alone["edit to hover"]
            yield Figure(f"{layout} data: delay to {action} / an edit without data", delay, 0.25)


ROWS = {row.__name__: row for row in (script, memory, project, data)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument("--rounds", type=int, default=15, help="medians are of this many (default: 15)")
    parser.add_argument("--peers", type=Path, default=BUILD / "editor-peers", help="the peers' environment")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("there is nothing to measure")
    figures: list[Figure] = []
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            figures += ROWS[name](Bench(Path(folder).resolve(), options.peers, options.rounds))
    print("", *figures, sep="\n")
    return int(any(figure.missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
