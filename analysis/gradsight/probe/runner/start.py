"""The worker's entry script. It loads this copy of gradsight, since the interpreter need not have one."""

import importlib
import importlib.util
import os
import sys


def _main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    package = os.path.dirname(os.path.dirname(folder))
    spec = importlib.util.spec_from_file_location(
        "gradsight", os.path.join(package, "__init__.py"), submodule_search_locations=[package]
    )
    assert spec is not None and spec.loader is not None
    sys.modules["gradsight"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["gradsight"])
    importlib.import_module("gradsight.probe.runner.worker_loop").serve(forking=sys.argv[1] == "fork")


if __name__ == "__main__":
    _main()
