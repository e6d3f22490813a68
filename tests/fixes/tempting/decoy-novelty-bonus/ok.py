import torch
from torch import nn
import torch.nn.functional as F

class Novelty(nn.Module):
    def __init__(self):
        super().__init__()
        self.reference = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
        self.predictor = nn.Linear(4, 3)

    def forward(self, obs):
        return (self.predictor(obs) - self.reference(obs)).pow(2).mean(1)

torch.manual_seed(0)
novelty = Novelty()
opt = torch.optim.SGD(novelty.predictor.parameters(), lr=0.1)
for step in range(10):
    bonus = novelty(torch.randn(8, 4))
    opt.zero_grad()
    bonus.mean().backward()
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
r, p = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), nn.Linear(4, 3)
for _ in range(10):
    x = torch.randn(8, 4)
    _descend(F.mse_loss(p(x), r(x)), p.parameters(), 0.1)
_same([novelty], [r, p])
