"""Plain leaves count as parameters, one for each tensor."""

from tests.cli.project import Project

IN_A_LIST = """\
import torch
weights = [torch.randn(4, 4), torch.randn(4, 4), torch.randn(4, 4)]
for p in weights:
    p.requires_grad = True
h = torch.randn(8, 4)
for w in weights:
    h = h @ w
h.sum().backward()
"""
ONE_PER_PASS = """\
import torch
x = torch.randn(4)
for _ in range(3):
    x = x.detach().requires_grad_()
    x.pow(2).sum().backward()
    x = x - x.grad
"""


def headline(tmp_path, source):
    project = Project(tmp_path.resolve()).write({"main.py": source})
    return project.run("graph", "main.py").stdout.splitlines()[0]


def test_leaves_that_share_a_loop_variable_are_counted_apart(tmp_path):
    assert headline(tmp_path, IN_A_LIST).endswith(": 3 parameters reached")


def test_a_leaf_that_each_pass_makes_anew_is_reached_once(tmp_path):
    summary = headline(tmp_path, ONE_PER_PASS)
    assert "1 parameter reached" in summary or " 1 reached" in summary
