"""What gradsight and the runner tell each other, as JSON."""

from __future__ import annotations

from typing import Literal, TypedDict

STATEMENT = "statement"  # the kind of a watchpoint that counts a statement's passes
FACTS = "facts"  # the kind of a watchpoint that records what tensors it sees
SUPPLIED = "supplied"  # the stamp of a file whose text came with the request


class Watchpoint(TypedDict):
    """An AST node to watch."""

    path: str
    position: list[int]  # line, column, end line and end column, as `ast` gives them
    kind: str  # STATEMENT, FACTS or the value of a `Quality`


class Guess(TypedDict):
    """The sizes that a slice gives to placeholders."""

    count: int  # of anything: batch, classes, features, steps
    side: int  # of an image or a signal
    sequences: bool  # an embedding gets a sequence for each sample, rather than one index


ALL_STEPS = -1


class Request(TypedDict):
    script: str
    module: str  # to run as `python -m` does, in place of the script
    definition: str  # to call with synthesized arguments; empty to run the script
    texts: dict[str, str]  # by path, in place of what is on disk
    configs: dict[str, str]  # the same, for config files
    notebooks: list[str]  # the paths in `texts` whose text is made of cells
    args: list[str]
    cwd: str
    env: dict[str, str]
    import_paths: list[str]
    device: Literal["cpu", "cuda", "emulated"]
    watchpoints: list[Watchpoint]
    companions: list[Watchpoint]  # watched too, for later verdicts; the run does not wait for them
    edited: dict[str, list[int]]  # lines by path; a slice never skips them
    steps: int  # of each training loop: a number, ALL_STEPS, or 0 for as many as it takes to tell
    guess: Guess | None  # None for the whole program
    is_compared: bool  # with another run; else it is for a report, and its assignments are recorded
    goes_on: bool  # past an error of the watched statement or of a backward, to see what fails next
    seconds: float
    memory: int  # MiB
    scratch: str
    canary: str  # an empty folder outside the scratch folder
    allow_unguarded: bool  # the user has agreed to a run without a guard


class SourceLine(TypedDict):
    path: str
    line: int


class Failure(TypedDict):
    message: str  # "RuntimeError: ..."
    frames: list[SourceLine]  # in the user's files, outermost first
    lack: str  # what the program could not have here (a package, a file, the network), or empty
    autograd: bool  # torch or Python complains about gradients


class Skip(TypedDict):
    failure: Failure
    place: SourceLine
    backwards: int  # how many had begun


Ending = Literal["finished", "stopped", "raised", "exited", "timeout", "memory", "crashed", "unguarded"]


class RunResult(TypedDict):
    ending: Ending  # "stopped": early, since the evidence was in
    detail: str  # an exit status, a signal, or why there is no guard
    failure: Failure | None
    capped: bool  # a loop was cut short
    skips: list[Skip]
    substitutions: list[str]
    doubts: list[str]  # what a stand-in let through that the real thing may refuse; completes "the program"
    guessed: list[str]  # the keys of `Guess` that have mattered, besides the count
    batch_sizes: list[int]  # that the program names
    read: dict[str, str]  # the stamps of the user's files that it read, by path
    files: list[str]  # the user's, that ran
    output: str  # the end of its standard error
    trace: str  # as JSON; empty if the run was killed
    fault: str  # the traceback of an error in the recorder


def blank_result(ending: Ending, detail: str) -> RunResult:
    """For a run that left no report of its own."""
    return RunResult(
        ending=ending,
        detail=detail,
        failure=None,
        capped=False,
        skips=[],
        substitutions=[],
        doubts=[],
        guessed=[],
        batch_sizes=[],
        read={},
        files=[],
        output="",
        trace="",
        fault="",
    )


REPORT_FILE = "report.json"  # in the scratch folder
PROGRESS_FILE = "steps.txt"  # there too; it holds the number of steps so far
