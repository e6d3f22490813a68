"""Runs programs on the real libraries, and reports the state at each `print(name, parameter.grad)`.

This runs in the second environment. It reads the programs from standard input, as JSON.
"""

import contextlib
import json
import os
import sys
import tempfile

import torch


def run(source):
    marks = []

    def record(name, grad):
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        marks.append([name, *modes, grad is not None])

    with torch.enable_grad():
        exec(source, {"__name__": "program", "print": record})
    return marks


if __name__ == "__main__":
    programs = json.load(sys.stdin)
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        os.chdir(folder)
        results = {name: run(source) for name, source in programs.items()}
    print(json.dumps(results))
