"""A fix must hold for every value of an accumulation option, not only for its default."""

import subprocess

from tests.libraries.environment import PYTHON

SCRIPT = """\
import argparse, torch
from accelerate import Accelerator
parser = argparse.ArgumentParser()
parser.add_argument("--accum", type=int, default=1)
acc = Accelerator(gradient_accumulation_steps=parser.parse_args().accum)
net = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(net.weight)
net, opt = acc.prepare(net, torch.optim.SGD(net.parameters(), lr=1.0))
for x in torch.tensor([[100.0], [2.0]] * 4):
    with acc.accumulate(net):
        acc.backward(net(x).sum())
        opt.step()
print(net.weight.item())
"""


def test_zero_grad_is_placed_where_accelerate_keeps_the_accumulation(project):
    project.write({"train.py": SCRIPT})
    assert project.run("fix", "--python", PYTHON).returncode == 0
    done = subprocess.run(
        [PYTHON, "train.py", "--accum", "2"], cwd=project.root, capture_output=True, check=True
    )
    assert float(done.stdout) == -204
