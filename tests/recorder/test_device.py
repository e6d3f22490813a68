"""`gradsight run` on a real GPU, where a backward pass has a thread of its own."""

import pytest

from tests.recorder.runs import NET, observed, table

pytestmark = [pytest.mark.torch, pytest.mark.cuda]

MIXED_PRECISION = """
assert torch.cuda.get_device_properties(0).total_memory
net.cuda()
scaler = torch.amp.GradScaler()
for x in torch.randn(40, 5, 3).cuda():
    opt.zero_grad()
    with torch.autocast("cuda", torch.float16):
        loss = {output}.square().mean()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
"""


def test_a_sound_loop_with_mixed_precision_trains(runs):
    report = runs.record(NET, MIXED_PRECISION.format(output="net(x)"), device="cuda")
    assert observed(report) == []
    assert set(table(report).values()) == {"trains"}


def test_a_cut_is_found(runs):
    program = MIXED_PRECISION.format(output="net[2](net[:2](x).detach())")
    report = runs.record(NET, program, device="cuda")
    assert [finding.rule for finding in observed(report)] == ["graph-cut"]
    assert set(table(report).values()) == {"trains", "no gradient"}
