import subprocess
import sys

import pytest

from benchmarks.editor_zoo import write_project

USE_EVERY_PART = """
import torch
import attack, train
from vision.data.augmentations import AUGMENTATIONS
from vision.models import BLOCKS, PRESETS, build_model
from vision.penalties import PENALTIES
from vision.utils.metrics import METRICS

for variants in BLOCKS.values():
    for variant in variants:
        block = variant(8, 0.1)
        block(torch.randn(2, 8, 4, 4)).sum().backward()
        assert all(parameter.grad is not None for parameter in block.parameters()), variant
for preset in PRESETS:
    assert build_model(preset, 6, 8)(torch.randn(2, 3, 32, 32))["logits"].shape == (2, 6)
for penalty in PENALTIES.values():
    penalty(torch.randn(8, 16, requires_grad=True)).backward()
for augmentation in AUGMENTATIONS:
    assert augmentation()(torch.rand(3, 32, 32)).shape == (3, 32, 32)
for kind in METRICS:
    metric = kind()
    metric.update(torch.randn(9, 6), torch.randint(6, (9,)))
    assert isinstance(metric.compute(), float)
"""


@pytest.mark.torch
def test_the_editors_project_is_a_real_program(tmp_path):
    write_project(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", USE_EVERY_PART], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
