"""What the trace says about `DistributedDataParallel`."""

from gradsight.trace.events import DdpForward, DdpWrapped
from tests.harness.traces import top_level_trace

SCRIPT = """\
import torch
from torch.nn.parallel import DistributedDataParallel as DDP
net = torch.nn.Linear(2, 1)
net.bias.requires_grad_(False)
ddp = DDP(net, find_unused_parameters=True)
with ddp.no_sync():
    ddp(torch.ones(2))
ddp(torch.ones(2))
DDP(net)._set_static_graph()
"""


def test_the_trace_has_the_options_the_parameters_and_each_forward():
    trace = top_level_trace(SCRIPT)
    first, second = trace.of(DdpWrapped)
    assert [parameter.name for parameter in first.parameters] == ["weight"]
    assert [(one.finds_unused, one.static_graph) for one in (first, second)] == [(True, False), (False, True)]
    assert [(one.wrapper, one.syncs) for one in trace.of(DdpForward)] == [
        (first.wrapper, False),
        (first.wrapper, True),
    ]
