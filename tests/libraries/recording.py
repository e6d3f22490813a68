"""Runs programs on the real libraries, and prints what each assignment to a name held.

This runs in the second environment. Each program gets a forked process, so the imports are paid for once.
"""

import ast
import importlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

import torch

PRELOADED = ("torch._dynamo", "lightning", "peft", "timm", "transformers.trainer")


class Recorder(ast.NodeTransformer):
    def visit_Assign(self, node):
        stored = (part for target in node.targets for part in ast.walk(target))
        names = [part for part in stored if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
        return [node, *(ast.parse(f"__record__({n.lineno}, {n.id!r}, {n.id})").body[0] for n in names)]


def run(path):
    seen = set()

    def record(line, name, value):
        if isinstance(value, torch.Tensor):
            node = type(value.grad_fn).__name__ if value.grad_fn else None
            seen.add((line, name, value.requires_grad, value.is_leaf, node))

    code = compile(Recorder().visit(ast.parse(path.read_text())), str(path), "exec")
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__, main.__record__, sys.argv = str(path), record, [str(path)]
    try:
        exec(code, vars(main))
    except Exception:
        return {"error": traceback.format_exc(), "seen": []}
    return {"error": "", "seen": list(seen)}


def run_apart(path):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        if (child := os.fork()) == 0:
            os.dup2(2, 1)
            os.chdir(folder)
            report.write_text(json.dumps(run(path)))
            os._exit(0)
        os.waitpid(child, 0)
        return json.loads(report.read_text()) if report.exists() else {"error": "it died", "seen": []}


if __name__ == "__main__":
    os.environ.update(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    for module in PRELOADED:
        importlib.import_module(module)
    print(json.dumps({path.stem: run_apart(path) for path in map(Path, sys.argv[1:])}))
