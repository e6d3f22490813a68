"""The table of parameters, and correct programs that look wrong for a few steps."""

import pytest

from gradsight.results.runs import ParameterRow, ParameterState
from gradsight.source.spans import Span
from gradsight.workspace.runs import folded
from tests.recorder.runs import NET, loop, observed, table

pytestmark = pytest.mark.torch


def test_each_state_names_its_line(runs):
    report = runs.record("""
        names = "fine frozen cut zero loose small".split()
        model = nn.ModuleDict({name: nn.Linear(3, 1) for name in names})
        model.frozen.requires_grad_(False)
        model.small.to(torch.bfloat16)
        opt = torch.optim.SGD([p for n, p in model.named_parameters() if "loose" not in n], lr=1e-7)
        for x in torch.randn(4, 5, 3):
            opt.zero_grad()
            terms = model.fine(x) + model.frozen(x) + model.loose(x) + model.small(x.bfloat16())
            (terms * model.cut(x).argmax() + model.zero(x).round()).sum().add(terms.sum()).backward()
            opt.step()
    """)
    rows = {group.pattern: group for group in folded(report.parameters)}
    assert {name: (row.state.value, row.span and runs.text_at(row.span)) for name, row in rows.items()} == {
        "model.fine.*": ("trains", None),
        "model.frozen.*": ("frozen", "model.frozen.requires_grad_(False)"),
        "model.cut.*": ("no gradient", "model.cut(x).argmax()"),
        "model.zero.*": ("always zero", "model.zero(x).round()"),
        "model.loose.*": ("in no optimizer", "nn.Linear(3, 1)"),
        "model.small.*": ("update too small", "model.small.to(torch.bfloat16)"),
    }


def test_a_nan_is_traced_to_the_first_operator(runs):
    report = runs.record(NET, loop("(net(x) * torch.zeros(1)).abs().pow(torch.tensor(0.5)).mean()"))
    (finding,) = observed(report)
    assert finding.rule == "non-finite-gradient" and runs.places(finding)[0].endswith(
        "pow(torch.tensor(0.5))"
    )
    assert table(report) == {"net.*": "not finite"}


def test_a_list_of_losses_is_a_growing_graph(runs):
    (finding,) = observed(runs.record(NET, "losses = []", loop() + "\n    losses.append(loss)"))
    assert (finding.rule, runs.places(finding)[0]) == ("history-retained", "losses.append(loss)")


def test_names_are_folded_only_where_all_that_match_are_alike():
    place = Span("main.py", 0, 1, 1, 1, 1)
    names = [f"model.layers.{index}.{part}.weight" for index in range(12) for part in ("lora", "base")]
    states = {name: ParameterState.TRAINS if "lora" in name else ParameterState.FROZEN for name in names}
    states["model.layers.3.lora.weight"] = ParameterState.NO_GRADIENT
    rows = [ParameterRow(name, 1, "float32", state, None, "", place, None) for name, state in states.items()]
    assert {group.pattern: group.tensors for group in folded(rows)} == {
        "model.layers.{0-2,4-11}.lora.*": 11,
        "model.layers.{0-11}.base.*": 12,
        "model.layers.3.lora.*": 1,
    }


CORRECT = {
    "a frozen backbone": "net[0].requires_grad_(False)\n" + loop(),
    "a zero-initialised last layer": "nn.init.zeros_(net[2].weight)\n" + loop("(net(x) - 1).square().mean()"),
    "staged unfreezing": "net[0].requires_grad_(False)\n"
    + loop(passes=60)
    + "\n    net[0].requires_grad_(i > 40)",
    "an idle expert": """
        experts = nn.ModuleList(nn.Linear(1, 1) for _ in range(8))
        opt.add_param_group({"params": experts.parameters()})
        for x in torch.randn(4, 3):
            opt.zero_grad()
            experts[int(x.sum() > 0)](net(x)).backward()
            opt.step()
    """,
    "layer drop": """
        block = nn.Linear(3, 3)
        opt.add_param_group({"params": block.parameters()})
        for x in torch.randn(6, 3):
            opt.zero_grad()
            net(x + block(x) if torch.rand(()) < 0.02 else x).backward()
            opt.step()
    """,
    "a step that is skipped after a bad batch": """
        for scale in (1, 1, 1e6, 1, 1e6, 1):
            (net(torch.ones(3)) * scale).backward()
            if nn.utils.clip_grad_norm_(net.parameters(), 1.0) < 1e3:
                opt.step()
            opt.zero_grad()
    """,
    "a list of the losses of one step": """
        for batches in torch.randn(4, 4, 3):
            losses = []
            for x in batches:
                loss = net(x).sum()
                loss.backward()
                losses.append(loss)
            opt.step()
            opt.zero_grad()
    """,
    "a weight that is taken from a loss": """
        for x in torch.randn(4, 3):
            opt.zero_grad()
            size = net(x).abs().sum().item()
            error = net(x).square().sum()
            (error / (1.0 + size) + 0.5).backward()
            opt.step()
    """,
    "a total that is reset now and then": "total = 0\n"
    + loop()
    + "\n    total += loss\n    if i % 1000 == 999:\n        total = 0",
    "a lazy layer": "net[0] = nn.LazyLinear(4)\nopt = torch.optim.SGD(net.parameters(), 0.1)\n" + loop(),
    "a Function with an output that is not differentiable": """
        class Doubled(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                extra = x.exp()
                ctx.mark_non_differentiable(extra)
                return x * 2, extra
            @staticmethod
            def backward(ctx, grad, _):
                return grad * 2
        for x in torch.randn(3, 3):
            opt.zero_grad()
            Doubled.apply(net(x))[0].backward()
            opt.step()
    """,
    "overflows under a scaler": """
        scaler = torch.amp.GradScaler("cpu", 2.0**22)
        for x in torch.randn(20, 5, 3):
            opt.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = net(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
    """,
    "checkpoints": "from torch.utils.checkpoint import checkpoint\n"
    + loop("checkpoint(net[2], checkpoint(net[:2], x, use_reentrant=False), use_reentrant=True).mean()"),
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_stays_clean(runs, name):
    report = runs.record(NET, CORRECT[name])
    assert observed(report) == [] and report.steps > 1
    assert set(table(report).values()) <= {"trains", "frozen", "no gradient"}
    assert {row.state.value for row in report.parameters if row.name.startswith("net.2")} == {"trains"}


def test_a_clearing_in_every_pass_of_an_accumulation_is_reported(runs):
    program = """
        waiting = 0
        for x in torch.randn(12, 3):
            opt.zero_grad()
            net(x).backward()
            waiting += 1
            if waiting == 3:
                opt.step()
                waiting = 0
    """
    assert [finding.rule for finding in observed(runs.record(NET, program))] == ["zero-grad"]


def test_a_deep_graph_does_not_overflow_the_stack_when_it_is_freed(runs):
    report = runs.record("""
        import threading
        held = [torch.ones(1, requires_grad=True)]
        for _ in [0] * 5000:
            held[0] = held[0].tanh()
        threading.stack_size(2**18)
        freeing = threading.Thread(target=held.clear)
        freeing.start()
        freeing.join()
    """)
    assert report.conditions.ending == ""


def test_a_copy_for_the_final_test_does_not_repeat_the_model(runs):
    final = "import copy\nnet = copy.deepcopy(net)\nwith torch.no_grad():\n    net(torch.ones(3))"
    report = runs.record(NET, loop(), final)
    assert [row.state.value for row in report.parameters] == ["trains"] * 4


@pytest.mark.parametrize("term", ["0.5 * size", "-penalty() / 2", "0.1 * net[0].bias.norm().item()"])
def test_a_term_is_followed_through_pythons_arithmetic(runs, term):
    helper = "def penalty():\n    return 2 * net[0].bias.norm().item()"
    program = loop(f"net(x).mean() + {term}").replace("opt.zero_grad()", "opt.zero_grad(); size = penalty()")
    (finding,) = observed(runs.record(NET, helper, program))
    assert finding.rule == "dead-loss-term" and "net[0].bias.norm().item()" in runs.places(finding)
