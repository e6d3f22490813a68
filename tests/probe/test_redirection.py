"""Writers that open files in compiled code run to their end on copies, and large files are not copied."""

import sqlite3

import numpy
import pytest

pytestmark = pytest.mark.torch

NOTHING_COPIED = 'assert not os.path.exists(os.path.join(os.environ["TMPDIR"], os.pardir, "files"))'


def test_the_profiler(bench):
    (bench.folder / "trace.json").write_text("precious")
    bench.runs_whole("""
        import json, os
        with torch.profiler.profile() as profile:
            torch.ones(2).sum()
        profile.export_chrome_trace("trace.json")
        assert json.load(open("trace.json"))["traceEvents"]
        with torch.profiler.profile(on_trace_ready=torch.profiler.tensorboard_trace_handler("traces")):
            torch.ones(2).sum()
        assert os.listdir("traces")
    """)


def test_tensors_mapped_from_files(bench):
    numpy.ones(4, "f4").tofile(bench.folder / "data.bin")
    bench.runs_whole(f"""
        import os
        torch.from_file("data.bin", shared=True, size=4).mul_(2)
        {NOTHING_COPIED}
        assert torch.from_file("data.bin", size=4).sum() == 8
        assert torch.from_file("data.bin", True, 8).sum() == 8
        torch.UntypedStorage.from_file("data.bin", True, 16).fill_(0)
        torch.from_file("new.bin", shared=True, size=2).fill_(3)
        assert torch.from_file("data.bin", size=4).sum() == 0
        assert torch.from_file("new.bin", size=2).sum() == 6
    """)


def test_a_memmap_is_not_copied_and_does_not_count_as_memory(bench, tmp_path_factory):
    tokens = tmp_path_factory.mktemp("data") / "tokens.bin"
    with tokens.open("wb") as stream:
        stream.write(b"\x07")
        stream.truncate(1 << 36)
    numpy.save(bench.folder / "table.npy", numpy.ones((2, 3)))
    bench.using(memory=512).runs_whole(f"""
        import os, numpy as np
        data = np.memmap({str(tokens)!r}, dtype=np.uint16)
        assert (data[0], len(data), data.mode) == (7, 1 << 35, "r+")
        data[1] = 5
        data.flush()
        assert np.memmap({str(tokens)!r}, np.uint16, "r", offset=2, shape=(1,))[0] == 5
        np.load("table.npy", mmap_mode="r+")[0] = 2
        assert np.load("table.npy", mmap_mode="r").sum() == 9
        {NOTHING_COPIED}
    """)
    with tokens.open("rb") as stream:
        assert stream.read(4) == b"\x07\0\0\0"


def test_what_is_written_to_a_memmap_is_read_back(bench):
    numpy.ones(4, "u1").tofile(bench.folder / "data.bin")
    bench.runs_whole("""
        import numpy as np
        data = np.memmap("data.bin")
        for total in (8, 16):
            torch.from_numpy(data).mul_(2)
            assert np.fromfile("data.bin", "u1").sum() == total
        assert np.memmap("data.bin", shape=6).tolist() == [4, 4, 4, 4, 0, 0]
        np.memmap("data.bin", mode="w+", shape=2)[:] = 9
        assert np.memmap("data.bin").tolist() == [9, 9]
    """)


def test_a_sparse_file_is_copied_without_its_holes(bench, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "sparse.bin"
    with path.open("wb") as stream:
        stream.seek(1 << 30)
        stream.write(b"x")
        stream.truncate(1 << 31)
    bench.runs_whole(f"""
        import os
        with open({str(path)!r}, "r+b") as stream:
            status = os.fstat(stream.fileno())
            assert status.st_size == 1 << 31 and status.st_blocks < 1 << 14
            assert os.pread(stream.fileno(), 2, 1 << 30) == b"x\\0"
    """)


def test_sqlite(bench):
    for name, journal in (("runs.db", "wal"), ("it's; old.db", "delete"), ("third.db", "wal")):
        database = sqlite3.connect(bench.folder / name)
        database.executescript(f"pragma journal_mode={journal}; create table t (x); insert into t values (1)")
        database.close()
    bench.runs_whole("""
        import sqlite3
        count = "select count(*) from t"
        assert sqlite3.connect("file:third.db?mode=ro", uri=True).execute(count).fetchone() == (1,)
        runs = sqlite3.connect("runs.db")
        runs.execute("insert into t values ('; attach 1 as x')")
        runs.commit()
        assert sqlite3.connect("file:runs.db", uri=True).execute("select max(x) from t").fetchone() == (
            "; attach 1 as x",
        )
        memory = sqlite3.connect(":memory:")
        memory.executescript("-- copy\\nATTACH DATABASE 'it''s; old.db' AS old; insert into old.t values (2)")
        memory.cursor().execute("attach ? || '.db' as third", ["third"])
        memory.executescript("delete from third.t; vacuum old into 'backup.db'")
        assert sqlite3.connect("backup.db").execute(count).fetchone() == (2,)
        assert sqlite3.connect("third.db").execute(count).fetchone() == (0,)
    """)


def test_hard_links_and_copied_metadata(bench):
    (bench.folder / "best.pt").write_text("precious")
    bench.runs_whole("""
        import os, pathlib, shutil
        os.link("best.pt", "last.pt")
        shutil.copy2("last.pt", "other.pt")
        pathlib.Path("best.pt").touch(), pathlib.Path("done").touch()
        assert open("other.pt").read() == "precious" and os.path.exists("done") and os.access(".", os.W_OK)
    """)


def test_writers_that_were_imported_before_the_run(bench):
    (bench.folder / "losses.txt").write_text("precious")
    bench.runs_whole("""
        import bz2, tarfile, numpy as np
        np.savetxt("losses.txt", [1, 2])
        assert np.loadtxt("losses.txt").sum() == 3
        with bz2.open("log.bz2", "w") as log, tarfile.open("all.tar", "w") as archive:
            archive.add("losses.txt")
        assert tarfile.open("all.tar").getnames() == ["losses.txt"]
    """)


def test_a_search_finds_new_checkpoints_and_not_removed_ones(bench):
    (bench.folder / "saved").mkdir()
    for name in ("1.pt", "2.pt"):
        (bench.folder / "saved" / name).write_text("precious")
    bench.runs_whole("""
        import glob, os, pathlib
        torch.save(3, "saved/3.pt")
        os.remove("saved/1.pt")
        assert sorted(glob.glob("saved/*.pt")) == ["saved/2.pt", "saved/3.pt"]
        assert torch.load(max(pathlib.Path().rglob("*.pt"))) == 3
        os.makedirs("runs/new")
        os.chdir("runs/new")
        torch.save(4, "4.pt")
        assert os.listdir() == ["4.pt"]
    """)
