import tempfile

import pytest


def pytest_configure(config):
    """No test, and no process that it starts, uses the real cache folder of gradsight or jedi."""
    folder = tempfile.TemporaryDirectory(prefix="gradsight-test-cache-", ignore_cleanup_errors=True)
    patch = pytest.MonkeyPatch()
    patch.setenv("XDG_CACHE_HOME", folder.name)
    patch.delenv("GRADSIGHT_CACHE_DIR", raising=False)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
