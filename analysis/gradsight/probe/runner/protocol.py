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


class RecordingOptions(TypedDict):
    steps: int  # of each training loop: a number, ALL_STEPS, or 0 for as many as it takes to tell
    module: str  # to run as `python -m` does, in place of the script


class Recorded(TypedDict):
    trace: str  # as JSON
    files: list[str]  # the user's, that ran
    output: str  # the end of its standard error
    fault: str  # the traceback of an error in the recorder


class Request(TypedDict):
    script: str
    definition: str  # to call with synthesized arguments; empty to run the script
    texts: dict[str, str]  # by path, in place of what is on disk
    notebooks: list[str]  # the paths in `texts` whose text is made of cells
    args: list[str]
    cwd: str
    env: dict[str, str]
    import_paths: list[str]
    device: Literal["cpu", "cuda", "emulated"]
    watchpoints: list[Watchpoint]
    edited: dict[str, list[int]]  # lines by path; a slice never skips them
    passes: int  # after which a training loop ends
    guess: Guess | None  # None for the whole program
    recording: RecordingOptions | None  # None for a run that verifies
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


class WatchResult(TypedDict):
    held: int
    failed: int
    error: str  # the first that a marked statement raised
    leaves: list[str]  # in or below the value
    facts: list[TensorSeen]


class TensorSeen(TypedDict):
    requires_grad: bool
    is_leaf: bool
    grad_fn: str | None
    dtype: str
    shape: list[int]
    device: str
    grad: bool  # at the end


class Leaf(TypedDict):
    """All the tensors that required grad under one name."""

    parameter: bool  # an `nn.Parameter`, or held by an optimizer
    held: bool  # by an optimizer
    expected: bool  # a gradient is due to it, and the rest of its layer has had none either
    reached: list[int]  # the backward calls, from 1, whose graph held it
    nonzero: bool  # some gradient of it was
    first: float  # the size of its first `.grad`
    # The gradient's norm and two projections at its first updates or, if it had none, backward calls.
    applied: list[list[float]]
    starved: bool  # a backward through it left its `.grad` unset
    faults: list[str]  # values of `Fault`


class Training(TypedDict):
    backwards: int  # begun, `autograd.grad` included
    accumulations: int  # `backward` calls that ended well
    updates: int
    cycles: int  # the most updates that any one leaf has had
    skipped_steps: int  # by a `GradScaler`, for an overflow
    scaled: bool  # some `backward` started from a scaled loss
    scaler_off: bool  # a loss went through a `GradScaler` that is not enabled
    accumulated: bool  # some update applied the gradients of several backward calls
    losses: list[float]  # what the first backward calls started from
    discarded: int  # backward calls whose gradients were cleared before any update
    clips: int  # that took effect
    idle_clips: int
    leaves: dict[str, Leaf]


Ending = Literal["finished", "stopped", "raised", "exited", "timeout", "memory", "crashed", "unguarded"]


class RunResult(TypedDict):
    ending: Ending  # "stopped": early, since the evidence was in
    detail: str  # an exit status, a signal, or why there is no guard
    failure: Failure | None
    capped: bool  # a loop was cut short
    watched: list[WatchResult]  # one for each watchpoint
    training: Training
    skips: list[Skip]
    substitutions: list[str]
    doubts: list[str]  # what a stand-in let through that the real thing may refuse; completes "the program"
    guessed: list[str]  # the keys of `Guess` that have mattered, besides the count
    batch_sizes: list[int]  # that the program names
    read: dict[str, str]  # the stamps of the user's files that it read, by path
    recorded: Recorded | None


def blank_result(ending: Ending, detail: str, watchpoints: int) -> RunResult:
    """For a run that left no report of its own."""
    return RunResult(
        ending=ending,
        detail=detail,
        failure=None,
        capped=False,
        watched=[WatchResult(held=0, failed=0, error="", leaves=[], facts=[]) for _ in range(watchpoints)],
        training=Training(
            backwards=0,
            accumulations=0,
            updates=0,
            cycles=0,
            skipped_steps=0,
            scaled=False,
            scaler_off=False,
            accumulated=False,
            losses=[],
            discarded=0,
            clips=0,
            idle_clips=0,
            leaves={},
        ),
        skips=[],
        substitutions=[],
        doubts=[],
        guessed=[],
        batch_sizes=[],
        read={},
        recorded=None,
    )


REPORT_FILE = "report.json"  # in the scratch folder
PROGRESS_FILE = "steps.txt"  # there too; it holds the number of steps so far
