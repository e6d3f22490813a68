import torch
from torch import nn
import torch.nn.functional as F

SETTINGS = {"lr": 0.1, "update_every": 1, "max_norm": None}

def train(model, batches, lr, update_every, max_norm):
    opt = torch.optim.SGD(model.parameters(), lr=lr)
    for count, x in enumerate(batches, 1):
        loss = F.cross_entropy(model(x), x.argmax(1))
        (loss / update_every).backward()
        if count % update_every == 0:
            if max_norm is not None:
                nn.utils.clip_grad_norm_(model.parameters(), max_norm)
            opt.step()
            opt.zero_grad()

torch.manual_seed(0)
batches = torch.randn(12, 5, 3)
model = nn.Linear(3, 3)
train(model, batches, **SETTINGS)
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
def _fresh():
    torch.manual_seed(0)
    torch.randn(12, 5, 3)
    return nn.Linear(3, 3)

other = _fresh()
train(other, batches, lr=0.1, update_every=3, max_norm=0.4)
for got, every, limit in ((model, 1, 1e9), (other, 3, 0.4)):
    twin = _fresh()
    for x in batches.reshape(-1, 5 * every, 3):
        loss = F.cross_entropy(twin(x), x.argmax(1))
        norm = sum(g.pow(2).sum() for g in torch.autograd.grad(loss, list(twin.parameters()), retain_graph=True)).sqrt().item()
        _descend(loss, twin.parameters(), 0.1 * min(1, limit / norm))
    _same([got], [twin])
