"""The probe follows gradients through accelerate and Lightning Fabric."""

import pytest

from gradsight.probe.worker_pool import WorkerPool
from gradsight.results.witness import Fault
from gradsight.source.spans import Edit
from tests.libraries.environment import PYTHON
from tests.probe.bench import Bench
from tests.probe.test_judging import assert_rejected, assert_verified

ACCELERATE = """
from accelerate import Accelerator
acc = Accelerator(gradient_accumulation_steps={})
net = nn.Linear(3, 1)
net, opt = acc.prepare(net, torch.optim.SGD(net.parameters(), 0.1))
for x in acc.prepare(torch.utils.data.DataLoader(torch.randn(200, 3), batch_size=2)):
    with acc.accumulate(net):
        loss = net(x).square().mean()
        if acc.sync_gradients: acc.clip_grad_norm_(net.parameters(), 0.01)
        acc.backward(loss)
        opt.step()
        opt.zero_grad()
"""
FABRIC = """
from lightning.fabric import Fabric
fabric = Fabric(accelerator="cpu", precision="bf16-mixed")
net = nn.Linear(3, 1)
net, opt = fabric.setup(net, torch.optim.SGD(net.parameters(), 0.1))
for x in fabric.setup_dataloaders(torch.utils.data.DataLoader(torch.randn(20, 3), batch_size=2)):
    fabric.backward(net(x).square().mean())
    opt.step()
    fabric.clip_gradients(net, opt, max_norm=0.01)
    opt.zero_grad()
"""


@pytest.fixture(scope="module")
def workers():
    workers = WorkerPool(PYTHON, {})
    yield workers
    workers.close()


@pytest.fixture
def bench(workers, tmp_path):
    return Bench(workers, tmp_path.resolve())


def verdict_on(bench, verification, edits):
    return verification.test([Edit(bench.span(old), new) for old, new in edits.items()]).verdict


@pytest.mark.parametrize("accumulation", [1, 8])
def test_a_clip_under_accelerate(bench, accumulation):
    clip = "if acc.sync_gradients: acc.clip_grad_norm_(net.parameters(), 0.01)"
    verification = bench.write(ACCELERATE.format(accumulation)).verification(
        "acc.backward(loss)", Fault.UNCLIPPED
    )
    right = {clip: "pass", "opt.step()": f"{clip}\n        opt.step()"}
    assert_verified(verdict_on(bench, verification, right), "clips the update")
    if accumulation > 1:
        late = {clip: "pass", "opt.zero_grad()": f"{clip}\n        opt.zero_grad()"}
        assert_rejected(verdict_on(bench, verification, late), "the fault remains")
        cleared_first = {**right, clip: "opt.zero_grad()"}
        assert_rejected(verdict_on(bench, verification, cleared_first), "cleared before any step")


def test_a_clip_under_fabric(bench):
    clip = "fabric.clip_gradients(net, opt, max_norm=0.01)"
    verification = bench.write(FABRIC).verification(clip, Fault.UNCLIPPED)
    assert_verified(verdict_on(bench, verification, {clip: "pass", "opt.step()": f"{clip}; opt.step()"}))
