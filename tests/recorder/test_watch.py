"""`gradsight.watch` in the test's own process, as a user's test would have it."""

import copy
import gc
import weakref

import pytest

import gradsight

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def net(torch):
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 1))


def train(torch, net, optimizer, loss_of=lambda net, x: net(x).square().mean(), passes=6):
    losses = []
    for x in torch.randn(passes, 5, 4, device=next(net.parameters()).device):
        optimizer.zero_grad()
        loss = loss_of(net, x)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        optimizer.step()
        losses.append(loss.item())
    return losses


def states(report):
    return {row.name: row.state.value for row in report.parameters}


def cut(net, x):
    return net[3](net[:3](x).detach()).square().mean()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_it_judges_a_model_that_has_trained_before(torch, net, device):
    optimizer = torch.optim.Adam(net.to(device).parameters())
    train(torch, net, optimizer)
    with gradsight.watch(steps=3) as report:
        train(torch, net, optimizer, cut)
    assert [(found.rule, found.primary.span.line) for found in report.findings] == [
        ("graph-cut", cut.__code__.co_firstlineno + 1)
    ]
    assert (states(report)["net.0.weight"], states(report)["net.3.weight"]) == ("no gradient", "trains")
    assert "Recorded 3 steps" in str(report) and "cut by detach" in report._repr_html_()
    with gradsight.watch() as report:  # on CUDA, these hooks and this backward run on another thread
        train(torch, net, optimizer, lambda net, x: (checkpointed(torch, net, x) * 0).sqrt())
    assert [found.rule for found in report.findings] == ["non-finite-gradient"]


def checkpointed(torch, net, x):
    from torch.utils.checkpoint import checkpoint

    return checkpoint(net[3], checkpoint(net[:3], x, use_reentrant=False), use_reentrant=True).square().mean()


def under_autocast(torch, net, x):
    with torch.autocast("cpu", torch.bfloat16):
        return net(x).float().square().mean()


def with_a_teacher(torch, net, x):
    teacher = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    with torch.no_grad():
        target = teacher(x.expand(3, -1, -1))
    return (net(x) - target).square().mean()


def transformed(torch, net, x):
    return (
        torch.func.vmap(torch.func.grad(lambda row: net[3](net[0](row).tanh()).sum()))(x).sum() + net(x).sum()
    )


def compiled(torch, net, x):
    return torch.compile(net, backend="aot_eager")(x).square().mean()


@pytest.mark.parametrize(
    ("loss_of", "unseen"),
    [
        (checkpointed, None),
        (under_autocast, None),
        (with_a_teacher, None),
        (transformed, "torch.func"),
        (compiled, "torch.compile"),
    ],
)
def test_training_is_the_same_with_and_without_it(torch, net, loss_of, unseen):
    def run(net):
        torch.manual_seed(1)
        return train(torch, net, torch.optim.Adam(net.parameters()), lambda net, x: loss_of(torch, net, x))

    plain = copy.deepcopy(net)
    with gradsight.watch(steps=4) as report:
        losses = run(net)
    assert losses == run(plain) and all(map(torch.equal, net.parameters(), plain.parameters()))
    assert not report.findings
    assert {state for name, state in states(report).items() if name.startswith("net.")} == {"trains"}
    assert (f"code inside `{unseen}`" in str(report)) if unseen else "Not recorded" not in str(report)


def observers(torch):
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    owners = (torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer, torch.autograd, torch.no_grad)
    hooks = len(_global_optimizer_pre_hooks), len(_global_optimizer_post_hooks)
    return [dict(vars(owner)) for owner in owners], hooks, torch.overrides._get_current_function_mode_stack()


@pytest.mark.parametrize("by_hand", [False, True])
def test_nothing_of_it_is_left_once_it_has_stopped(torch, net, by_hand):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    train(torch, net, optimizer)
    before, seen = observers(torch), []
    with gradsight.watch(steps=2):
        for _ in range(4):
            net.zero_grad()
            net(torch.ones(4)).backward()
            seen.append(observers(torch) == before)
            if by_hand:
                net[3].bias.data -= net[3].bias.grad
            else:
                optimizer.step()
    assert seen == [False, False, True, True]


def test_it_keeps_no_tensor_alive(torch):
    gc.disable()
    try:
        with gradsight.watch(steps=None) as report:
            net = torch.nn.Linear(4, 1)
            optimizer = torch.optim.SGD(net.parameters(), 0.1)
            x = torch.ones(4)
            hidden = net(x).exp()
            hidden.backward(retain_graph=True)
            optimizer.step()
            references = [weakref.ref(tensor) for tensor in (x, hidden, net.weight.grad)]
            del x, hidden
            optimizer.zero_grad()
            assert [reference() for reference in references] == [None] * 3
            weight = weakref.ref(net.weight)
            del net, optimizer
            gc.collect()
            assert weight() is None
    finally:
        gc.enable()
    assert set(states(report).values()) == {"trains"}


def test_an_error_passes_with_its_diagnosis(torch, net):
    with pytest.raises(RuntimeError, match="modified by an inplace") as caught, gradsight.watch() as report:
        hidden = net[:3](torch.ones(4))
        hidden += 1
        net[3](hidden).backward()
    assert [found.rule for found in report.findings] == ["inplace-on-saved"]
    assert "hidden += 1" in caught.value.__notes__[0]


@pytest.mark.parametrize("part", ["tensors.Graph.node", "gradients.Gradients.states", "log.EventLog.add"])
def test_a_fault_of_its_own_stops_only_the_recording(torch, net, monkeypatch, capsys, part):
    plain = copy.deepcopy(net)
    torch.manual_seed(1)
    expected = train(torch, plain, torch.optim.SGD(plain.parameters(), 0.1))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    torch.manual_seed(1)
    with gradsight.watch() as report, monkeypatch.context() as patch:
        patch.setattr(f"gradsight.recorder.{part}", lambda *_, **__: {}["broken"])
        assert train(torch, net, optimizer) == expected
    assert "no verdict: internal error: KeyError" in capsys.readouterr().err
    with pytest.raises(RuntimeError, match="no verdict"):
        assert not report.findings


def test_an_optimizer_whose_turn_has_not_come_is_no_fault(torch, net):
    maker = torch.nn.Linear(4, 4)
    fast, slow = (torch.optim.SGD(part.parameters(), 0.1) for part in (net, maker))
    with gradsight.watch(steps=3) as report:
        for step in range(10):
            slow.zero_grad()
            train(torch, net, fast, lambda net, x: net(maker(x)).mean(), passes=1)
            if step % 5 == 4:
                slow.step()
    assert not report.findings and states(report)["maker.weight"] == "not stepped"


def test_wrong_use(torch):
    with pytest.raises(ValueError, match="whole number"):
        gradsight.watch(steps=0)
    with gradsight.watch() as outer:
        with gradsight.watch() as inner:
            pass
        assert "before the end" in str(outer)
    assert "recording already" in str(inner) and "ran no backward" in str(outer)
