"""A probed program touches nothing of the user's, and whatever it does ends in a verdict."""

import os
import socket
import sys
import time
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from gradsight.probe.verdict import Status
from gradsight.probe.worker import ProbeUnavailable
from gradsight.probe.worker_pool import WorkerPool
from gradsight.results.cancellation import Cancelled
from tests.probe.bench import contents

pytestmark = pytest.mark.torch


def test_writes_go_to_a_scratch_folder_and_are_read_back(bench):
    (bench.folder / "runs").mkdir()
    for name in ("best.pt", "log.txt", "old.txt", "runs/first.txt"):
        (bench.folder / name).write_text("precious")
    before = contents(bench.folder)
    verdict = bench.after("""
        import os, pathlib, shutil, tempfile
        torch.save({"w": torch.ones(2)}, "best.pt")
        assert torch.load("best.pt")["w"].sum() == 2
        with open("log.txt", "a") as log:
            log.write("!")
        assert pathlib.Path("log.txt").read_text() == "precious!"
        shutil.rmtree("runs")
        os.makedirs("runs/new")
        pathlib.Path("runs/new/note").write_text("x")
        assert os.listdir("runs") == ["new"]
        shutil.copy("log.txt", "runs")
        os.replace("old.txt", "older.txt")
        assert not os.path.exists("old.txt")
        os.remove("log.txt")
        with tempfile.TemporaryDirectory() as folder:
            torch.save(1, os.path.join(folder, "x"))
    """)
    assert verdict.verified and "whole program" in verdict.summary, verdict.summary
    assert "writes go to a scratch folder" in verdict.substitutions
    assert contents(bench.folder) == before


def test_writes_that_cannot_be_redirected_are_refused(bench):
    (bench.folder / "data.bin").write_text("precious")
    before = contents(bench.folder)
    verdict = bench.after("""
        import io, sqlite3
        io.FileIO("data.bin", "w").write(b"x")
        sqlite3.Connection("results.db").execute("create table t (x)")
    """)
    assert verdict.verified and "slice" in verdict.summary
    assert contents(bench.folder) == before


def test_no_network(bench):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        verdict = bench.after(f"import socket\nsocket.create_connection({listener.getsockname()!r}, 1)")
        assert "goes without the network or another process" in verdict.substitutions
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_no_subprocesses(bench):
    verdict = bench.after("""
        import os, subprocess, sys
        subprocess.run([sys.executable, "-c", "open('made', 'w')"])
        os.system("echo > made")
    """)
    assert "goes without the network or another process" in verdict.substitutions
    assert not contents(bench.folder)


def test_loaders_compilers_groups_and_loggers_still_run(bench):
    verdict = bench.after("""
        import os, wandb
        import torch.distributed as dist
        from torch.utils.data import DataLoader, DistributedSampler
        from torch.utils.tensorboard import SummaryWriter
        dist.init_process_group("nccl", rank=int(os.environ["RANK"]))
        net = torch.compile(nn.parallel.DistributedDataParallel(nn.Linear(2, 1)))
        data = torch.ones(4, 2)
        for x in DataLoader(data, num_workers=2, sampler=DistributedSampler(data)):
            wandb.log({"out": net(x)})
            SummaryWriter("logs").add_scalar("out", 1)
    """)
    assert verdict.verified and "whole program" in verdict.summary, verdict.summary
    assert len(verdict.substitutions) == 5


def test_other_accelerators_than_cuda_are_hidden(bench):
    bench.runs_whole("""
        torch._C._has_mps, torch._C._mps_is_available = True, lambda: True  # as on a Mac
        assert not torch.backends.mps.is_available() and not torch.backends.mps.is_built()
        assert not torch.mps.is_available() and torch.mps.device_count() == 0
    """)


def test_floods_of_output_reach_nobody(bench, capfd):
    assert bench.after("import sys\nprint('x' * 10**7)\nprint('y' * 10**7, file=sys.stderr)").verified
    assert capfd.readouterr() == ("", "")


def test_input_is_skipped(bench):
    assert "goes without input from a terminal" in bench.after("answer = input('Go on? ')").substitutions


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("import sys; sys.exit(3)", "calls `sys.exit(3)`"),
        ("import os; os.abort()", "crashes (Aborted"),
        ("import os; os._exit(0)", "crashes (exit status 0)"),
        ("hoard = torch.ones(2**30)", "memory limit"),
    ],
)
def test_a_bad_ending_gives_its_reason(bench, lines, reason):
    verdict = bench.using(memory=512).after(lines)
    assert verdict.status is Status.UNVERIFIED and reason in verdict.summary, verdict.summary
    assert bench.after("pass").verified


@pytest.mark.parametrize("loop", ["while True: pass", "sum(range(10**15))"])
def test_an_endless_program_is_stopped(bench, loop):
    assert "runs past the time limit" in bench.using(timeout=0.3).after(loop).summary
    assert bench.after("pass").verified


def runs_under_way(folder):
    """A run's working folder is the script's."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            pids += [process.name] * (os.readlink(process / "cwd") == str(folder))
        except OSError:
            continue
    return pids


def test_cancelling_ends_the_run(bench):
    with pytest.raises(Cancelled):
        replace(bench, cancelled=lambda: bool(runs_under_way(bench.folder))).after("while True: pass")
    assert not runs_under_way(bench.folder)
    assert bench.after("pass").verified


def test_a_single_use_worker_runs_and_is_cancelled(bench):
    workers = WorkerPool(sys.executable, {}, fork=False)
    try:
        once = replace(bench, workers=workers).write("w = torch.ones(2)")
        assert [value.text for value in once.observe().values] == ["w"]
        with pytest.raises(Cancelled):
            replace(once, cancelled=lambda: bool(runs_under_way(bench.folder))).after("while True: pass")
        assert not runs_under_way(bench.folder)
    finally:
        workers.close()


def test_closing_ends_a_run_under_way(bench):
    workers = WorkerPool(sys.executable, {})

    def close_once_running():
        if runs_under_way(bench.folder):
            workers.close()
        return False

    doomed = replace(bench, workers=workers, cancelled=close_once_running)
    assert "crashes" in doomed.after("while True: pass").summary
    deadline = time.monotonic() + 30
    while runs_under_way(bench.folder) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not runs_under_way(bench.folder)


def test_options_reach_the_program(bench):
    (bench.folder / "elsewhere").mkdir()
    told = bench.using(args=("--size", "3"), cwd=str(bench.folder / "elsewhere"), env=(("MODE", "fast"),))
    verdict = told.after("""
        import os, sys
        assert sys.argv[1:] == ["--size", "3"] and os.environ["MODE"] == "fast"
        assert os.getcwd().endswith("elsewhere")
    """)
    assert verdict.verified and "whole program" in verdict.summary


def test_an_interpreter_without_torch_or_none_at_all(tmp_path):
    venv.create(tmp_path / "bare")
    with pytest.raises(ProbeUnavailable, match=r"cannot import torch .*No module named 'torch'"):
        WorkerPool(str(tmp_path / "bare"), {}).runtime(False, lambda: False)
    with pytest.raises(ProbeUnavailable, match="no Python interpreter"):
        WorkerPool(str(tmp_path), {}).runtime(False, lambda: False)
