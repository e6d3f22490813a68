"""The shipped tables are what the generator writes, and cover torch."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gradsight.semantics.operators import table
from gradsight.semantics.operators.predict import HAND_WRITTEN, knows, plain_result
from tools.operator_table import coverage, names
from tools.operator_table.observing import REFUSALS

pytestmark = pytest.mark.torch


def test_regenerating_changes_nothing(tmp_path, pytestconfig):
    # Its own process: the generator changes torch's global settings while it runs.
    command = [sys.executable, "-m", "tools.operator_table", "generate", "--output", str(tmp_path)]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True, capture_output=True)
    for file_name in (table.OPERATORS, table.LAYERS, table.PLAIN_RESULTS):
        fresh, shipped = (
            set((folder / file_name).read_text().splitlines()) for folder in (tmp_path, Path(table.FOLDER))
        )
        assert sorted({line.partition("\t")[0] for line in fresh ^ shipped}) == [], file_name


def test_coverage_is_at_least_95_percent():
    assert coverage.measure()[-1].share >= 0.95


def test_the_report_names_what_is_left():
    assert "  torch.cudnn_convolution" in coverage.report()


def test_hand_written_names_exist_and_are_not_in_the_table():
    assert all(names.resolve(name) is not None and not knows(name) for name in HAND_WRITTEN)


def test_plain_results_have_the_stated_type():
    kinds = {int: "int", bool: "bool", float: "float", str: "str", type(None): "none"}
    checked = 0
    for name in table.lines_of(table.PLAIN_RESULTS):
        if not name.startswith(("torch.Tensor.", "torch.is_", "torch.get_")):
            continue
        for args in ((), (torch.ones(1),), (torch.ones(1), torch.ones(1))):
            try:
                result = names.resolve(name)(*args)
            except REFUSALS:
                continue
            checked += 1
            assert not isinstance(result, torch.Tensor), name
            assert plain_result(name) in (kinds.get(type(result)), "other"), name
    assert checked > 40
