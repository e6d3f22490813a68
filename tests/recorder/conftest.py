import sys

import pytest

from gradsight.probe.options import ProbeOptions
from gradsight.workspace.repair import Repairer
from tests.recorder.runs import Runs


@pytest.fixture(scope="session")
def repairer():
    repairer = Repairer(sys.executable, ProbeOptions(device="cpu"))
    yield repairer
    repairer.close()


@pytest.fixture
def runs(repairer, tmp_path):
    return Runs(repairer, tmp_path.resolve())
