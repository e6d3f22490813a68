"""Gradients are followed through scalers, fused and wrapped optimizers, and long accumulations."""

import pytest

from gradsight.probe.verdict import Status
from gradsight.results.witness import Fault
from tests.probe.test_judging import assert_rejected, assert_verified

pytestmark = pytest.mark.torch

NET = """
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
clip = lambda: nn.utils.clip_grad_norm_(net.parameters(), 0.01)
"""
SGD = "opt = torch.optim.SGD(net.parameters(), lr=0.1)"
WRAPPERS = """
class Clipping(torch.optim.SGD):
    def step(self):
        clip()
        super().step()
class EveryOther(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.inner, self.calls = inner, 0
    def step(self):
        self.calls += 1
        if self.calls % 2 == 0:
            self.inner.step()
"""
# The half-precision ones overflow, and so skip their first steps.
SCALED = {
    "plain": ("SGD(net.parameters(), 0.1)", "torch.amp.GradScaler('cpu')", False),
    "written for CUDA": ("SGD(net.parameters(), 0.1)", "torch.cuda.amp.GradScaler()", False),
    "fused": ("Adam(net.parameters(), fused=True)", "torch.amp.GradScaler('cpu')", False),
    "overflowing": ("SGD(net.parameters(), 0.1)", "torch.amp.GradScaler('cpu', 2.0**22)", True),
    "fused, overflowing": (
        "Adam(net.parameters(), fused=True)",
        "torch.amp.GradScaler('cpu', 2.0**22)",
        True,
    ),
}


def scaled_loop(kind, first="pass", update="scaler.step(opt)", last="opt.zero_grad()", loss="out.square()"):
    optimizer, scaler, half = SCALED[kind]
    return f"""
        opt, scaler = torch.optim.{optimizer}, {scaler}
        for i, x in enumerate(torch.randn(400, 5, 3)):
            {first}
            with torch.autocast("cpu", torch.float16, enabled={half}):
                out = net(x).float()
            scaler.scale({loss}.mean()).backward()
            if i % 2:
                {update}
                scaler.update()
                {last}
    """


def assert_refuted(verdict):
    assert verdict.status is Status.REJECTED and "does not show" in verdict.summary, verdict.summary


def assert_undecided(verdict, reason):
    assert verdict.status is Status.UNVERIFIED and reason in verdict.summary, verdict.summary


@pytest.mark.parametrize("kind", SCALED)
def test_clearing_under_a_scaler(bench, kind):
    bench.write(NET, scaled_loop(kind, first="opt.zero_grad()", last="pass"))

    def moved(old, new):
        return bench.verify("opt.zero_grad()", Fault.DISCARDED, {"opt.zero_grad()": "...", old: new})

    assert_verified(moved("pass", "opt.zero_grad()"), "all applied")
    assert_rejected(moved("if i % 2", "opt.zero_grad(set_to_none=False)\n    if i % 2"), "remains")
    assert moved("pass", "...").status is not Status.VERIFIED


@pytest.mark.parametrize("kind", SCALED)
def test_a_clip_must_follow_the_unscaling(bench, kind):
    bench.write(NET, scaled_loop(kind, last="clip(); opt.zero_grad()"))

    def moved(lines):
        return bench.verify("clip()", Fault.UNCLIPPED, {"clip(); ": "", "scaler.step(opt)": lines})

    assert_verified(moved("scaler.unscale_(opt); clip(); scaler.step(opt)"))
    assert_rejected(moved("clip(); scaler.step(opt)"), "remains")


@pytest.mark.parametrize("kind", ["fused", "overflowing", "fused, overflowing"])
def test_a_right_loop_shows_no_fault(bench, kind):
    bench.write(NET, scaled_loop(kind, update="scaler.unscale_(opt); clip(); scaler.step(opt)"))
    for fault in (Fault.DISCARDED, Fault.REUSED, Fault.UNCLIPPED, Fault.SCALED):
        assert_refuted(bench.verification("scaler.step(opt)", fault).confirm())


@pytest.mark.parametrize("kind", ["plain", "overflowing"])
def test_a_scaler_does_not_excuse_a_nan(bench, kind):
    bench.write(NET, scaled_loop(kind, loss="(out - out.detach()).square().sqrt().add(out)"))
    assert_verified(bench.verify("backward()", Fault.NOT_FINITE, {".sqrt()": ".add(1e-14).sqrt()"}))


def test_the_scale_belongs_to_the_loss_and_survives_a_checkpoint(bench):
    bench.write(
        NET,
        SGD,
        """
        from torch.utils.checkpoint import checkpoint
        scaler = torch.amp.GradScaler("cpu")
        other = torch.ones(1, requires_grad=True)
        loss = scaler.scale(checkpoint(net[2], net[:2](torch.ones(3)), use_reentrant=True).sum())
        other.sum().backward()
        loss.backward()
        opt.step()
        """,
    )
    verification = bench.verification("opt.step()", Fault.SCALED)
    assert verification.confirm().verified
    assert_verified(bench.verify("opt.step()", Fault.SCALED, {"opt.step()": "scaler.step(opt)"}))


def test_a_run_that_could_not_show_the_fault_refutes_nothing(bench):
    bench.write(
        NET,
        SGD,
        """
        scaler = torch.amp.GradScaler("cpu", enabled=False)
        scaler.scale(net(torch.ones(3)).sum()).backward()
        clip()
        opt.step()
        """,
    )
    for fault, reason in {
        Fault.REUSED: "second update",
        Fault.SCALED: "scales no loss",
        Fault.UNCLIPPED: "switched off",
        Fault.DISCARDED: "accumulates no gradients",
    }.items():
        assert_undecided(bench.verification("opt.step()", fault).confirm(), reason)


def test_a_wrapper_that_clips_or_waits_is_no_fault(bench):
    loop = """
        opt = {}
        for i, x in enumerate(torch.randn(8, 3)):
            net(x).sum().backward()
            opt.step()
            if {}:
                opt.zero_grad()
    """
    bench.write(NET, WRAPPERS, loop.format("Clipping(net.parameters(), 0.1)", True))
    assert_refuted(bench.verification("opt.step()", Fault.UNCLIPPED).confirm())
    waiting = "EveryOther(torch.optim.SGD(net.parameters(), 0.1))"
    bench.write(NET, WRAPPERS, loop.format(waiting, "i % 2"))
    assert_refuted(bench.verification("opt.step()", Fault.REUSED).confirm())
    bench.write(NET, WRAPPERS, loop.format(waiting, True))
    assert_verified(bench.verify("opt.zero_grad()", Fault.DISCARDED, {"if True": "if i % 2"}))


def test_a_step_that_raises_does_not_hide_the_later_ones(bench):
    bench.write(
        NET,
        SGD,
        """
        try:
            opt.step(lambda: 1 / 0)
        except ZeroDivisionError:
            pass
        for x in torch.randn(3, 3):
            net(x).sum().backward()
            opt.step()
        """,
    )
    assert bench.verification("opt.step()", Fault.REUSED).confirm().verified


@pytest.mark.parametrize("every", [16, 200])
def test_a_loop_is_not_cut_before_its_first_steps(bench, every):
    bench.write(
        NET,
        SGD,
        f"""
        for i, x in enumerate(torch.utils.data.DataLoader(torch.randn(900, 3))):
            opt.zero_grad()
            net(x).sum().backward()
            if (i + 1) % {every} == 0:
                opt.step()
        """,
    )
    edit = {"opt.zero_grad()": "pass", "opt.step()": "opt.step(); opt.zero_grad()"}
    assert_verified(bench.verify("opt.step()", Fault.DISCARDED, edit))


def test_an_edit_that_fails_only_after_a_step_is_rejected(bench):
    bench.write(
        NET,
        SGD,
        """
        shared = net(torch.ones(3))
        for i in range(100):
            shared.square().sum().backward()
            if i % 10 == 9:
                opt.step()
                opt.zero_grad()
        """,
    )
    verdict = bench.verify("backward()", None, {"backward()": "backward(retain_graph=True)"})
    assert_rejected(verdict, "modified by an inplace operation")
