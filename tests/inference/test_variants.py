"""Which other values of a selector are worth a run of the whole program."""

import pytest

from gradsight.engine.reports import EngineOptions
from gradsight.engine.runs import Runner, on_deep_stack
from gradsight.source.store import SourceStore

START = """\
import os, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)

"""


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("Net()\nsettings = {name: globals()[name] for name in os.environ}", []),
        ("Net()\nmodel = globals()[os.environ['MODEL']]()", ["Net"]),
        ("Net()\nclasses = [globals()[name] for name in os.environ]\nclasses[0]()", ["Net"]),
        ("class Own(globals()[os.environ['MODEL']]): ...", ["Net"]),
    ],
)
def test_a_lookup_that_is_never_called_selects_no_class_that_has_run(tmp_path, code, expected):
    path = str(tmp_path / "main.py")
    runner = Runner(path, SourceStore({path: START + code}), EngineOptions(), None)
    tried = on_deep_stack(lambda: [run.novelty.variant.value for run in runner.runs() if run.novelty])
    assert tried == expected
