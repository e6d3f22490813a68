"""The Parameters view as inference fills it, and the lens of a step that is not followed."""

from tests.lsp.editor import source

MODEL = source("""
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Linear(4, 4, bias=False)
            self.body = nn.Linear(4, 4, bias=False)
            self.router = nn.Linear(4, 4, bias=False)
            self.rounded = nn.Linear(4, 4, bias=False)
            self.spare = nn.Linear(4, 4, bias=False)
            self.stem.requires_grad_(False)

        def forward(self, x):
            hidden = self.body(self.stem(x))
            return hidden * self.router(hidden).argmax() + self.rounded(x).round()
""")
TRAIN = source("""
    import torch
    from model import Net

    net = Net()
    scale = torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (net(torch.ones(4)).sum() * scale).backward()
        optimizer.step()
""")
HIDDEN = TRAIN.replace("from model import Net", "import zoo").replace("Net()", "zoo.build()")


def overview(editor, uri):
    return editor.request("gradsight/parameters", {"textDocument": {"uri": uri}})


def test_each_parameter_has_its_state_and_the_line_responsible(editor, project):
    (project / "train.py").write_text(TRAIN)
    shown = overview(editor, editor.open(project / "model.py", MODEL))
    assert shown["source"] == "Inferred from train.py."
    assert [program["name"] for program in shown["programs"]] == ["train.py"]
    assert [
        (row["name"], row["state"], row["reason"], row["place"]["name"]) for row in shown["parameters"]
    ] == [
        ("net.stem.weight", "frozen", "requires_grad_(False)", "line 12"),
        ("net.body.weight", "trains", "", "line 8"),
        ("net.router.weight", "no gradient", "cut by argmax", "line 16"),
        ("net.rounded.weight", "unknown", "", "line 10"),
        ("net.spare.weight", "no gradient", "no loss uses it", "line 11"),
        ("scale", "in no optimizer", "", "train.py:5"),
    ]


def test_a_parameter_carries_the_fix_of_its_finding(start, project):
    editor = start(initializationOptions={"trusted": False})
    editor.handlers["window/showMessageRequest"] = lambda params: params["actions"][0]
    (project / "model.py").write_text(MODEL)
    uri = editor.open(project / "train.py", TRAIN)
    rows = {row["name"]: row for row in overview(editor, uri)["parameters"]}
    assert not rows["net.body.weight"]["fixes"]
    editor.run(rows["scale"]["fixes"][0])
    assert overview(editor, uri)["parameters"][-1]["state"] == "trains"


def test_a_model_of_unknown_class_is_unknown_and_its_step_says_why(editor, project):
    uri = editor.open(project / "train.py", HIDDEN)
    assert {row["name"]: row["state"] for row in overview(editor, uri)["parameters"]}["net.*"] == "unknown"
    run, why = editor.lenses(uri)[-2:]
    assert why["title"].startswith("not followed: net comes from zoo.build")
    assert (run["title"], run["arguments"]) == ("Run and Check", [uri])


def test_a_program_that_trains_nothing_has_no_view(editor, project):
    uri = editor.open(project / "a.py", "import torch\ntorch.nn.Linear(1, 1)(torch.ones(1))\n")
    assert overview(editor, uri) == {"programs": [], "source": "", "parameters": []}


def test_a_layer_that_is_replaced_is_not_listed(editor, project):
    (project / "model.py").write_text(MODEL)
    text = TRAIN.replace("scale = ", "net.body = torch.nn.Sequential(torch.nn.Linear(4, 4, False))\nscale = ")
    rows = overview(editor, editor.open(project / "train.py", text))["parameters"]
    assert [(row["name"], row["state"]) for row in rows if "body" in row["name"]] == [
        ("net.body.0.weight", "trains")
    ]


def test_nothing_is_said_to_train_where_backward_is_not_called(editor, project):
    (project / "model.py").write_text(MODEL)
    uri = editor.open(project / "train.py", TRAIN.replace("backward()", "backward"))
    assert {row["name"]: row["state"] for row in overview(editor, uri)["parameters"]}[
        "net.body.weight"
    ] == "unknown"
