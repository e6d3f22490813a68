"""Which parameters a backward certainly reaches, where branches build or choose the model."""

import pytest

from gradsight.engine.entry import analyse_entry
from gradsight.engine.reports import Detail, EngineOptions
from gradsight.source.store import SourceStore

HEAD = "import os, torch\nfrom torch import nn\nwide = 'WIDE' in os.environ\n"


@pytest.mark.parametrize(
    ("building", "counts"),
    [
        ("if wide:\n    net = nn.Linear(4, 8)\nelse:\n    net = nn.Linear(4, 4)", (4, 0)),
        ("net = nn.Linear(4, 8) if wide else nn.Linear(4, 4)", (4, 0)),
        ("a, b = nn.Linear(4, 8), nn.Linear(4, 4)\nnet = a if wide else b", (0, 4)),
        ("net = nn.Linear(4, 4)\nif wide:\n    net = nn.Linear(4, 8)", (2, 2)),
    ],
)
def test_a_parameter_is_reached_if_it_is_on_every_path_that_builds_it(tmp_path, building, counts):
    script = tmp_path / "main.py"
    script.write_text(f"{HEAD}{building}\nnet(torch.rand(4)).sum().backward()\n")
    options = EngineOptions(detail=Detail.EXPRESSIONS, focus=frozenset({str(script)}))
    (backward,) = analyse_entry(str(script), SourceStore(), options).backwards
    assert (len(backward.reached), len(backward.undecided)) == counts
