"""What a flow holds, and what its first view shows."""

import pytest

from gradsight.results.cancellation import Cancelled
from gradsight.results.flow import EdgeKind, NoFlow
from gradsight.workspace.snapshot import Workspace
from gradsight_server.cli.graphs.view import View
from tests.flow.flows import IMPORTS, flow_of, program

LEAF = IMPORTS + "w = torch.ones(3, requires_grad=True)\n"


def states(flow):
    return {node.parameter or node.label: node.state.value for node in flow.nodes}


def shown(flow):
    view = View(flow)
    return {view.full_name(box): box.state.value for box in view.boxes.values()}


def arrows(flow, kind):
    view = View(flow)
    name = {key: view.full_name(box) for key, box in view.boxes.items()}
    return {(name[e.source], name[e.target], e.reason) for e in view.edges if e.kind is kind}


def test_a_dead_term_shows_its_cut_its_finding_and_what_goes_untrained():
    flow = flow_of(program("dead_term"))
    assert arrows(flow, EdgeKind.CUT) == {("logits", "label_loss", ".argmax()")}
    assert shown(flow).items() >= {"model.classifier": "unreached", "model.encoder": "leaf"}.items()
    assert {n.label: [f.rule for f in n.findings] for n in flow.nodes if n.findings} == {
        "label_loss": ["dead-loss-term"]
    }
    assert flow.summary == "8 parameters: 2 unreached, 6 reached"


def test_a_silenced_finding_is_not_shown():
    source = program("dead_term").replace(".float().mean()", ".float().mean()  # gradsight: ignore")
    assert not any(node.findings for node in flow_of(source).nodes)


def test_a_generator_behind_a_detach_is_no_trouble():
    flow = flow_of(program("gan"))
    assert shown(flow).items() >= {"generator": "idle", "critic": "leaf"}.items()
    assert arrows(flow, EdgeKind.CUT) == {("fake", "critic", ".detach()")}
    assert shown(flow_of(program("gan"), "generator_loss.backward"))["generator"] == "leaf"


def test_the_states_are_told_apart():
    flow = flow_of(f"""{LEAF}
import mystery
fixed = nn.Parameter(torch.ones(3), requires_grad=False)
spare = nn.Parameter(torch.ones(3))
optimizer = torch.optim.SGD([w, spare], lr=1)
data = torch.randn(3)
other = mystery.load()
loss = (w * fixed * data + other).sum()
loss.backward()
""")
    assert states(flow) == {
        "w": "leaf",
        "fixed": "frozen",
        "spare": "unreached",
        "data": "untracked",
        "other": "unknown",
        "loss": "non-leaf",
    }


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("cut = (w * 2).detach() + 1", ".detach()"),
        ("cut = torch.tensor(w.sum().item())", ".item()"),
        ("cut = w.data", ".data"),
        ("cut = w.detach().requires_grad_()", ".detach()"),
        ("with torch.no_grad(): cut = w * 2 + 1", "no_grad"),
        ("with torch.no_grad(): cut = w.view(3)", "no_grad"),
    ],
)
def test_a_cut_is_labelled_with_its_reason(code, reason):
    flow = flow_of(f"{LEAF}{code}\nloss = (w + cut).sum()\nloss.backward()")
    assert arrows(flow, EdgeKind.CUT) == {("w", "cut", reason)}
    assert [edge.span.line for edge in flow.edges if edge.span] == [4]


def test_a_whole_model_under_no_grad_has_one_cut_and_stays_closed():
    source = program("gpt").replace(
        "    loss = F.cross",
        "    with torch.no_grad(): aim = teacher(text[:, :-1])\n    loss = (logits - aim).mean() + F.cross",
    )
    flow = flow_of(source.replace("optimizer =", "teacher = GPT(50, 16, 12)\noptimizer ="))
    assert arrows(flow, EdgeKind.CUT) == {("teacher", "aim", "no_grad")}
    assert shown(flow)["teacher"] == "idle"


def test_an_undecided_branch_gives_a_may_edge():
    flow = flow_of(f"""{LEAF}
loss = torch.ones((), requires_grad=True) * 2
if input():
    loss = loss + w.sum()
total = loss * 2
total.backward()
""")
    assert states(flow)["w"] == "unknown"
    assert ("loss", "total", "") in arrows(flow, EdgeKind.MAY)


def test_passes_that_disagree_claim_nothing():
    flow = flow_of(f"""{IMPORTS}
net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
net[0].requires_grad_(False)
for _ in range(2):
    net(torch.ones(2)).backward()
    net[0].requires_grad_(True)
""")
    assert states(flow).items() >= {"net.0.weight": "unknown", "net.1.weight": "leaf"}.items()


def test_only_the_named_inputs_get_a_gradient():
    flow = flow_of(f"{LEAF}v = torch.ones(3, requires_grad=True)\n(v * w).sum().backward(inputs=[v])")
    assert states(flow).items() >= {"v": "leaf", "w": "idle"}.items()


def test_several_roots_meet_in_the_call():
    flow = flow_of(f"{LEAF}a, b = w.sum(), w.mean()\ntorch.autograd.backward([a, b])")
    assert {source for source, target, _ in arrows(flow, EdgeKind.MUST) if "backward" in target} == {"a", "b"}


def test_the_passes_of_a_loop_share_their_boxes():
    flow = flow_of(
        f"{LEAF}h = w\nfor _ in range(9):\n    h = (h * w).tanh()\nloss = h.sum()\nloss.backward()"
    )
    assert sorted(node.label for node in flow.nodes) == ["h", "loss", "w"]


@pytest.mark.parametrize("name", ["resnet", "gpt"])
def test_a_healthy_model_is_shown_in_outline(name):
    flow = flow_of(program(name))
    assert len(flow.nodes) > 200
    assert 6 <= len(shown(flow)) <= 20
    assert set(shown(flow).values()) == {"leaf", "non-leaf", "untracked"}


@pytest.mark.parametrize(
    ("name", "healthy", "broken"),
    [
        ("resnet", "out += identity", "out = out.detach() + identity"),
        ("gpt", "weights @ v", "weights.detach() @ v"),
    ],
)
def test_a_cut_in_every_block_is_opened_once(name, healthy, broken):
    flow = flow_of(program(name).replace(healthy, broken))
    assert [reason for *_, reason in arrows(flow, EdgeKind.CUT)] == [".detach()"]
    assert len(shown(flow)) <= 40


def test_repeated_blocks_share_a_box():
    flow = flow_of(program("gpt").replace("weights @ v", "weights.detach() @ v"))
    details = {box.label: box.detail for box in View(flow).boxes.values()}
    assert details["1 … 11"] == "11 \N{MULTIPLICATION SIGN} Block, 132 parameters reached, 1 cut inside"


def test_one_unused_layer_is_found_deep_in_a_model():
    source = program("resnet").replace("optimizer =", "model.layer3[4].spare = nn.Linear(2, 2)\noptimizer =")
    boxes = shown(flow_of(source))
    assert [name for name, state in boxes.items() if state == "unreached"] == ["model.layer3.4.spare"]
    assert len(boxes) <= 40


def test_a_long_script_is_folded_around_its_cut():
    steps = [f"h{n + 1} = h{n} * 2{' + w.detach()' * (n == 70)}" for n in range(150)]
    flow = flow_of("\n".join([LEAF, "h0 = w + 1", *steps, "h150.sum().backward()"]))
    assert len(shown(flow)) <= 40
    assert arrows(flow, EdgeKind.CUT) == {("w", "h71", ".detach()")}


def test_ids_survive_an_edit():
    def ids(flow):
        return [box.id for box in (*flow.nodes, *flow.groups)]

    before = ids(flow_of(program("gpt")))
    assert len(set(before)) == len(before)
    assert ids(flow_of("\n\n" + program("gpt"))) == before


def test_a_model_file_is_understood_through_its_importer():
    model, _, script = program("dead_term").partition("model = Tagger()")
    files = {"net.py": model, "train.py": f"from net import *\nmodel = Tagger(){script}"}
    flow = flow_of(files, "features =", "net.py")
    assert shown(flow) == {"inputs": "untracked", "model.encoder": "leaf", "features in model": "non-leaf"}


def test_it_says_what_it_takes_for_granted():
    parser = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--cut', action='store_true')\n"
    source = f"{LEAF}{parser}loss = (w.detach() if p.parse_args().cut else w).sum()\nloss.backward()"
    assert flow_of(source).assumes == ("the command-line options have their defaults (`--cut`)",)
    assert "no caller" in flow_of(f"{IMPORTS}def step(x):\n    x.sum().backward()").assumes[0]
    assert flow_of(program("gan")).assumes == ()


def test_a_half_typed_line_keeps_its_name():
    flow = flow_of(f"{LEAF}penalty = w.\n(w + penalty).sum().backward()")
    assert states(flow)["penalty"] == "unknown"


def test_a_line_with_no_tensor_lists_those_that_have_one():
    with pytest.raises(NoFlow, match=r"`w` \(line 3\), `w.sum\(\).backward\(\)` \(line 4\)"):
        flow_of(f"{LEAF}w.sum().backward()", "import nn")


def test_it_can_be_cancelled(tmp_path):
    (tmp_path / "gpt.py").write_text(program("gpt"))
    with pytest.raises(Cancelled):
        Workspace(cancelled=lambda: True).flow(str(tmp_path / "gpt.py"))
