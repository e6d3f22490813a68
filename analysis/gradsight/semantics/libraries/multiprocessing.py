"""`torch.multiprocessing.spawn`, which runs one function in each of several processes."""

from __future__ import annotations

from gradsight.domain.values import NONE, Function, Tuple, Value
from gradsight.semantics.host import Arguments, Host, counter, flag, invoke
from gradsight.semantics.registry import NotModelled, function, required
from gradsight.semantics.sequences import items_of


@function("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _spawn(cx: Host, arguments: Arguments) -> Value:
    """One process of unknown rank stands for all. They get copies, so the caller sees no write."""
    worker, given = required(arguments, 0, "fn"), items_of(cx, arguments.get(1, "args") or Tuple.of())
    if type(worker) is not Function or not given.exact or not flag(cx, arguments, 3, "join", True):
        raise NotModelled
    before = cx.heap.snapshot()
    invoke(cx, worker, counter(cx, 0), *given.values)
    cx.heap.restore(before)
    return NONE
