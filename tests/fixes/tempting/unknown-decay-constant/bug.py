# kind: backward-twice
# symptom: raises backward through the graph a second time
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
curve = nn.Sequential(nn.Linear(1, 6), nn.Tanh(), nn.Linear(6, 1))
log_rate = nn.Parameter(torch.tensor(-1.0))
opt = torch.optim.SGD([*curve.parameters(), log_rate], lr=0.05)
times = torch.linspace(0, 2, 12)[:, None].requires_grad_()
measured = 2 * torch.exp(-1.5 * times)  # <- cause
for step in range(12):
    rate = log_rate.exp()
    amount = curve(times)
    change = torch.autograd.grad(amount, times, torch.ones_like(amount), create_graph=True)[0]
    loss = F.mse_loss(amount, measured) + (change + rate * amount).pow(2).mean()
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
twin = a, b = nn.ModuleList([nn.Linear(1, 6), nn.Linear(6, 1)])
k, t = torch.tensor(-1.0, requires_grad=True), torch.linspace(0, 2, 12)[:, None]
for _ in range(12):
    h = a(t).tanh()
    du = ((1 - h * h) * a.weight.T) @ b.weight.T
    _descend(((b(h) - 2 * (-1.5 * t).exp()) ** 2 + (du + k.exp() * b(h)) ** 2).mean(), [*twin.parameters(), k], 0.05)
_same([curve, log_rate], [twin, k])
