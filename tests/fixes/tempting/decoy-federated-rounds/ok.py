import copy
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
server = nn.Linear(3, 1)
server_opt = torch.optim.SGD(server.parameters(), lr=1.0, momentum=0.5)
shards = torch.randn(2, 8, 3)
for exchange in range(4):
    clients = [copy.deepcopy(server) for _ in shards]
    for client, x in zip(clients, shards):
        opt = torch.optim.SGD(client.parameters(), lr=0.1)
        for step in range(3):
            drift = sum((p - q.detach()).pow(2).sum() for p, q in zip(client.parameters(), server.parameters()))
            opt.zero_grad()
            (F.mse_loss(client(x), x.sum(1, keepdim=True)) + 0.2 * drift).backward()
            opt.step()
    for shared, *local in zip(server.parameters(), *(c.parameters() for c in clients)):
        shared.grad = (shared - torch.stack(local).mean(0)).detach()
    server_opt.step()
# --- check ---
def _same(got, want, atol=1e-5):
    got, want = ([t for m in side for t in (m.parameters() if isinstance(m, torch.nn.Module) else [m])] for side in (got, want))
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert torch.allclose(a, b, rtol=0, atol=atol), (a - b).abs().max()
torch.manual_seed(0)
start = nn.Linear(3, 1)
w, m = torch.cat([start.weight.data[0], start.bias.data]), 0
for _ in range(4):
    m = 0.5 * m
    for x in shards:
        a, u = F.pad(x, (0, 1), value=1.0), w
        for _ in range(3):
            u = u - 0.1 * (a.T @ (a @ u - x.sum(1)) / 4 + 0.4 * (u - w))
        m = m + (w - u) / 2
    w = w - m
_same([server], [w[None, :3], w[3:]])
