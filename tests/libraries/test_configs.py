"""The real libraries give the values that `tests/configs/values.md` expects of gradsight."""

import json
import subprocess

import pytest

from tests.configs.cases import CASES
from tests.libraries.environment import PYTHON

# One process imports the libraries, and forks for each case.
_RUNNER = """
import json, os, runpy, sys, traceback
import click, hydra, omegaconf, yaml
for folder, args in json.load(sys.stdin):
    if os.fork():
        os.wait()
        continue
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv = [os.path.join(folder, "main.py"), *args]
    try:
        result = repr(json.loads(json.dumps(runpy.run_path(sys.argv[0], run_name="__main__")["seen"])))
    except BaseException:
        result = traceback.format_exc()
    with open(os.path.join(folder, "seen.txt"), "w") as stream:
        stream.write(result)
    os._exit(0)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folders = {case.title: tmp_path_factory.mktemp("case") for case in CASES}
    for case in CASES:
        for name, text in case.files.items():
            (folders[case.title] / name).parent.mkdir(parents=True, exist_ok=True)
            (folders[case.title] / name).write_text(text)
    requests = [[str(folders[case.title]), case.args] for case in CASES]
    subprocess.run([PYTHON, "-c", _RUNNER], input=json.dumps(requests), text=True, check=True)
    return {title: (folder / "seen.txt").read_text() for title, folder in folders.items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_the_library_gives_the_expected_values(case, results):
    assert results[case.title] == repr(case.seen)
