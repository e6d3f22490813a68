"""Measures the language server beside ty, Pyrefly and jedi-language-server on a 300-line training script.

Run `python -m benchmarks.editor_speed` from the repository, in the development environment (not on
Windows). The first run installs the other servers into build/editor-peers. The status is 1 if a target is
missed.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.command import ENVIRONMENT, GRADSIGHT
from tests.lsp.client import TIMEOUT, Client, ResponseError

SAMPLE = Path(__file__).with_name("editor_sample.py")
PEERS = ["ty==1.5.0", "pyrefly==1.5.3", "jedi-language-server==0.47.0"]
HOVERED = ["logits = model", "entropy = ", "drift = ", "loss = entropy", "scores = query", "mixed = "]
EDITED = "summary = loss."  # the method that follows is swapped, which changes the hover
METHODS = ["detach()", "clone()"]
CAPABILITIES = {"textDocument": {"hover": {"contentFormat": ["markdown"]}}}
MEMORY_EDITS = 1000
SETTLING_SECONDS = 0.2  # for the system to take back the memory of the last server


@dataclass
class Figures:
    first_hover: float
    warm_hover: float
    after_edit: float
    memory: float


class Session:
    """One server with the sample open."""

    def __init__(self, command: list[str], folder: Path) -> None:
        script = Path(shutil.copy(SAMPLE, folder / "train.py"))
        self._uri, self._version = script.as_uri(), 0
        self._lines = script.read_text().split("\n")
        # Every server sees this environment, and so the same torch.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = ENVIRONMENT | {"VIRTUAL_ENV": sys.prefix, "PATH": path}
        self.client = Client(
            command, cwd=folder, env=environment, stderr=subprocess.DEVNULL, start_new_session=True
        )
        self.client.initialize([folder], CAPABILITIES)
        document = {"uri": self._uri, "languageId": "python", "version": 0, "text": script.read_text()}
        self.client.notify("textDocument/didOpen", {"textDocument": document})

    def hover(self, start: str) -> str:
        """Asks until there is an answer: a server may refuse while it is busy."""
        question = {"textDocument": {"uri": self._uri}, "position": self._position(start)}
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            try:
                if answer := self.client.request("textDocument/hover", question):
                    return str(answer["contents"])
            except ResponseError:
                pass
            time.sleep(0.002)
        raise TimeoutError(f"no hover on `{start}`")

    def edit_and_hover(self) -> str:
        self._version += 1
        start = self._position(EDITED)
        end = start | {"character": len(self._lines[start["line"]])}
        # The comment makes every version new, so that no server can answer from an earlier one.
        text = f"{EDITED}{METHODS[self._version % 2]}  # {self._version}"
        self._lines[start["line"]] = " " * start["character"] + text
        change = {"range": {"start": start, "end": end}, "text": text}
        document = {"uri": self._uri, "version": self._version}
        self.client.notify("textDocument/didChange", {"textDocument": document, "contentChanges": [change]})
        return self.hover(EDITED)

    def megabytes(self) -> float:
        """The resident memory of the server and its direct children."""
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
        rows = [[int(number) for number in row.split()] for row in table.splitlines()]
        return sum(rss for pid, parent, rss in rows if self.client.process.pid in (pid, parent)) / 1024

    def _position(self, start: str) -> dict[str, int]:
        line = next(number for number, text in enumerate(self._lines) if text.lstrip().startswith(start))
        return {"line": line, "character": self._lines[line].index(start)}


@contextmanager
def opened(command: list[str]) -> Iterator[Session]:
    with tempfile.TemporaryDirectory() as folder:
        session = Session(command, Path(folder).resolve())
        try:
            yield session
        finally:
            # With its children: jedi's would keep a core busy while the next server starts.
            os.killpg(session.client.process.pid, signal.SIGKILL)
            session.client.process.wait()
            time.sleep(SETTLING_SECONDS)


def seconds(action: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def measure(command: list[str]) -> Figures:
    started = time.perf_counter()
    with opened(command) as session:
        session.hover(HOVERED[0])
        first = time.perf_counter() - started
        for start in HOVERED:
            session.hover(start)
        warm = statistics.median(seconds(session.hover, start) for start in HOVERED * 5)
        edited = statistics.median(seconds(session.edit_and_hover) for _ in range(20))
        return Figures(first, warm, edited, session.megabytes())


def memory_over_edits(command: list[str]) -> tuple[float, float]:
    """After the first hundred edits, and after the last."""
    with opened(command) as session:
        previous, early = "", 0.0
        for number in range(1, MEMORY_EDITS + 1):
            card = session.edit_and_hover()
            if card == previous:
                raise AssertionError(f"the hover after edit {number} is stale")
            previous = card
            if number == 100:
                early = session.megabytes()
        return early, session.megabytes()


def install_peers(folder: Path) -> Path:
    if not (folder / "bin" / "jedi-language-server").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *PEERS], check=True)
    return folder.absolute() / "bin"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=15, help="starts of each server; medians are reported")
    parser.add_argument(
        "--peers", type=Path, default=Path("build/editor-peers"), help="the peers' environment"
    )
    args = parser.parse_args()
    peers = install_peers(args.peers)
    commands = {
        "gradsight": [GRADSIGHT, "server"],
        "ty": [str(peers / "ty"), "server"],
        "Pyrefly": [str(peers / "pyrefly"), "lsp"],
        "jedi-language-server": [str(peers / "jedi-language-server")],
    }
    # The servers take turns, so that a busy moment of the machine hits them alike.
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(args.rounds)]
    print(f"{'':22}{'first hover':>13}{'warm hover':>13}{'after edit':>13}{'memory':>10}")
    medians = {}
    for name in commands:
        columns = zip(*(vars(each[name]).values() for each in rounds), strict=True)
        row = medians[name] = Figures(*map(statistics.median, columns))
        times = "".join(
            f"{value * 1000:10.1f} ms" for value in (row.first_hover, row.warm_hover, row.after_edit)
        )
        print(f"{name:22}{times}{row.memory:7.0f} MB")

    ours, pyrefly, jedi = medians["gradsight"], medians["Pyrefly"], medians["jedi-language-server"]
    early, late = memory_over_edits(commands["gradsight"])
    targets = [
        ("first hover / Pyrefly's", ours.first_hover / pyrefly.first_hover, 4),
        ("warm hover / jedi-language-server's", ours.warm_hover / jedi.warm_hover, 0.05),
        ("after an edit / jedi-language-server's", ours.after_edit / jedi.after_edit, 1),
        (f"MB after {MEMORY_EDITS} edits", late, 150),
        (f"memory after {MEMORY_EDITS} edits / after 100", late / early, 1.05),
    ]
    print()
    for name, value, limit in targets:
        print(f"{name:42}{value:9.3f}  at most {limit:<6}{'met' if value <= limit else 'MISSED'}")
    return int(any(value > limit for _, value, limit in targets))


if __name__ == "__main__":
    sys.exit(main())
