"""An error of autograd is put down to its cause, in a model that only a run can see into."""

import pytest

from gradsight.workspace.runs import NoVerdict
from tests.recorder.runs import NET, loop, observed

pytestmark = pytest.mark.torch

DDP = "torch.distributed.init_process_group('gloo')\nnet = nn.parallel.DistributedDataParallel(net)\n"

# The program, the rule, and the source text of places that the finding must name.
CRASHES = {
    "a write to a saved tensor": (
        "hidden = net[:2](torch.ones(3))\nhidden.mul_(2)\nnet[2](hidden).backward()",
        "inplace-on-saved",
        ["hidden.mul_(2)", "net[:2](torch.ones(3))", "net[2](hidden).backward()"],
    ),
    "a step before the second backward": (
        "a, b = net(torch.ones(3)), net(torch.zeros(3))\na.backward()\nopt.step()\nb.backward()",
        "step-before-backward",
        ["opt.step()", "b.backward()"],
    ),
    "a graph that is carried over": (
        "shift = net[0].bias.exp()\n" + loop("(net(x) + shift).mean()"),
        "backward-twice",
        ["loss.backward()", "net[0].bias.exp()"],
    ),
    "a cut": (loop("net(x).argmax(0).float().mean()"), "graph-cut", ["loss.backward()", "net(x).argmax(0)"]),
    "a cut through a number": (
        loop("torch.tensor(net(x).sum().item())"),
        "graph-cut",
        ["loss.backward()", "net(x).sum().item()"],
    ),
    "a freeze": (
        "net.requires_grad_(False)\n" + loop(),
        "everything-frozen",
        ["net.requires_grad_(False)", "loss.backward()"],
    ),
    "a mode": (
        "with torch.no_grad():\n    out = net(torch.ones(3))\nout.backward()",
        "grad-mode-off",
        ["torch.no_grad()", "out.backward()"],
    ),
    "a missing gradient": (
        "hidden = net[0](torch.ones(3))\nhidden.sum().backward()\nhidden.grad.norm()",
        "grad-of-non-leaf",
        ["hidden.grad", "net[0](torch.ones(3))"],
    ),
    "a second unscaling": (
        """
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(net(torch.ones(3))).backward()
        scaler.unscale_(opt)
        scaler.unscale_(optimizer=opt)
        """,
        "scaler-order",
        ["scaler.unscale_(opt)", "scaler.unscale_(optimizer=opt)"],
    ),
    "half-precision parameters under a scaler": (
        """
        net.half()
        scaler = torch.amp.GradScaler("cpu", 2.0)
        scaler.scale(net(torch.ones(3).half())).backward()
        scaler.step(opt)
        """,
        "scaler-half-parameters",
        ["net.half()", "scaler.step(opt)"],
    ),
    "a write beside a backward hook": (
        "net[0].register_full_backward_hook(print)\nnet[0](torch.ones(3)).relu_()",
        "inplace-on-view",
        ["net[0].register_full_backward_hook(print)", "net[0](torch.ones(3)).relu_()"],
    ),
    "a parameter that DDP waits for": (
        "net[2].spare = nn.Linear(1, 1)\n" + DDP + loop(),
        "ddp-unused-parameter",
        ["nn.Linear(1, 1)", "net(x)"],
    ),
    "a parameter that DDP gets twice": (
        "from torch.utils.checkpoint import checkpoint\n"
        "last = net[2].forward\n"
        "net[2].forward = lambda x: last(x) + checkpoint(last, x, use_reentrant=True)\n" + DDP + loop(),
        "ddp-ready-twice",
        ["checkpoint(last, x, use_reentrant=True)", "loss.backward()"],
    ),
}


@pytest.mark.parametrize("name", CRASHES)
def test_a_crash_is_diagnosed(runs, name):
    program, rule, places = CRASHES[name]
    (finding,) = observed(runs.record(NET, program))
    assert (finding.rule, finding.severity.value) == (rule, "error")
    assert set(places) <= set(runs.places(finding))


def test_an_error_that_the_program_handles_is_no_finding(runs):
    handled = "try:\n    net(torch.ones(3)).detach().backward()\nexcept RuntimeError:\n    pass"
    assert observed(runs.record(NET, handled, loop())) == []


def test_a_program_that_fails_before_training_gets_no_verdict(runs):
    with pytest.raises(NoVerdict, match=r"needs the file `.*rows\.pt` at main\.py:7"):
        runs.record(NET, "rows = torch.load('rows.pt')", loop())


def test_a_failure_after_training_leaves_the_verdict(runs):
    report = runs.record(NET, loop(), "raise ValueError('too late')")
    assert not report.is_partial and "ValueError: too late" in report.conditions.ending
