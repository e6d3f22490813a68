import os

import pytest

from tests.cli.project import Project
from tests.libraries.environment import PYTHON


@pytest.fixture(scope="session", autouse=True)
def _environment_exists():
    assert os.path.exists(PYTHON), "run `make test-libraries`"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())
