import sys

import pytest

from gradsight.probe.worker_pool import WorkerPool
from tests.probe.bench import Bench


@pytest.fixture(scope="session")
def workers():
    workers = WorkerPool(sys.executable, {})
    yield workers
    workers.close()


@pytest.fixture
def bench(workers, tmp_path):
    return Bench(workers, tmp_path.resolve())
