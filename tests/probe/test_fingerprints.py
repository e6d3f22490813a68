"""Two runs can be told apart by the gradients that they apply."""

import pytest

from gradsight.probe.regressions import differing_gradients
from gradsight.probe.setups import Setup, Subject
from gradsight.results.findings import Entry
from gradsight.source.store import SourceStore

pytestmark = pytest.mark.torch


@pytest.fixture
def run(bench):
    def run(*parts):
        bench.write(*parts)
        report = bench.session.run(Setup(Entry(bench.path), "cpu"), Subject(SourceStore(), []))
        assert report.ending == "finished", report
        return report

    return run


def test_gradients_of_one_size_differ_by_direction(run):
    program = "w = torch.ones(2, requires_grad=True)\n(w * torch.tensor({})).sum().backward()"
    one, swapped = run(program.format([1.0, 2.0])), run(program.format([2.0, 1.0]))
    assert differing_gradients(one, swapped) == ["w"]
    assert differing_gradients(one, one) == []


def test_a_leaf_with_a_gradient_in_one_run_only_differs(run):
    program = "a, b = (torch.ones(2, requires_grad=True) for _ in 'ab')\n(a * b{}).sum().backward()"
    assert differing_gradients(run(program.format("")), run(program.format(".detach()"))) == ["b"]


def test_rounding_and_a_longer_run_make_no_difference(run):
    program = """
        net = nn.Sequential(nn.Linear(30, 50), nn.BatchNorm1d(50), nn.Tanh())
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        for x in torch.randn(4, 16, 30)[:{}]:
            opt.zero_grad()
            ({}).backward()
            opt.step()
    """
    one = run(program.format(2, "net(x).square().mean()"))
    other = run(program.format(4, "(net(x.flip(0)) * 3).square().mean() / 9"))
    assert differing_gradients(one, other) == []


@pytest.mark.parametrize("update", ["opt.step()", "w.data -= 0.1 * w.grad"])
def test_the_gradient_counts_as_it_is_applied(run, update):
    program = f"""
        w = torch.ones(2, requires_grad=True)
        {"opt = torch.optim.SGD([w], lr=0.1)" if "opt" in update else ""}
        for step in range(3):
            {{}}
            w.grad = None
            (w * w * {{}}).sum().backward()
            {update}
    """
    plain = run(program.format("", 1))
    assert differing_gradients(plain, run(program.format("w.sum().backward()", 1))) == []
    assert differing_gradients(plain, run(program.format("", "(1 + step)"))) == ["w"]


def test_measuring_draws_no_random_numbers(run):
    report = run("""
        table = nn.Embedding(5, 2, sparse=True)
        z = torch.ones(2, dtype=torch.complex64, requires_grad=True)
        state = torch.get_rng_state()
        (table(torch.tensor([1])).sum() + z.abs().sum()).backward()
        assert torch.equal(state, torch.get_rng_state())
    """)
    assert [leaf.fingerprints[0][0] for leaf in report.training.leaves.values()] == [
        pytest.approx(2**0.5)
    ] * 2
