# kind: backward-twice
# symptom: raises backward through the graph a second time
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
base = nn.Linear(5, 3).requires_grad_(False)
down = nn.Parameter(0.5 * torch.randn(2, 5))
up = nn.Parameter(torch.zeros(3, 2))
opt = torch.optim.SGD([down, up], lr=0.2)
batches = torch.randn(4, 8, 5)
for epoch in range(3):
    merged = base.weight + up @ down  # <- cause
    for x in batches:
        loss = F.mse_loss(F.linear(x, merged, base.bias), x[:, :3])
        opt.zero_grad()
        loss.backward()  # <- symptom
        opt.step()
# --- check ---
def _same(got, want, atol=1e-5):
    got, want = ([t for m in side for t in (m.parameters() if isinstance(m, torch.nn.Module) else [m])] for side in (got, want))
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert torch.allclose(a, b, rtol=0, atol=atol), (a - b).abs().max()
def _descend(loss, params, lr):
    params = list(params)
    for p, g in zip(params, torch.autograd.grad(loss, params)):
        p.data = p.data - lr * g
torch.manual_seed(0)
frozen = nn.Linear(5, 3)
a, b = (0.5 * torch.randn(2, 5)).requires_grad_(), torch.zeros(3, 2, requires_grad=True)
for x in batches.repeat(3, 1, 1):
    _descend((frozen(x) + x @ a.T @ b.T - x[:, :3]).pow(2).mean(), [a, b], 0.2)
_same([base, down, up], [frozen, a, b])
