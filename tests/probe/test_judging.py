"""The probe accepts the right edit and rejects the plausible wrong ones."""

import pytest

from gradsight.probe.verdict import Status
from gradsight.probe.verification import Verification
from gradsight.results.findings import Finding, Label, Severity
from gradsight.results.witness import Fault, Quality
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore

pytestmark = pytest.mark.torch

SETUP = """
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
batches = torch.randn(6, 5, 3)
"""


def assert_rejected(verdict, reason):
    assert verdict.status is Status.REJECTED and reason in verdict.summary, verdict.summary


def assert_verified(verdict, evidence=""):
    assert verdict.verified and evidence in verdict.summary, verdict.summary


def test_a_fresh_leaf_silences_the_error_and_is_rejected(bench):
    bench.write(
        SETUP,
        """
        for x in batches:
            opt.zero_grad()
            loss = net(x).square().mean().detach()
            loss.backward()
            opt.step()
        """,
    )
    masked = bench.verify("loss.backward()", None, {".detach()": ".detach().requires_grad_()"})
    assert_rejected(masked, "no gradient reaches `net.0.weight`")
    assert_verified(bench.verify("loss.backward()", None, {".detach()": ""}), "4 of 4 parameters")


def test_a_fresh_leaf_is_rejected_without_modules_or_an_optimizer(bench):
    bench.write("w = torch.ones(2, requires_grad=True)\ncost = (w * w).sum().detach()\ncost.backward()")
    masked = bench.verify("cost.backward()", None, {".detach()": ".detach().requires_grad_()"})
    assert_rejected(masked, "nothing gets a gradient")


def test_a_fresh_leaf_does_not_revive_a_dead_term(bench):
    bench.write(
        SETUP,
        """
        penalty = net[0].weight.detach().norm()
        (net(batches).mean() + 2 * penalty).backward()
        """,
    )
    masked = bench.verify("2 * penalty", Quality.TRACKED, {".detach()": ".detach().requires_grad_()"})
    assert_rejected(masked, "the fault remains")
    assert_verified(bench.verify("2 * penalty", Quality.TRACKED, {".detach()": ""}))


def test_retain_graph_is_not_the_answer_to_a_carried_graph(bench):
    bench.write("""
        cell = nn.GRUCell(3, 3)
        opt = torch.optim.SGD(cell.parameters(), lr=0.1)
        state = torch.zeros(1, 3)
        for x in torch.randn(5, 1, 3):
            state = cell(x, state)
            opt.zero_grad()
            state.sum().backward()
            opt.step()
    """)
    retained = bench.verify("backward()", None, {"backward()": "backward(retain_graph=True)"})
    assert_rejected(retained, "modified by an inplace operation")
    assert_verified(bench.verify("backward()", None, {"(x, state)": "(x, state.detach())"}))


def test_a_leaf_may_not_lose_its_gradient_after_the_first_step(bench):
    bench.write("""
        raw, other = torch.zeros(2, requires_grad=True), torch.ones(2, requires_grad=True)
        opt = torch.optim.SGD([raw, other], lr=0.1)
        rate = raw.exp()
        for _ in range(3):
            opt.zero_grad()
            (rate * other).sum().backward()
            opt.step()
    """)
    verdict = bench.verify("backward()", None, {"opt.step()": "opt.step(); rate = rate.detach()"})
    assert_rejected(verdict, "no gradient would reach `raw`")


def test_a_detach_may_cut_a_backward_that_was_not_meant_for_those_leaves(bench):
    bench.write("""
        maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
        first, second = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (judge, maker))
        for noise in torch.randn(3, 4, 2):
            fake = maker(noise).tanh()
            first.zero_grad()
            judge(fake).mean().backward()
            first.step()
            second.zero_grad()
            (-judge(fake)).mean().backward()
            second.step()
    """)
    verification = bench.verification("(-judge(fake))", None, keeps_gradients=False)
    assert_verified(verification.test([Edit(bench.span("judge(fake)"), "judge(fake.detach())")]).verdict)
    assert_rejected(
        bench.verify("(-judge(fake))", None, {".tanh()": ".tanh().detach()"}), "would reach `maker"
    )


def test_an_edit_that_changes_the_loss_is_rejected(bench):
    bench.write("""
        w = torch.ones(3, requires_grad=True)
        y = w.exp()
        alias = y
        y += 1
        (alias * y).sum().backward()
    """)
    assert_rejected(bench.verify("backward()", None, {"y += 1": "y = y + 1"}), "value of the loss")
    assert_verified(bench.verify("backward()", None, {"w.exp()": "w.exp().clone()"}))


def test_a_detach_may_not_take_a_term_out_of_the_gradient(bench):
    bench.write("""
        w = torch.ones(2, requires_grad=True)
        opt = torch.optim.SGD([w], lr=0.1)
        terms = []
        for power in (2, 3):
            terms.append(w.pow(power))
        (sum(terms) * w).sum().backward()
    """)
    verdict = bench.verify("w.pow(power)", Quality.UNTRACKED, {"(power)": "(power).detach()"})
    assert_rejected(verdict, "changes the first gradient of `w`")


def test_an_edit_may_not_break_another_rule(bench):
    bench.write("w = torch.ones(2, requires_grad=True)\nterm = w.square().sum()\n(term + w.sum()).backward()")
    verdict = bench.verify(
        "w.square().sum()", Quality.UNTRACKED, {"square().sum()": "square().sum().detach()"}
    )
    assert_rejected(verdict, "the run then shows dead-loss-term")


def test_a_finding_without_a_witness_is_judged_by_its_rule(bench):
    bench.write("""
        maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
        first, second = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (judge, maker))
        for noise in torch.randn(3, 4, 2):
            judge(maker(noise).detach()).mean().backward()
            first.step()
            first.zero_grad()
            second.zero_grad()
            (-judge(maker(noise))).mean().backward()
            second.step()
    """)
    finding = Finding("leftover-gradient", Severity.WARNING, "", Label(bench.span("first.step()"), ""))
    verification = Verification(bench.session, finding, SourceStore())
    assert_verified(verification.confirm(), "the recording has `leftover-gradient`")
    last = bench.span("second.step()")
    assert_verified(verification.test([Edit(last, "second.step(); first.zero_grad()")]).verdict)
    assert_rejected(verification.test([Edit(last, "second.step(); second.zero_grad()")]).verdict, "remains")


def test_a_parameter_may_not_train_through_a_copy_made_once(bench):
    bench.write("""
        w = torch.ones(2, requires_grad=True)
        opt = torch.optim.SGD([w], lr=0.1)
        wide = w.detach().double().requires_grad_()
        for _ in range(3):
            opt.zero_grad()
            wide.square().sum().backward()
            opt.step()
    """)
    verdict = bench.verify("backward()", Fault.IDLE, {".detach().double().requires_grad_()": ".double()"})
    assert_rejected(verdict, "a copy that its updates miss")


def test_unseeded_data_is_not_taken_for_a_changed_loss(bench):
    bench.write("""
        import random
        w = torch.ones(3, requires_grad=True)
        y = w.exp()
        y += 10 ** random.SystemRandom().uniform(3, 37)  # so that two draws are next to never alike
        y.sum().backward()
    """)
    assert_verified(bench.verify("backward()", None, {"w.exp()": "w.exp().clone()"}))


ACCUMULATING = """
for index, x in enumerate(batches):
    loss = net(x).square().mean()
    loss.backward()
    if index % 2:
        opt.step()
"""


def test_zero_grad_must_not_throw_away_an_accumulated_batch(bench):
    bench.write(SETUP, ACCUMULATING)
    early = bench.verify("opt.step()", Fault.REUSED, {"loss.backward()": "opt.zero_grad(); loss.backward()"})
    assert_rejected(early, "cleared before any step")
    assert_verified(bench.verify("opt.step()", Fault.REUSED, {"opt.step()": "opt.step(); opt.zero_grad()"}))


def test_zero_grad_between_backward_and_step_is_rejected(bench):
    bench.write(SETUP, ACCUMULATING)
    verdict = bench.verify("opt.step()", Fault.REUSED, {"opt.step()": "opt.zero_grad(); opt.step()"})
    assert verdict.status is Status.REJECTED


def test_stale_gradients_show_in_updates_by_hand(bench):
    bench.write("""
        w = torch.ones(2, requires_grad=True)
        for _ in range(5):
            (w * w).sum().backward()
            w.data -= 0.1 * w.grad
    """)
    assert_verified(bench.verify("backward()", Fault.REUSED, {"* w.grad": "* w.grad; w.grad = None"}))


def test_a_clip_must_come_between_backward_and_step(bench):
    clip = "nn.utils.clip_grad_norm_(net.parameters(), 1.0)"
    bench.write(
        SETUP,
        f"""
        for x in batches:
            opt.zero_grad()
            net(x).mean().backward()
            opt.step()
            {clip}
        """,
    )
    too_early = {clip: "pass", "opt.zero_grad()": f"opt.zero_grad(); {clip}"}
    assert_rejected(bench.verify(clip, Fault.UNCLIPPED, too_early), "the fault remains")
    assert_verified(bench.verify(clip, Fault.UNCLIPPED, {clip: "pass", "opt.step()": f"{clip}; opt.step()"}))


def test_a_parameter_must_end_up_registered(bench):
    bench.write("""
        class Shift(nn.Module):
            def __init__(self):
                super().__init__()
                self.by = nn.Parameter(torch.zeros(2)).double()
        Shift()
    """)
    leaf = bench.verify("self.by", Quality.REGISTERED, {".double()": ".double().detach().requires_grad_()"})
    assert_rejected(leaf, "the fault remains")
    verdict = bench.verify("self.by", Quality.REGISTERED, {")).double()": ").double())"})
    assert_verified(verdict, "whole program: `self.by` unregistered → in `parameters()`")


def test_a_gradient_must_be_finite(bench):
    bench.write("w = torch.zeros(2, requires_grad=True)\nw.sqrt().sum().detach().backward()")
    assert_rejected(bench.verify("backward()", None, {".detach()": ""}), "not finite")


def test_a_fault_that_does_not_show_verifies_nothing(bench):
    bench.write("w = torch.ones(2, requires_grad=True)\nw.sum().backward()\nprint(w.grad)")
    verdict = bench.verify("w.grad", Quality.PRESENT, {"w.sum()": "w.retain_grad(); w.sum()"})
    assert verdict.status is Status.UNVERIFIED and "does not show" in verdict.summary
    assert bench.verification("w.grad", Quality.PRESENT).confirm().status is Status.REJECTED


def test_a_fault_late_in_a_long_loop_is_reached(bench):
    bench.write(
        SETUP,
        """
        for step in range(10**9):
            opt.zero_grad()
            loss = net(batches).square().mean()
            loss.backward()
            opt.step()
            if step % 20 == 19:
                print(loss.numpy())
        """,
    )
    assert_verified(bench.verify("loss.numpy()", None, {".numpy()": ".detach().numpy()"}))


def test_an_edit_that_breaks_a_later_line_is_rejected(bench):
    bench.write("h = torch.ones(2, requires_grad=True) * 2\nshown = h.numpy()\nprint(shown.shape)")
    assert_rejected(bench.verify("h.numpy()", None, {".numpy()": ".tolist()"}), "AttributeError")


def test_observed_values(bench):
    bench.write("""
        w = torch.ones(2, requires_grad=True)
        def double(x):
            y = x * 2
            return y
        double(w).sum().backward()
        count = len(double(torch.ones(3)))
    """)
    seen = {value.text: value for value in bench.observe().values}
    assert set(seen) == {"w", "y"}
    assert seen["w"].describe() == "requires_grad=True, is_leaf=True, float32, [2], cpu, .grad set"
    assert (seen["y"].requires_grad, seen["y"].shape) == ("varies", None)


def test_a_later_error_in_values_that_pass_the_edit_speaks_against_it(bench):
    bench.write("""
        w = torch.ones(2, requires_grad=True)
        h = w * 2
        array = h.numpy()
        later = h * 3
        later.sum().backward()
    """)
    assert_rejected(bench.verify("h.numpy()", None, {"w * 2": "(w * 2).detach()"}), "does not require grad")
