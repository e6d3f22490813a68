"""Runs programs on real torch: one JSON request per line in, one reply out. `real_torch.py` starts it.

This process only imports. Each program runs in a fork, which is quick and starts from a clean torch.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib.machinery
import json
import os
import signal
import sys
import traceback
import types
import warnings
from pathlib import Path

import torch
import torch._dynamo  # every optimizer imports it, so pay once

from tests.harness.syntax import subjects_of

SECONDS = 60
HOOK = "__recorder__"


class Recorder:
    def __init__(self, request: dict) -> None:
        self.folder = Path(request["folder"])
        self.watched = {tuple(place) for place in request["watch"]}
        self.survived = {tuple(place) for place in request["survive"]}
        self.seen: set[tuple] = set()
        self.finished: set[tuple] = set()
        self.raised: list[dict] = []

    def see(self, file: str, line: int, index: int, value: object) -> None:
        if isinstance(value, torch.Tensor):
            # Reading `grad_fn` raises on a view whose base was written where torch forbids it.
            with contextlib.suppress(RuntimeError):
                grad_fn = type(value.grad_fn).__name__ if value.grad_fn else "none"
                flags = ("yes" if flag else "no" for flag in (value.requires_grad, value.is_leaf))
                self.seen.add((file, line, index, *flags, grad_fn, "none" if value.grad is None else "set"))

    def caught(self) -> None:
        _, error, trace = sys.exc_info()
        frames = ((Path(frame.f_code.co_filename), line) for frame, line in traceback.walk_tb(trace))
        lines = [
            (path.relative_to(self.folder).as_posix(), line)
            for path, line in frames
            if path.is_relative_to(self.folder)
        ]
        self.raised.append({"message": f"{type(error).__name__}: {error}", "lines": lines})

    def compile(self, source: bytes, path: str) -> types.CodeType:
        tree = ast.parse(source)
        if Path(path).is_relative_to(self.folder):
            tree = Instrumenter(self, Path(path).relative_to(self.folder).as_posix()).visit(tree)
        return compile(tree, path, "exec", dont_inherit=True)


class Instrumenter(ast.NodeTransformer):
    def __init__(self, recorder: Recorder, file: str) -> None:
        self.recorder = recorder
        self.file = file

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if not isinstance(node, ast.stmt) or hasattr(node, "body") or isinstance(node, ast.Match):
            return self.generic_visit(node)
        place = (self.file, node.lineno)
        body = self.watch(node) if place in self.recorder.watched else [node]
        if place in self.recorder.survived:
            guard = self.parse(f"try: pass\nexcept Exception: {HOOK}.caught()", node)
            guard.body = body
            return guard
        return body

    def watch(self, node: ast.stmt) -> list[ast.stmt]:
        place = f"{self.file!r}, {node.lineno}"
        calls = [
            f"see({place}, {index}, {ast.unparse(value)})" for index, value in enumerate(subjects_of(node))
        ]
        calls.append(f"finished.add(({place}))")
        records = [self.parse(f"{HOOK}.{call}", node) for call in calls]
        match node:
            case ast.Expr():
                return records  # the first of which evaluates it
            case ast.Return():
                return [*records, node]
        return [node, *records]

    def parse(self, text: str, at: ast.stmt) -> ast.stmt:
        statement = ast.parse(text).body[0]
        for node in ast.walk(statement):
            ast.copy_location(node, at)
        return statement


def execute(request: dict) -> str:
    recorder = Recorder(request)
    setattr(builtins, HOOK, recorder)
    torch.manual_seed(0)
    torch.set_grad_enabled(True)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        exec(request["setup"], {})
        for script in request["scripts"]:
            path = recorder.folder / script
            main.__file__, sys.argv = str(path), [str(path)]
            exec(recorder.compile(path.read_bytes(), str(path)), vars(main))
    except Exception:
        recorder.caught()
    return json.dumps(
        {"seen": sorted(recorder.seen), "finished": [*recorder.finished], "raised": recorder.raised}
    )


def execute_in_fork(request: dict) -> str:
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(SECONDS)
            os.chdir(request["folder"])
            sys.path[0] = request["folder"]
            importlib.machinery.SourceFileLoader.source_to_code = _compile_import
            with os.fdopen(writer, "w") as reply:
                reply.write(execute(request))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as reply:
        text = reply.read()
    os.waitpid(child, 0)
    died = {"message": "exited or timed out", "lines": []}
    return text or json.dumps({"seen": [], "finished": [], "raised": [died]})


def _compile_import(loader: object, source: bytes, path: str, *_: object, **__: object) -> types.CodeType:
    return getattr(builtins, HOOK).compile(source, path)


def serve(isolated: bool) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    warnings.simplefilter("ignore")
    sys.dont_write_bytecode = True
    for line in sys.stdin:
        print((execute_in_fork if isolated else execute)(json.loads(line)), file=replies)


if __name__ == "__main__":
    for module in sys.argv[2:]:
        importlib.import_module(module)
    serve(isolated=sys.argv[1] == "isolated")
