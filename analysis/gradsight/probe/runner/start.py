"""The worker's entry script: loads this folder as a package of its own, and serves."""

import importlib
import importlib.util
import os
import sys

_PACKAGE = "_gradsight_runner"


def _main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    spec = importlib.util.spec_from_file_location(
        _PACKAGE, os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(_PACKAGE + ".worker_loop").serve(forking=sys.argv[1] == "fork")


if __name__ == "__main__":
    _main()
