import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
gen, disc = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 1))
g_opt = torch.optim.SGD(gen.parameters(), lr=0.1)
d_opt = torch.optim.SGD(disc.parameters(), lr=0.1)
for step in range(10):
    real = torch.randn(16, 2) + 2
    fake = gen(torch.randn(16, 2))
    d_loss = F.softplus(-disc(real)).mean() + F.softplus(disc(fake.detach())).mean()
    d_opt.zero_grad()
    d_loss.backward()
    d_opt.step()
    g_loss = F.softplus(-disc(fake)).mean()
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()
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
g, d = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 1))
for _ in range(10):
    x, z = torch.randn(16, 2) + 2, torch.randn(16, 2)
    _descend(-(F.logsigmoid(d(x)) + F.logsigmoid(-d(g(z)))).mean(), d.parameters(), 0.1)
    _descend(-F.logsigmoid(d(g(z))).mean(), g.parameters(), 0.1)
_same([gen, disc], [g, d])
