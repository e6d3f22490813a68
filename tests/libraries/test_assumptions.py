"""Holds gradsight's lists of library names against the real libraries."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gradsight.semantics.autograd.transforms import CHECKPOINT_OPTIONS
from gradsight.semantics.dispatch import STATELESS
from gradsight.semantics.libraries import arrays, plain
from gradsight.semantics.libraries.vision import torchvision_outputs
from gradsight.semantics.registry import CLASSES, FUNCTIONS
from tests.libraries.environment import PYTHON

WRAPPERS = (
    "torch.compile",
    "torch.jit.script",
    "torch.jit.trace",
    "torch.nn.SyncBatchNorm.convert_sync_batchnorm",
    "torch.nn.DataParallel",
    "torch.nn.parallel.DistributedDataParallel",
)
LIBRARY_METHODS = [
    name.split(".")[1:]
    for name in FUNCTIONS
    if name.startswith(("transformers.PreTrainedModel.", "accelerate.Accelerator."))
]
# These have models that do something, and the correct programs test them.
ACTIVE = ("__init__", "backward", "clip_grad_norm_", "clip_grad_value_", "_run_architecture", "_generated")
PLAIN = (*plain.REPORTING, *plain.GENERAL, *plain.COLLECTIVES, *plain.EXCEPTIONS)
PLAIN_NAMESPACES = ("torch.cuda", "torch.accelerator", "torch.profiler", "torch.random", "torch.backends")
ONE_OF_EACH_FAMILY = """
    alexnet convnext_tiny densenet121 efficientnet_b0 maxvit_t mnasnet0_5 mobilenet_v2 regnet_x_400mf resnet18
    resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_0 swin_t vgg11 vit_b_32 wide_resnet50_2 mc3_18 mvit_v1_b
    r2plus1d_18 r3d_18 s3d deeplabv3_resnet50 fcn_resnet50 lraspp_mobilenet_v3_large googlenet inception_v3
""".split()


@pytest.fixture(scope="module")
def real():
    # A method may be modelled on a base class although only its subclasses have it.
    functions = [name for name in FUNCTIONS if name.rpartition(".")[0] not in CLASSES]
    questions = {
        "missing": [name for name in (*functions, *PLAIN) if name.startswith("torch.") and "__" not in name],
        "keywords": "torch.utils.checkpoint.checkpoint",
        "first_parameters": WRAPPERS,
        "accepting_tracked": [(name, False) for name in arrays.CONVERT_ANY]
        + [(name, True) for name in arrays.CONVERT_ANY | arrays.CONVERT_LISTS],
        "taking_modules": [
            *(name.rstrip(".") for name in STATELESS if "ops" not in name),
            *PLAIN_NAMESPACES,
        ],
        "vision_models": None,
        "built": ONE_OF_EACH_FAMILY,
        "altering": [method for method in LIBRARY_METHODS if method[1] not in ACTIVE]
        + [["PreTrainedModel", "add_module"]],
        "plain_numpy_results": None,
    }
    done = subprocess.run(
        [PYTHON, "-B", str(Path(__file__).with_name("audit.py"))],
        input=json.dumps(questions),
        env={**os.environ, "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_the_modelled_names_exist(real):
    assert real["missing"] == []


def test_checkpoint_passes_none_of_its_own_options_on(real):
    assert sorted(real["keywords"]) == sorted(CHECKPOINT_OPTIONS)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_takes_its_module_by_keyword(name, real, project):
    call = f"{name}({real['first_parameters'][name]}=torch.nn.Linear(2, 2))"
    project.write({"main.py": f"import torch\nout = {call}(torch.ones(2))\n"})
    assert [row["requires_grad"] for row in project.rows("main.py", verb="explain")] == [True]


def test_numpy_and_pyplot_refuse_the_tracked_tensors_that_are_reported(real):
    assert real["accepting_tracked"] == []
    assert real["plain_numpy_results"] == {"float64": True, "squeeze": True}


def test_no_function_that_is_taken_for_pure_asks_for_a_model(real):
    assert "torch.cuda.make_graphed_callables" in real["taking_modules"]
    assert [name for name in real["taking_modules"] if name not in plain.EXCEPTIONS] == []


def test_the_methods_taken_for_harmless_leave_the_parameters_alone(real):
    assert real["altering"] == ["add_module"]  # the one that was added to show that a change is noticed


@pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY)
def test_a_torchvision_model_is_trainable_and_has_the_outputs_claimed(name, real):
    is_trainable, gives_one_tensor = real["built"][name]
    assert is_trainable
    assert torchvision_outputs(name) == (1 if gives_one_tensor else 2)


def test_no_quantised_model_or_detector_is_taken_for_trainable(real):
    special = ("quantized", "rcnn", "ssd", "retinanet", "fcos")
    names = [name for name in real["vision_models"] if any(word in name for word in special)]
    assert names
    assert [name for name in names if torchvision_outputs(name)] == []


def test_a_peft_model_is_not_named_after_a_mixin(project):
    source = """\
from peft import LoraConfig, get_peft_model
from torch import nn
model = get_peft_model(nn.Sequential(nn.Linear(4, 4)), LoraConfig(r=2, target_modules=["0"]))
"""
    done = project.write({"main.py": source}).run("explain", "main.py:3", "--python", PYTHON)
    assert "model: PeftModel with 2 trainable parameters, 2 frozen" in done.stdout


def test_a_loaded_model_that_is_given_to_an_optimizer_is_taken_to_train(project):
    source = """\
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel
get_peft_model(AutoModel.from_pretrained("base"), LoraConfig()).save_pretrained("folder")
model = AutoModel.from_pretrained("folder")
before = model(torch.tensor([[1]])).last_hidden_state.sum()
optimizer = torch.optim.Adam(model.parameters())
after = model(torch.tensor([[1]])).last_hidden_state.sum()
"""
    rows = project.write({"main.py": source}).rows("main.py", "--python", PYTHON, verb="explain")
    assert {row["name"]: row["requires_grad"] for row in rows} == {"before": None, "after": True}
