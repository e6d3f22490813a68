import warnings
from collections.abc import Iterator

import pytest


@pytest.fixture(autouse=True)
def _without_deprecation_notices() -> Iterator[None]:
    """Torch warns about many of its own samples."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
