"""`gradsight.watch` in a notebook's kernel, and in the ranks of a distributed job."""

import json
import subprocess
import sys

import pytest

from tests.cli.project import environment

pytestmark = pytest.mark.torch

CELLS = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in (
    "import gradsight, torch\\nbody, head = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)",
    "opt = torch.optim.SGD([*body.parameters(), *head.parameters()], 0.1)",
    "def loss_of(x):\\n    return head(body(x).data).sum()",
    "with gradsight.watch() as report:\\n    for x in torch.ones(3, 2):\\n"
    "        opt.zero_grad(); loss_of(x).backward(); opt.step()",
    "print(report)",
):
    shell.run_cell(cell, store_history=True).raise_error()
"""

RANK = """
import json, sys
import torch, torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
import gradsight

rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)

def watched(model, loss_of):
    opt = torch.optim.SGD(model.parameters(), 0.1)
    with gradsight.watch(steps=3) as report:
        for x in torch.randn(4, 5, 2):
            opt.zero_grad()
            loss_of(model(x)).backward()
            opt.step()
    found = [[one.rule, list(one.notes)] for one in report.findings]
    return found, sorted((row.name, row.state.value) for row in report.parameters), str(report)

def build():
    return nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))

sharded, mesh = build(), init_device_mesh("cpu", (2,))
for part in (sharded[0], sharded):
    fully_shard(part, mesh=mesh)
replicated = nn.parallel.DistributedDataParallel(build())
results = {
    "ddp": watched(replicated, lambda y: y.sum() + (y * (1 - rank)).abs().sqrt().sum()),
    "fsdp": watched(sharded, lambda y: y.square().sum()),
}
if rank == 0:
    with gradsight.watch() as alone:
        torch.ones(1, requires_grad=True).backward()
    results["alone"] = str(alone)
json.dump(results, sys.stdout)
dist.destroy_process_group()
"""


def start(folder, *words, **env):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *words], cwd=folder, env=environment(**env), **streams)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors + output
    return output


def test_a_notebooks_live_state_and_cells(tmp_path):
    text = output_of(start(tmp_path, "-c", CELLS, IPYTHONDIR=str(tmp_path)))
    assert (
        "warning[graph-cut]" in text
        and "--> In[3]:2:17" in text
        and "return head(body(x).data).sum()" in text
    )
    assert "body.* 2 no gradient In[3]:2 cut by data" in " ".join(text.split())


def test_two_ranks_share_their_findings(tmp_path):
    (tmp_path / "job.py").write_text(RANK)
    ranks = [start(tmp_path, "job.py", str(rank), GLOO_SOCKET_IFNAME="lo") for rank in range(2)]
    try:
        first, second = (json.loads(output_of(process)) for process in ranks)
    finally:
        for process in ranks:
            process.kill()
    assert "1 of 2 ranks" in first.pop("alone") and "2 of 2 ranks" in first["ddp"][2]
    assert [first[kind][:2] for kind in first] == [second[kind][:2] for kind in second]
    assert first["ddp"][0] == [["non-finite-gradient", ["seen only on rank 1"]]], first["ddp"][2]
    names = [f"sharded.{index}.{name}" for index in (0, 2) for name in ("bias", "weight")]
    assert first["fsdp"][:2] == [[], [[name, "trains"] for name in names]], first["fsdp"][2]
