import sys

import pytest

from gradsight.probe.laboratory import Laboratory
from tests.probe.bench import Bench


@pytest.fixture(scope="session")
def laboratory():
    laboratory = Laboratory(sys.executable, {})
    yield laboratory
    laboratory.close()


@pytest.fixture
def bench(laboratory, tmp_path):
    return Bench(laboratory, tmp_path.resolve())
