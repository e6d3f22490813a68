"""Measures `gradsight check` beside a bare parse, Pyrefly and torch-preflight, and prints the ratios.

The first run downloads timm, transformers and the other tools into build/, as far as the chosen rows need
them. Research repositories are read from the folder given as --clones, and never fetched. The status is 1
if a target is missed. Not for Windows.
"""

from __future__ import annotations

import argparse
import functools
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.command import alarms_in, invocation
from benchmarks.growth import GROWTHS, RULE, Files
from benchmarks.packages import BUILD, add_packages_option, copy_package, count_lines
from benchmarks.planted import BUGS, is_caught, plant
from benchmarks.repositories import COMMITS, OTHERS, NoClone, export
from benchmarks.timing import Cost, Figure, cost_of, median_cost

PEERS = {"pyrefly": "1.5.3", "torch-preflight": "0.5.0"}
SCRIPT = Path(__file__).with_name("editor_sample.py")
LEAF = "models/xcit.py"  # only the package's `__init__` imports it
FLOOR = """\
import ast, pathlib
for path in pathlib.Path().rglob("*.py"):
    for node in ast.walk(ast.parse(path.read_bytes())):
        pass
"""
CACHED = invocation("check")
UNCACHED = [*CACHED, "--no-cache"]


@dataclass
class Bench:
    """The inputs, and the measurements that several rows share."""

    scratch: Path
    packages: Path
    peers: Path
    runs: int
    clones: Path | None
    repositories: Sequence[str]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def copy(self, package: str) -> Path:
        return copy_package(package, self.packages, self.new_folder()).parent

    def peer(self, name: str) -> Path:
        program = self.peers.absolute() / "bin" / name
        if not program.exists():
            venv.create(self.peers, with_pip=True)
            subprocess.run([program.with_name("pip"), "install", "-q", f"{name}=={PEERS[name]}"], check=True)
        return program

    def report(self, name: str, run: Callable[[], Cost], runs: int | None = None) -> Cost:
        cost = median_cost(run, runs or self.runs)
        print(f"{name:56}{cost}", flush=True)
        return cost

    def time(self, name: str, command: Sequence[object], folder: Path, runs: int | None = None) -> Cost:
        return self.report(name, lambda: cost_of(command, folder), runs)

    @functools.cached_property
    def timm(self) -> Path:
        return self.copy("timm")

    @functools.cached_property
    def cached_timm(self) -> Path:
        folder = self.copy("timm")
        self.time("timm: gradsight, filling the cache", [*CACHED, "timm"], folder, runs=1)
        return folder

    @functools.cached_property
    def cold(self) -> Cost:
        return self.time("timm: gradsight --no-cache", [*UNCACHED, "timm"], self.timm)

    @functools.cached_property
    def pyrefly(self) -> Cost:
        return self.time_pyrefly("timm", self.timm, "timm")

    def time_pyrefly(self, name: str, folder: Path, path: str) -> Cost:
        # Without a configuration, Pyrefly runs only a part of its checks.
        (folder / "pyrefly.toml").touch()
        command = [self.peer("pyrefly"), "check", "--python-interpreter-path", sys.executable, path]
        cost_of(command, folder)  # fills the file system's cache with the libraries that it reads
        return self.time(f"{name}: Pyrefly", command, folder)


def cold(bench: Bench) -> Iterator[Figure]:
    floor = bench.time("timm: ast.parse and walk", [sys.executable, "-c", FLOOR], bench.timm)
    yield Figure("timm, no cache / the floor", bench.cold.wall / floor.wall, 5)
    yield Figure("timm, no cache / Pyrefly", bench.cold.wall / bench.pyrefly.wall)


def unchanged(bench: Bench) -> Iterator[Figure]:
    ours = bench.time("timm: gradsight, nothing changed", [*CACHED, "timm"], bench.cached_timm)
    yield Figure("timm, nothing changed / Pyrefly", ours.wall / bench.pyrefly.wall, 1 / 5)


def leaf(bench: Bench) -> Iterator[Figure]:
    folder = bench.cached_timm

    def edit_and_check() -> Cost:
        with (folder / "timm" / LEAF).open("a") as stream:
            stream.write("\n_EDITED = True\n")
        return cost_of([*CACHED, "timm"], folder)

    ours = bench.report("timm: gradsight, one leaf file changed", edit_and_check)
    yield Figure("timm, one leaf file changed / Pyrefly", ours.wall / bench.pyrefly.wall, 1 / 3)


def named(bench: Bench) -> Iterator[Figure]:
    """As the hook does, and the editor for an open file."""
    ours = bench.time("timm: gradsight --no-cache, one file", [*UNCACHED, f"timm/{LEAF}"], bench.timm)
    yield Figure("timm, one file with its users / all of it", ours.wall / bench.cold.wall)


def preflight(bench: Bench) -> Iterator[Figure]:
    """Both tools get a folder with every tenth file alone, so gradsight has fewer imports to follow."""
    folder = bench.new_folder()
    for path in sorted(bench.timm.rglob("*.py"))[::10]:
        copy = folder / path.relative_to(bench.timm)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    ours = bench.time("a tenth of timm: gradsight", [*UNCACHED, "."], folder)
    command = [bench.peer("torch-preflight"), "check", "."]
    theirs = bench.time("a tenth of timm: torch-preflight", command, folder, runs=1)
    yield Figure("a tenth of timm / torch-preflight", ours.wall / theirs.wall)


def script(bench: Bench) -> Iterator[Figure]:
    folder = bench.new_folder()
    shutil.copy(SCRIPT, folder / "train.py")
    importing = [sys.executable, "-c", "import torch"]
    cost_of(importing, folder)  # fills the file system's cache
    ours = bench.time("one script: gradsight", [*UNCACHED, "train.py"], folder)
    theirs = bench.time("import torch", importing, folder)
    yield Figure("one 300-line script / import torch", ours.wall / theirs.wall, 1 / 5)


def tenfold(kind: str, bench: Bench) -> Iterator[Figure]:
    """In one process, so that a pool that starts only for the larger input cannot hide its growth."""
    growth = GROWTHS[kind]
    costs, lost = [], 0
    for size in (growth.size, 10 * growth.size):
        files = growth.build(size)
        folder = _written(files, bench.new_folder())
        costs.append(bench.time(f"{kind} {size}: gradsight", [*UNCACHED, "--jobs", 1, "."], folder))
        found = [row for row in alarms_in(".", folder=folder) if row["rule"] == RULE]
        lost += growth.bugs(size) - len({(row["path"], row["line"]) for row in found})
    small, large = costs
    yield Figure(f"ten times the {kind}: time", large.wall / small.wall, 12)
    yield Figure(f"ten times the {kind}: memory", large.megabytes / small.megabytes, 12)
    yield Figure(f"ten times the {kind}: bugs missed", lost, 0)


def _written(files: Files, folder: Path) -> Path:
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def transformers(bench: Bench) -> Iterator[Figure]:
    folder = bench.copy("transformers")
    ours = bench.time("transformers: gradsight --no-cache", [*UNCACHED, "transformers"], folder, runs=1)
    ratio = (ours.wall / count_lines(folder)) / (bench.cold.wall / count_lines(bench.timm))
    yield Figure("transformers, time per line / timm's", ratio, 1.5)
    yield Figure("transformers, peak MB of a process", ours.megabytes, 1024)


def research(bench: Bench) -> Iterator[Figure]:
    assert bench.clones is not None
    ratios = []
    for name in bench.repositories:
        folder = bench.new_folder()
        try:
            export(name, (COMMITS | OTHERS)[name], bench.clones, folder)
        except NoClone as cause:
            print(f"{name} is absent: {cause}", flush=True)
            continue
        short = f"{name.partition('/')[2]} ({count_lines(folder):,} lines)"
        ours = bench.time(f"{short}: gradsight", [*UNCACHED, "."], folder)
        ratios.append(ours.wall / bench.time_pyrefly(short, folder, ".").wall)
        yield Figure(f"{name} / Pyrefly", ratios[-1])
    if ratios:
        yield Figure(f"median of {len(ratios)} research repositories / Pyrefly", statistics.median(ratios), 3)
        yield Figure(f"worst of {len(ratios)} research repositories / Pyrefly", max(ratios), 8)
    yield Figure("research repositories absent", len(bench.repositories) - len(ratios), 0)


def planted(bench: Bench) -> Iterator[Figure]:
    folder = bench.copy("timm")
    lines = plant(folder / "timm", BUGS)
    alarms = alarms_in("timm", folder=folder)
    missed = [bug for bug, line in lines.items() if not is_caught(bug, f"timm/{bug.file}", line, alarms)]
    for bug in missed:
        print(f"missed {bug.rule} at timm/{bug.file}:{lines[bug]}: {bug.new}")
    yield Figure(f"of {len(BUGS)} bugs planted in timm, missed", len(missed), 0)


ROWS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    **{row.__name__: row for row in (cold, unchanged, leaf, named, preflight, script)},
    **{kind: functools.partial(tenfold, kind) for kind in GROWTHS},
    **{row.__name__: row for row in (research, planted, transformers)},
}
GROUPS = {"timm": ["cold", "unchanged", "leaf", "named", "planted"], "growth": list(GROWTHS)}


def _rows_named(names: Sequence[str]) -> set[str]:
    return {row for name in names for row in GROUPS.get(name, [name])}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    names = {"nargs": "+", "choices": [*ROWS, *GROUPS], "metavar": "ROW", "default": []}
    parser.add_argument("--only", **names, help=f"any of {', '.join(ROWS)}, or a group: {', '.join(GROUPS)}")
    parser.add_argument("--skip", **names)
    parser.add_argument(
        "--clones",
        type=Path,
        metavar="FOLDER",
        help="holds a git clone of each research repository, as NAME, OWNER+NAME or OWNER/NAME",
    )
    parser.add_argument(
        "--repositories",
        nargs="+",
        choices=COMMITS | OTHERS,
        default=list(COMMITS),
        metavar="OWNER/NAME",
        help=f"those that the row `research` measures (default: {', '.join(COMMITS)})",
    )
    parser.add_argument(
        "--others",
        dest="repositories",
        action="store_const",
        const=list(OTHERS),
        help=f"measure these instead: {', '.join(OTHERS)}",
    )
    parser.add_argument("--runs", type=int, default=3, help="medians are of this many runs (default: 3)")
    parser.add_argument(
        "--peers",
        type=Path,
        default=BUILD / "speed-peers",
        metavar="FOLDER",
        help="the other tools' environment",
    )
    add_packages_option(parser)
    options = parser.parse_args()
    chosen = _rows_named(options.only or list(ROWS)) - _rows_named(options.skip)
    if "research" in chosen and options.clones is None:
        if options.only:
            parser.error("the row `research` needs --clones")
        print("The research repositories are left out, as no --clones folder is given.")
        chosen.remove("research")
    rows = [row for name, row in ROWS.items() if name in chosen]
    if options.runs < 1 or not rows:
        parser.error("there is nothing to measure")
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            Path(scratch).resolve(),
            options.packages,
            options.peers,
            options.runs,
            options.clones,
            options.repositories,
        )
        alarms_in(".", folder=_written({"main.py": "import torch\n"}, bench.new_folder()))  # writes bytecode
        figures = [figure for row in rows for figure in row(bench)]
    print("", *figures, sep="\n")
    return int(any(figure.missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
