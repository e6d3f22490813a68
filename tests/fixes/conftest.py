import sys

import pytest

from gradsight.probe.options import ProbeOptions
from gradsight.workspace.repair import Repairer


@pytest.fixture(scope="session")
def repairer():
    repairer = Repairer(sys.executable, ProbeOptions(device="cpu"))
    yield repairer
    repairer.close()
