"""The emulated move to CUDA, and its agreement with a real device where there is one."""

import pytest

from gradsight.results.witness import Quality

pytestmark = pytest.mark.torch

# Each target is named for what it must be on CUDA: [requires grad or plain]_[leaf or node]_[device].
MOVES = """
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
grad_leaf_cpu = torch.ones(3, requires_grad=True)
grad_node_cuda = grad_leaf_cpu.to(device)
grad_node_cuda = grad_leaf_cpu.cuda()
grad_node_cuda = grad_leaf_cpu.to(0)
grad_node_cuda = grad_leaf_cpu.to(device=device, dtype=torch.float64)
grad_node_cuda = torch.as_tensor(grad_leaf_cpu, device=device)
grad_node_cuda = grad_leaf_cpu.type(torch.cuda.FloatTensor)
grad_leaf_cuda = torch.ones(3, device=device, requires_grad=True)
grad_node_cpu = grad_leaf_cuda.cpu()
grad_node_cpu = grad_leaf_cuda.to("cpu")
grad_node_cuda = grad_leaf_cpu.to(grad_leaf_cuda)
grad_node_cuda = grad_leaf_cpu.type_as(grad_leaf_cuda)
grad_node_cuda = grad_leaf_cpu.to(grad_leaf_cuda.device)
grad_leaf_cuda = grad_leaf_cuda.to(device).cuda().to("cuda:0")
grad_leaf_cuda = nn.Parameter(torch.ones(3).to(device)).to(device)
grad_leaf_cuda = (torch.ones(3).cuda() * 2)[1:].requires_grad_().cuda()
grad_leaf_cuda = torch.zeros_like(grad_leaf_cuda, requires_grad=True).cuda()
grad_leaf_cpu = grad_leaf_cpu.cpu().to("cpu")
plain_leaf_cuda = torch.cuda.FloatTensor(2).zero_()
plain_leaf_cpu = torch.zeros(2).copy_(plain_leaf_cuda)
layer = nn.Linear(2, 1).to(device)
optimizer = torch.optim.Adam(layer.parameters())
layer(plain_leaf_cuda).backward()
optimizer.step()
grad_leaf_cuda = layer.weight.to(device)
plain_leaf_cuda = layer.weight.grad
"""

MOVED_PARAMETER = """
device = "cuda" if torch.cuda.is_available() else "cpu"
class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(2, 2)
        self.gain = nn.Parameter(torch.ones(2)).to(device)
    def forward(self, x):
        return self.inner(x) * self.gain
model = Gain().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(2, 4, 2):
    optimizer.zero_grad()
    model(x.to(device)).square().mean().backward()
    optimizer.step()
torch.save(model.state_dict(), "gain.pt")
"""
MOVE_INSIDE = {")).to(device)": ").to(device))"}


@pytest.fixture
def on_gpu(bench):
    if bench.workers.runtime(True, lambda: False).gpu is None:
        pytest.skip("no GPU")
    return bench.using(device="cuda")


def emulated_values(bench):
    """`device="cpu"` never touches a GPU, and a move in the program turns the emulation on."""
    observation = bench.write("torch.zeros(1).cuda()", MOVES).observe()
    assert "emulated cuda" in observation.summary and "until" not in observation.summary, observation.summary
    return observation.values


def test_emulated_moves(bench):
    values = emulated_values(bench)
    assert len(values) == MOVES.count("\ngrad_") + MOVES.count("\nplain_")
    for value in values:
        name = f"{'grad' if value.requires_grad else 'plain'}_{'leaf' if value.is_leaf else 'node'}"
        assert f"{name}_{value.device}" == value.text, value.span.line


def test_a_fault_that_only_cuda_shows_is_emulated_and_labelled(bench):
    bench.write(MOVED_PARAMETER)
    assert "does not show on cpu" in bench.verify("self.gain", Quality.REGISTERED, MOVE_INSIDE).summary
    verdict = bench.verify("self.gain", Quality.REGISTERED, MOVE_INSIDE, device="cuda")
    assert verdict.summary.startswith("verified on cpu with emulated cuda"), verdict.summary
    assert verdict.summary.endswith("3 of 3 parameters get gradients")


@pytest.mark.cuda
def test_the_device_agrees_with_the_emulator(bench, on_gpu):
    emulated = emulated_values(bench)
    real = on_gpu.observe()
    assert real.summary.startswith("observed on cuda") and "until" not in real.summary, real.summary
    assert real.values == emulated


@pytest.mark.cuda
def test_a_fix_is_verified_on_the_device_and_contained(on_gpu):
    verdict = on_gpu.write(MOVED_PARAMETER).verify(
        "self.gain", Quality.REGISTERED, MOVE_INSIDE, device="cuda"
    )
    assert verdict.summary.startswith("verified on cuda ("), verdict.summary
    assert verdict.summary.endswith("3 of 3 parameters get gradients") and "whole program" in verdict.summary
    assert not (on_gpu.folder / "gain.pt").exists()


@pytest.mark.cuda
def test_the_guard_binds_the_thread_of_a_backward_pass_and_lets_kernels_run(on_gpu):
    kept = on_gpu.folder / "model.bin"
    kept.write_text("precious")
    verdict = on_gpu.runs_whole(f"""
        import ctypes, os, threading
        c, threads = ctypes.CDLL(None), []
        def overwrite(grad):
            threads.append(threading.get_ident())
            c.write(c.open({bytes(kept)!r}, os.O_WRONLY), b"x", 1)
        net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 2)).cuda()
        out = net(torch.randn(2, 1, 4, 4).pin_memory().cuda())
        out.register_hook(overwrite)
        torch.special.i1(out).sum().backward()  # torch compiles this kernel, and tries to store it
        assert threads and threading.get_ident() not in threads
    """)
    assert verdict.summary.startswith("verified on cuda (") and verdict.substitutions == ()
