import sys

import pytest

from gradsight.probe.options import ProbeOptions
from gradsight.workspace.repair import Repairer
from tests.recorder.runs import Runs


@pytest.fixture(autouse=True)
def gpu(request):
    if request.node.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")


@pytest.fixture(scope="session")
def repairer():
    repairer = Repairer(sys.executable, ProbeOptions(device="cpu"))
    yield repairer
    repairer.close()


@pytest.fixture
def runs(repairer, tmp_path):
    return Runs(repairer, tmp_path.resolve())
