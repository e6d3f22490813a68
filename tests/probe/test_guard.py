"""Each guard stops compiled code, and without one that proves itself nothing runs unasked."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from gradsight.probe.verdict import Status
from gradsight.probe.worker import Unguarded
from gradsight.probe.worker_pool import WorkerPool
from gradsight.results.witness import Quality
from tests.cli.project import BUG, Project
from tests.probe.bench import contents
from tests.probe.kernels import interpreter

pytestmark = pytest.mark.torch

FROM_C = """
    import ctypes, os
    c, path = ctypes.CDLL(None), {path!r}.encode()
    c.write(c.open(path, os.O_WRONLY), b"x", 1)
    c.open(path, os.O_RDONLY | os.O_TRUNC)
    c.truncate(path, ctypes.c_long(0))
    file = c.open(path, os.O_RDONLY)
    assert file >= 0
    c.fchmod(file, 0o600), c.chmod(path, 0o600)
    c.fchown(file, os.getuid(), -1), c.chown(path, os.getuid(), -1), c.lchown(path, os.getuid(), -1)
    c.futimens(file, None), c.utimes(path, None)
    c.fsetxattr(file, b"user.a", b"1", 1, 0), c.setxattr(path, b"user.b", b"1", 1, 0)
    c.removexattr(path, b"user.kept"), c.fremovexattr(file, b"user.kept")
    c.ioctl(file, ctypes.c_ulong(0x40086602), ctypes.byref(ctypes.c_long(0x80040)))  # chattr +d
    c.creat(path + b".new", 0o600), c.mkdir(path + b".d", 0o700), c.mkfifo(path + b".pipe", 0o600)
    c.link(path, os.environ["TMPDIR"].encode() + b"/link"), c.symlink(path, path + b".link")
    c.rename(path, path + b".old"), c.unlink(path)
"""
# A compiled writer that the probe does not know, with an exception of its own.
UNKNOWN_WRITER = """
    import ctypes, os
    def save(value):
        c = ctypes.CDLL(None, use_errno=True)
        if c.creat(b"out.bin", 0o600) < 0:
            raise RuntimeError(f"{os.getpid()}: {os.strerror(ctypes.get_errno())}")
"""


@pytest.fixture(scope="module")
def workers_on(tmp_path_factory):
    folder, pools = tmp_path_factory.mktemp("kernels"), {}

    def workers_on(kernel, fork=True):
        return pools.setdefault((kernel, fork), WorkerPool(interpreter(folder, kernel), {}, fork))

    yield workers_on
    for workers in pools.values():
        workers.close()


@pytest.fixture(params=["landlock", "namespaces"])
def guarded(request, bench, workers_on):
    return replace(bench, workers=workers_on(request.param))


@pytest.fixture
def unguarded(bench, workers_on):
    return replace(bench, workers=workers_on("neither"))


def precious(folder):
    path = Path(folder) / "model.bin"
    path.write_text("precious")
    return str(path)


def test_compiled_code_changes_nothing(guarded):
    path = precious(guarded.folder)
    os.setxattr(path, "user.kept", b"1")
    assert guarded.runs_whole(FROM_C.format(path=path)).substitutions == ()


def test_files_in_shared_memory_can_be_read_but_not_changed(guarded):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = precious(folder)
        before = contents(Path(folder))
        guarded.runs_whole(FROM_C.format(path=path) + '    assert open(path).read() == "precious"')
        assert contents(Path(folder)) == before


def test_locks_queues_and_shared_tensors_work_without_shared_memory(guarded):
    guarded.runs_whole("""
        import multiprocessing as mp, threading
        from multiprocessing.shared_memory import SharedMemory
        lock, again, done, jobs, count = mp.Lock(), mp.RLock(), mp.Event(), mp.Queue(1), mp.Value("i", 2)
        with lock, again, again:
            assert not lock.acquire(timeout=0.01)
        threading.Thread(target=lambda: (jobs.put(count.value), done.set())).start()
        assert done.wait(30) and jobs.full() and jobs.get() == 2 and lock.acquire(False)
        assert torch.ones(2).share_memory_().sum() == 2
        segment = SharedMemory(create=True, size=4)
        segment.buf[0] = 7
        other = SharedMemory(segment.name)
        assert other.buf[0] == 7
        segment.unlink()
    """)


OPENMP = """
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
int omp_get_max_threads(void) {
    static int started;
    char name[64];
    sprintf(name, "/__KMP_REGISTERED_LIB_%d_%d", getpid(), getuid());
    if (!started++ && shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600) < 0) abort();
    return 1;
}
"""


def test_an_openmp_that_registers_in_shared_memory_still_starts(bench, tmp_path_factory):
    """The library acts as Intel's of 2023 does, which many conda environments hold."""
    home = tmp_path_factory.mktemp("conda")
    venv.create(home)
    library = home / "lib" / "libiomp5.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=OPENMP, text=True, check=True)
    workers = WorkerPool(str(home), {"PYTHONPATH": sysconfig.get_path("purelib")})
    try:
        replace(bench, workers=workers).runs_whole(f"""
            import ctypes, glob, os
            ctypes.CDLL({str(library)!r}).omp_get_max_threads()
            assert not glob.glob(f"/dev/shm/__KMP_REGISTERED_LIB_{{os.getpid()}}_*")
        """)
    finally:
        workers.close()


def test_a_single_use_worker_is_guarded_though_torch_has_started_threads(bench, workers_on):
    once = replace(bench, workers=workers_on("namespaces", fork=False))
    path = precious(bench.folder)
    before = contents(bench.folder)
    once.write(FROM_C.format(path=path), "w = torch.ones(2)")
    assert [value.text for value in once.observe().values] == ["w"]
    assert contents(bench.folder) == before


def test_a_refused_write_does_not_cost_the_fix(guarded):
    verdict = guarded.write(
        UNKNOWN_WRITER,
        "w = torch.ones(2, requires_grad=True)\nh = w * 2\nh.sum().backward()\nsave(h.grad.sum())",
    ).verify("h.grad", Quality.PRESENT, {"h = w * 2": "h = w * 2\nh.retain_grad()"})
    assert verdict.verified, verdict.summary
    assert "goes without access to a file outside the scratch folder" in verdict.substitutions


def test_a_refused_write_on_the_edited_line_does_not_reject_the_edit(guarded):
    guarded.write(UNKNOWN_WRITER, "w = torch.ones(2, requires_grad=True)\nsave(w.numpy())")
    verdict = guarded.verify("w.numpy()", None, {"w.numpy()": "w.detach().numpy()"})
    assert verdict.status is not Status.REJECTED, verdict.summary


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("neither", "user namespaces: operation not permitted; Landlock: the kernel does not offer it"),
        ("idle-landlock", "Landlock: a write got through"),
    ],
)
def test_nothing_runs_without_a_proven_guard(bench, workers_on, kernel, cause):
    path = precious(bench.folder)
    before = contents(bench.folder)
    with pytest.raises(Unguarded, match=cause):
        replace(bench, workers=workers_on(kernel)).after(FROM_C.format(path=path))
    assert contents(bench.folder) == before


def test_a_landlock_that_allows_truncation_fails_the_canary(tmp_path):
    program = """
import sys
from gradsight.probe.runner.guard import canary, landlock
bird = canary.Canary(sys.argv[1])
landlock.confine(sys.argv[2], version=2)
print(bird.breach())
"""
    folders = [tempfile.mkdtemp(dir=tmp_path) for _ in range(2)]
    assert subprocess.check_output([sys.executable, "-c", program, *folders], text=True) == "a truncation\n"


def test_with_consent_it_runs_says_so_and_still_redirects(unguarded):
    precious(unguarded.folder)
    verdict = unguarded.using(allow_unguarded=True).runs_whole("""
        import os
        with open("model.bin") as stream:
            os.fchmod(stream.fileno(), 0o600), os.fchown(stream.fileno(), os.getuid(), -1)
            os.utime(stream.fileno()), os.setxattr(stream.fileno(), "user.a", b"1")
        os.chmod("model.bin", 0o600), os.setxattr("model.bin", "user.a", b"1")
        torch.save(1, "model.bin")
    """)
    assert "no guard against writes by compiled code" in verdict.substitutions


@pytest.fixture
def project(tmp_path):
    python = interpreter(tmp_path, "neither")
    return Project(tmp_path).write({"train.py": BUG, "gradsight.toml": f'python = "{python}"\n'})


def test_fix_needs_the_option(project):
    done = project.run("fix", "--allow-unverified")
    assert (done.returncode, (project.root / "train.py").read_text()) == (2, BUG)
    assert "can overwrite or delete your real files" in done.stderr and "--allow-unguarded" in done.stderr
    assert "verified on cpu" in project.run("fix", "--allow-unguarded").stdout


def test_check_keeps_its_findings_and_status(project):
    done = project.run("check", "--verify", "--output-format", "json")
    assert [row["verification"]["status"] for row in json.loads(done.stdout)] == ["unverified"]
    assert done.returncode == 1 and "--allow-unguarded" in done.stderr


@pytest.mark.parametrize("key", ["allow-unguarded", "allow_unguarded"])
def test_a_project_cannot_consent(project, key):
    project.write({"gradsight.toml": f"[probe]\n{key} = true\n"})
    assert key in project.refusal("fix")
