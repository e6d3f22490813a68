"""Annotations hold on every path once made, and end with the entry point that made them."""

from gradsight.domain.heap import Heap
from gradsight.domain.values import Kind, Unknown
from tests.harness.program import analyse


def test_a_fork_keeps_an_annotation_and_a_roll_back_undoes_it():
    heap = Heap()
    value = Unknown(heap.epoch, Kind.PLAIN)
    start = heap.checkpoint()
    fork = heap.snapshot()
    heap.write(value, "slot", 1)
    heap.annotate(value, "kind", Kind.ANY)
    heap.restore(fork)
    assert (value.kind, value.slots) == (Kind.ANY, {})
    heap.write(value, "slot", 2)
    heap.roll_back(start)
    assert (value.kind, value.slots) == (Kind.PLAIN, {})


def test_what_one_entry_point_does_to_a_global_is_not_seen_by_the_next():
    source = """\
import torch
from outside import data
batch = next(iter(torch.utils.data.DataLoader(data)))
def fills(x):
    batch[0] = x
def reads():
    y = torch.ones(1) * batch
"""
    assert analyse(source).state(("main.py", 7))["requires_grad"] == "no"
