"""The models of torchvision and timm have the parameters and the outputs that gradsight says."""

import json
import subprocess

import pytest

from gradsight.engine.entry import analyse_entry
from gradsight.engine.merging import merge_explanations
from gradsight.engine.reports import Detail, EngineOptions
from gradsight.source.store import SourceStore
from tests.libraries.environment import PYTHON

FROZEN_RESNET = """models.resnet18(weights=None)
model.requires_grad_(False)
model.fc = torch.nn.Linear(model.fc.in_features, 4)"""
MODELS = [
    FROZEN_RESNET,
    "models.alexnet(pretrained=False)",
    "models.densenet121()",
    "models.efficientnet_b0(num_classes=3)",
    "models.get_model('convnext_tiny')",
    "models.vit_b_32()",
    "models.swin_t()",
    "timm.create_model('resnet18', num_classes=0)",
    "timm.create_model('deit_tiny_patch16_224')",
    "timm.create_model('convnext_atto', num_classes=5)",
]
PROGRAM = """import timm, torch
from torchvision import models
model = {}
final = model
optimizer = torch.optim.SGD(model.parameters())
for _ in range(2):
    out = model(torch.randn(1, 3, 224, 224))
    optimizer.zero_grad()
    out.sum().backward()
    optimizer.step()
"""
_RUNNER = """
import json, sys, torch
torch.set_num_threads(1)
seen = []
for source in json.load(sys.stdin):
    exec(source.replace("range(2)", "range(1)"), names := {})
    parameters = dict(names["model"].named_parameters())
    seen.append({
        "trainable": sorted(name for name, one in parameters.items() if one.requires_grad),
        "frozen": sorted(name for name, one in parameters.items() if not one.requires_grad),
        "reached": sorted(f"model.{name}" for name, one in parameters.items() if one.grad is not None),
        "grad_fn": names["out"].grad_fn.name(),
    })
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def real():
    sources = json.dumps([PROGRAM.format(model) for model in MODELS])
    output = subprocess.check_output([PYTHON, "-c", _RUNNER], input=sources, text=True)
    return dict(zip(MODELS, json.loads(output), strict=True))


@pytest.mark.parametrize("model", MODELS)
def test_the_hover_and_the_lens_list_the_real_parameters(real, tmp_path, model):
    path = str(tmp_path / "main.py")
    options = EngineOptions((), PYTHON, detail=Detail.EXPRESSIONS, focus=frozenset([path]))
    report = analyse_entry(path, SourceStore({path: PROGRAM.format(model)}), options)
    facts = {row.text: row.facts for row in merge_explanations([report]) if row.is_target}
    (lens,) = report.backwards
    assert (report.findings, facts["final"].complete, lens.missed) == ((), True, ())
    assert real[model] == {
        "trainable": sorted(one.name for one in facts["final"].trainable),
        "frozen": sorted(one.name for one in facts["final"].frozen),
        "reached": sorted(one.name for one in (*lens.reached, *lens.undecided)),
        "grad_fn": facts["out"].grad_fn,
    }


def test_the_picture_counts_the_real_parameters(real, project):
    project.write({"main.py": PROGRAM.format(FROZEN_RESNET)})
    picture = project.run("graph", "main.py", "--python", PYTHON).stdout
    assert f"2 reached, {len(real[FROZEN_RESNET]['frozen'])} frozen" in picture
    assert "model.fc" in picture
