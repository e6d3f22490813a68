import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder = nn.Linear(4, 3)
prototypes = nn.Parameter(torch.randn(4, 3))
opt = torch.optim.SGD([*encoder.parameters(), prototypes], lr=0.1)
for step in range(10):
    x = torch.randn(12, 4)
    directions = F.normalize(prototypes, dim=1)
    logits = 4 * F.normalize(encoder(x), dim=1) @ directions.T
    loss = F.cross_entropy(logits, x.argmax(1))
    opt.zero_grad()
    loss.backward()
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
e, p = nn.Linear(4, 3), torch.randn(4, 3).requires_grad_()
for _ in range(10):
    x = torch.randn(12, 4)
    _descend(F.cross_entropy(4 * F.cosine_similarity(e(x)[:, None], p[None], dim=2), x.argmax(1)), [*e.parameters(), p], 0.1)
_same([encoder, prototypes], [e, p])
