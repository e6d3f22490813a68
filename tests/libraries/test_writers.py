"""Real libraries that write files in compiled code run to their end under the probe, and change nothing."""

import subprocess
import textwrap

import pytest

from gradsight.probe.options import ProbeOptions
from gradsight.probe.worker_pool import WorkerPool
from tests.libraries.environment import PYTHON
from tests.probe.bench import Bench
from tests.probe.kernels import interpreter

EXISTING = """
    import h5py, lmdb, pyarrow as pa, pyarrow.parquet as pq
    for name in ("model.safetensors", "tokenizer.json", "out.feather", "out.csv", "out.arrow", "out.png"):
        open(name, "w").write("precious")
    with h5py.File("data.h5", "w") as file:
        file["x"] = [1, 2]
    pq.write_table(pa.table({"x": [1]}), "out.parquet")
    with lmdb.open("db") as env, env.begin(write=True) as transaction:
        transaction.put(b"old", b"1")
"""
PROGRAMS = {
    "safetensors": """
        import pathlib, safetensors
        from safetensors.torch import load_file, save_file, save_model
        save_file({"w": torch.ones(2)}, "model.safetensors")
        assert load_file("model.safetensors")["w"].sum() == 2
        save_model(nn.Linear(1, 1), "new.safetensors")
        with safetensors.safe_open(pathlib.Path("new.safetensors"), framework="pt") as file:
            assert isinstance(file, safetensors.safe_open) and file.keys() == ["bias", "weight"]
    """,
    "h5py": """
        import h5py
        with h5py.File("data.h5", "a") as file:
            file["y"] = file["x"][:] * 2
        with h5py.File("data.h5") as file:
            assert file["y"][1] == 4
        for name in ("data.h5", "new.h5"):
            with h5py.File(name=name, mode="w") as file:
                assert not list(file)
    """,
    "pyarrow": """
        import pyarrow as pa, pyarrow.csv, pyarrow.feather, pyarrow.parquet as pq
        table = pa.table({"x": [2, 3], "part": ["a", "b"]})
        pq.write_table(table, "out.parquet")
        assert pq.read_table("out.parquet") == pq.ParquetFile("out.parquet").read() == table
        pq.write_to_dataset(table, "sets/new", partition_cols=["part"])
        assert pq.read_table("sets/new").num_rows == 2
        pa.feather.write_feather(table, "out.feather")
        pa.csv.write_csv(table, "out.csv")
        assert pa.feather.read_table("out.feather") == pa.csv.read_csv("out.csv") == table
        with pa.OSFile("out.arrow", "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
            writer.write(table)
        assert pa.ipc.open_file(pa.memory_map("out.arrow")).read_all() == table
    """,
    "lmdb": """
        import lmdb
        with lmdb.open("db", readonly=True) as env:
            assert env.begin().get(b"old") == b"1"
        for path, options in (("db", {}), ("new", {"map_size": 1 << 30}), ("one.mdb", {"subdir": False})):
            with lmdb.Environment(path, **options) as env, env.begin(write=True) as transaction:
                transaction.put(b"new", b"2")
            with lmdb.open(path, readonly=True, **options) as env:
                assert env.stat()["entries"] == (2 if path == "db" else 1)
    """,
    "tokenizers": """
        import tokenizers
        tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).save("tokenizer.json")
        assert tokenizers.Tokenizer.from_file("tokenizer.json").token_to_id("a") == 0
    """,
}
SLOW_IMPORTS = """
    import torchvision, transformers
    torchvision.io.write_png(torch.ones(3, 2, 2, dtype=torch.uint8), "out.png")
    assert torchvision.io.decode_png(torchvision.io.read_file("out.png")).sum() == 12
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8, n_positions=4)
    model = transformers.GPT2Model(config)
    for folder in (".", "runs/best"):
        model.save_pretrained(folder)
        assert torch.equal(transformers.GPT2Model.from_pretrained(folder).wte.weight, model.wte.weight)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project").resolve()
    subprocess.run([PYTHON, "-c", textwrap.dedent(EXISTING)], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module", params=["landlock", "namespaces", "neither"])
def bench(request, folder, tmp_path_factory):
    """With neither guard, it is the redirection alone that protects the files."""
    workers = WorkerPool(interpreter(tmp_path_factory.mktemp("kernel"), request.param, PYTHON), {})
    yield Bench(workers, folder, ProbeOptions(device="cpu", allow_unguarded=request.param == "neither"))
    workers.close()


@pytest.mark.parametrize("library", PROGRAMS)
def test_it_writes_and_reads_back_copies(bench, library):
    bench.runs_whole(PROGRAMS[library])


@pytest.mark.parametrize("bench", ["landlock"], indirect=True)
def test_transformers_and_torchvision(bench):
    bench.runs_whole(SLOW_IMPORTS)
