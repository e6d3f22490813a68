"""No stand-in hides what an edit changes. Each claim about the real thing is checked on real torch."""

import subprocess
import sys

import pytest

from gradsight.probe.setups import Setup, Subject
from gradsight.probe.verdict import Status
from gradsight.results.findings import Entry
from gradsight.results.witness import Fault, Quality
from gradsight.source.store import SourceStore

pytestmark = pytest.mark.torch


def run(bench, *parts, device="cpu"):
    bench.write(*parts)
    return bench.session.run(Setup(Entry(bench.path), device), Subject(SourceStore(), []))


def assert_clean(report):
    assert report.ending == "finished", report.failure
    assert report.doubts == []


def assert_unverified(verdict, reason):
    assert verdict.status is Status.UNVERIFIED and reason in verdict.summary, verdict.summary


def really(bench):
    """What the program prints without the probe."""
    done = subprocess.run([sys.executable, bench.path], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


HEADS = """
class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.Tanh(), nn.Linear(3, 3))
        self.head, self.side = nn.Linear(3, 1), nn.Linear(3, 1)
    def forward(self, x):
        h = self.trunk(x)
        return h, self.head(h.tanh()).sum(), self.side(x).sum()
x = torch.randn(2, 3, requires_grad=True)
grad = torch.autograd.grad
"""
# A use of a compiled `net`, and what the doubt about it says. None means that the compiler accepts it.
COMPILED_USES = {
    "grad(net(x)[1], x, create_graph=True)[0].square().sum().backward()": "`create_graph=True`",
    "_, a, b = net(x); a.backward(); b.backward()": "two backward passes",
    "net(x)[1].backward(); net(x)[1].backward(retain_graph=True)": "`retain_graph=True`",
    "h, a, _ = net(x); grad(a, h)": "a value inside",
    "h, a, _ = net(x); h.retain_grad(); a.backward(); assert h.grad.any()": "a value inside",
    "_, a, b = net(x); a.backward(retain_graph=True); b.backward(); net(x)[1].backward(None, True)": None,
    "net(x)[1].backward(); net(x)[2].backward()": None,
    "h = net(x)[0]; grad(h.tanh().sum(), h, create_graph=True)[0].sum().backward()": None,
    "h = net(x)[0]; h.retain_grad(); h.sum().backward(); assert h.grad.any()": None,
}


@pytest.mark.parametrize(("use", "doubt"), COMPILED_USES.items())
def test_what_the_compiler_refuses_is_doubted(bench, use, doubt):
    report = run(bench, HEADS, "net = torch.compile(Heads())", use)
    assert report.ending == "finished", report.failure
    assert [doubt in text for text in report.doubts] == ([True] if doubt else [])


def test_the_real_compiler_refuses_just_those(bench):
    bench.write(
        HEADS,
        f"""
        for use in {list(COMPILED_USES)!r}:
            torch.compiler.reset()
            net = torch.compile(Heads(), backend="aot_eager")
            try:
                exec(use)
                print("accepted")
            except (RuntimeError, AssertionError, AttributeError):
                print("refused")
        """,
    )
    assert really(bench) == ["refused" if doubt else "accepted" for doubt in COMPILED_USES.values()]


@pytest.mark.parametrize(
    ("compiling", "verified"),
    [
        ("net = torch.compile(net)", False),
        ("net = __import__('copy').deepcopy(torch.compile(net, backend='aot_eager'))", False),
        ("net.compile(mode='max-autotune')", False),
        ("inner = net\n@torch.compile(dynamic=True)\ndef net(x): return inner(x)", False),
        ("import no_such_package\nnet = torch.compile(no_such_package.critic())", False),
        ("import no_such_package\nnet = torch.compile(net, mode=no_such_package.MODE)", False),
        ("net = torch.compile(net, backend='eager')", True),
        ("net = torch.compile(net, disable=True)", True),
        ("x = torch.compile(nn.Linear(3, 3))(x)", True),
    ],
)
def test_a_gradient_penalty_on_compiled_code_is_not_verified(bench, compiling, verified):
    bench.write(
        "net = nn.Sequential(nn.Linear(3, 3), nn.Tanh())\nx = torch.randn(2, 3, requires_grad=True)",
        compiling,
        "y = net(x).sum()\nslope, = torch.autograd.grad(y, x, retain_graph=True)",
        "(y + slope.norm()).backward()",
    )
    verdict = bench.verify("slope.norm()", Quality.TRACKED, {"retain_graph": "create_graph"})
    if verified:
        assert verdict.verified, verdict.summary
    else:
        assert_unverified(verdict, "`create_graph=True` on compiled code")


def test_a_compiled_module_and_a_compiled_step_look_real(bench):
    report = run(
        bench,
        """
        plain = nn.Linear(2, 1)
        net = torch.compile(plain)
        assert net._orig_mod is plain and list(net.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
        torch.save(net, "net.pt")
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        @torch.compile
        def step(x):
            for _ in range(2):
                net(x).sum().backward()
                opt.step()
        step(torch.ones(2))
        """,
    )
    assert_clean(report)
    assert report.training.updates == 2


def test_watching_a_compiled_result_raises_no_doubt(bench):
    bench.write(
        HEADS.replace("self.trunk(x)", "self.trunk(x).detach()"),
        "features, a, _ = torch.compile(Heads())(x)\n(a + features.norm()).backward()",
    )
    verdict = bench.verify("features", Quality.TRACKED, {".detach()": ""})
    assert verdict.verified, verdict.summary


def test_an_edit_may_break_a_full_graph(bench):
    program = """
        @torch.compile(fullgraph={})
        def double(w):
            h = w * 2
            return h, h.sum()
        h, total = double(torch.ones(2, requires_grad=True))
        total.backward()
        print(h.grad)
    """
    edit = {"w * 2": "w * 2; h.retain_grad()"}
    assert bench.write(program.format(False)).verify("h.grad", Quality.PRESENT, edit).verified
    assert_unverified(bench.write(program.format(True)).verify("h.grad", Quality.PRESENT, edit), "fullgraph")


JOIN = "import torch.distributed as dist\ndist.init_process_group('nccl', rank=0, world_size={})"


@pytest.mark.parametrize("size", [1, 3])
def test_collectives_give_what_equal_ranks_would(bench, size):
    report = run(
        bench,
        JOIN.format(size),
        f"""
        n = dist.get_world_size()
        assert (dist.get_rank(), n) == (0, {size})
        t = torch.tensor([1.0, 2.0])
        total = t.clone()
        work = dist.all_reduce(total, async_op=True)
        assert work.wait() and work.get_future().wait()[0].equal(n * t) and total.equal(n * t)
        assert dist.all_reduce(total, op=dist.ReduceOp.MAX) is None and total.equal(n * t)
        parts = [torch.zeros(2) for _ in range(n)]
        dist.all_gather(tensor_list=parts, tensor=t.clone().requires_grad_())
        assert all(part.equal(t) and not part.requires_grad for part in parts)
        whole, part = torch.zeros(2 * n), torch.zeros(2)
        dist.all_gather_into_tensor(whole, t)
        dist.reduce_scatter_tensor(part, whole)
        assert whole.equal(t.repeat(n)) and part.equal(n * t)
        dist.all_to_all_single(whole, torch.arange(2.0 * n))
        assert whole.tolist() == [0, 1] * n
        dist.gather(t, parts), dist.scatter(part, parts), dist.reduce(part, 0), dist.broadcast(part, 0)
        assert part.equal(n * t)
        objects = [None] * n
        dist.all_gather_object(objects, "same"), dist.broadcast_object_list(objects)
        assert objects == ["same"] * n
        dist.barrier(dist.new_group([0], backend="gloo"), async_op=True).wait()
        dist.barrier(device_ids=[0])
        dist.destroy_process_group()
        assert not dist.is_initialized()
        """,
    )
    assert_clean(report)


@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_ddp_averages_over_equal_ranks(bench, device):
    report = run(
        bench,
        JOIN.format(2),
        f"""
        device = {"'cpu'" if device == "cpu" else 0}
        plain = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Tanh()).to(device)
        x = torch.randn(4, 3, device=device)
        (wanted,) = torch.autograd.grad(plain(x).sum(), plain[0].weight)
        net = nn.parallel.DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(plain), [0])
        with net.no_sync():
            net(x).sum().backward()
        for _ in range(2):
            net(x).sum().backward()
        assert torch.allclose(net.module[0].weight.grad, 3 * wanted, atol=1e-6)
        """,
        device=device,
    )
    assert_clean(report)


def test_a_move_to_a_rank_turns_the_emulation_on(bench):
    verdict = bench.after("nn.Linear(2, 2).to(0)")
    assert verdict.verified and "emulated cuda, torch" in verdict.summary, verdict.summary
    assert "whole program" in verdict.summary


def test_an_edit_that_ddp_refuses_is_rejected(bench):
    program = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.used, self.spare = nn.Linear(2, 1), [nn.Linear(2, 1)]
                self.extra = self.spare
            def forward(self, x):
                return self.used(x)
        net = nn.parallel.DistributedDataParallel(Net(), find_unused_parameters={})
        for x in torch.randn(9, 2):
            net(x).sum().backward()
    """
    edit = {"= self.spare": "= nn.ModuleList(self.spare)"}
    refused = bench.write(JOIN.format(1), program.format(False)).verify(
        "self.extra", Quality.REGISTERED, edit
    )
    assert refused.status is Status.REJECTED and "finished reduction" in refused.summary, refused.summary
    allowed = bench.write(JOIN.format(1), program.format(True)).verify("self.extra", Quality.REGISTERED, edit)
    assert allowed.verified, allowed.summary


def test_ddp_refuses_a_parameter_that_is_ready_twice(bench):
    report = run(
        bench,
        JOIN.format(1),
        """
        from torch.utils.checkpoint import checkpoint
        class Twice(nn.Linear):
            def forward(self, x):
                for _ in range(2):
                    x = checkpoint(super().forward, x, use_reentrant=True)
                return x
        net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), Twice(2, 2)))
        net(torch.ones(2)).sum().backward()
        """,
    )
    assert "ready only once" in report.failure["message"] and report.failure["autograd"]


def test_a_slice_joins_a_group_by_itself(bench):
    bench.write("""
        import torch.distributed as dist
        def train(loader):
            net = nn.parallel.DistributedDataParallel(nn.Linear(3, 1), device_ids=[dist.get_rank()])
            opt = torch.optim.SGD(net.parameters(), lr=0.1)
            for x in loader:
                net(x).sum().backward()
                opt.step()
    """)
    verdict = bench.verify(
        "opt.step()", Fault.REUSED, {"step()": "step(); opt.zero_grad()"}, definition="train"
    )
    assert verdict.verified, verdict.summary


def test_a_graph_cannot_leave_a_loader_worker(bench):
    program = """
        encoder = nn.Linear(2, 2)
        class Encoded(torch.utils.data.Dataset):
            __len__ = lambda self: 2
            __getitem__ = lambda self, index: encoder(torch.ones(2)){}
        loader = torch.utils.data.DataLoader(Encoded(), num_workers={})
        for x in loader:
            x.sum().backward()
        assert loader.num_workers == {}
    """
    edit = {".detach()": ""}
    assert bench.write(program.format(".detach()", 0, 0)).verify("backward()", None, edit).verified
    verdict = bench.write(program.format(".detach()", 1, 1)).verify("backward()", None, edit)
    assert_unverified(verdict, "`DataLoader` worker")
    bench.write(program.format("", 1, 1))
    with pytest.raises(AssertionError, match="Caught RuntimeError in DataLoader worker"):
        really(bench)


def test_child_processes_end_as_real_ones_do(bench):
    report = run(
        bench,
        """
        import sys, torch.multiprocessing as mp
        child = mp.Process(target=sys.exit, args=(0,))
        child.start(), child.join(1), child.terminate()
        assert child.exitcode == 0 and not child.is_alive()
        assert mp.spawn(fn=print, nprocs=2, join=False).join()
        """,
    )
    assert_clean(report)
    spawned = run(bench, "torch.multiprocessing.spawn(print, (torch.ones(1, requires_grad=True) * 2,))")
    assert "spawned process" in spawned.doubts[0]


def test_a_pool_runs_in_a_thread(bench):
    verdict = bench.runs_whole("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        for make in (multiprocessing.Pool, multiprocessing.get_context("spawn").Pool, ProcessPoolExecutor):
            with make(2) as pool:
                assert list(pool.map(abs, [-1, -2])) == [1, 2]
    """)
    assert "a pool of processes is a thread" in verdict.substitutions


def test_a_server_process_is_refused_and_does_not_hang(bench):
    verdict = bench.after("import multiprocessing\nmultiprocessing.Manager()")
    assert verdict.verified and "slice" in verdict.summary, verdict.summary


def test_a_logger_may_not_be_given_a_cleared_gradient(bench):
    bench.write("""
        import wandb
        from torch.utils.tensorboard import SummaryWriter
        run = wandb.init(config={"rate": 0.1})
        wandb.config.update({"steps": 3}, allow_val_change=True)
        w, writer = torch.ones(2, requires_grad=True), SummaryWriter()
        opt = torch.optim.SGD([w], lr=wandb.config.rate)
        for step in range(run.config["steps"]):
            w.square().sum().backward()
            opt.step()
            writer.add_histogram("w", w.grad, step)
    """)
    late = bench.verify("opt.step()", Fault.REUSED, {"opt.step()": "opt.step(); opt.zero_grad()"})
    assert_unverified(late, "gives None to `add_histogram`")
    early = bench.verify("opt.step()", Fault.REUSED, {"w.square()": "opt.zero_grad(); w.square()"})
    assert early.verified and "whole program" in early.summary, early.summary


def test_an_edit_may_not_leave_a_parameter_on_the_cpu(bench):
    bench.write("""
        class Gain(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = nn.LSTM(2, 2).cuda()
                self.gain = nn.Parameter(torch.ones(2)).cuda()
            def forward(self, x):
                return self.inner(x)[0] * self.gain * torch.tensor(2.0)
        Gain()(torch.ones(3, 2).cuda())[torch.tensor([0])].sum().backward()
    """)
    assert_unverified(bench.verify("self.gain", Quality.REGISTERED, {")).cuda()": "))"}), "mixes tensors")
    assert bench.verify("self.gain", Quality.REGISTERED, {")).cuda()": ").cuda())"}).verified


@pytest.mark.parametrize(
    "export",
    [
        "torch.jit.script(net).save('net.pt')",
        "torch.jit.save(torch.jit.script(net), 'net.pt')",
        "torch.jit.trace(net, x).save('net.pt')",
        "torch.jit.freeze(torch.jit.script(net.eval())).save('net.pt')",
    ],
)
def test_torchscript_is_exported_and_loaded(bench, export):
    bench.runs_whole(f"""
        class Net(nn.Linear):
            def forward(self, x):
                return (x @ self.weight).relu()
        net, x = Net(3, 3), torch.randn(2, 3)
        {export}
        assert torch.equal(torch.jit.load('net.pt')(x), net(x))
        assert not isinstance(torch.jit.script(net), torch.jit.ScriptModule)
    """)
