# kind: backward-twice
# symptom: raises backward through the graph a second time
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
trunk = nn.Sequential(nn.Linear(4, 6), nn.Tanh())
size_head, kind_head = nn.Linear(6, 1), nn.Linear(6, 4)
trunk_opt = torch.optim.SGD(trunk.parameters(), lr=0.05)
head_opt = torch.optim.SGD([*size_head.parameters(), *kind_head.parameters()], lr=0.1)
for step in range(8):
    x = torch.randn(10, 4)
    trunk_opt.zero_grad()
    head_opt.zero_grad()
    shared = trunk(x)
    size_loss = F.mse_loss(size_head(shared), x.norm(dim=1, keepdim=True))
    size_loss.backward()  # <- cause
    kind_loss = F.cross_entropy(kind_head(shared), x.argmax(1))
    kind_loss.backward()  # <- symptom
    trunk_opt.step()
    head_opt.step()
# --- check ---
def _same(got, want, atol=1e-5):
    got, want = ([t for m in side for t in (m.parameters() if isinstance(m, torch.nn.Module) else [m])] for side in (got, want))
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert torch.allclose(a, b, rtol=0, atol=atol), (a - b).abs().max()
torch.manual_seed(0)
twin = t, a, b = nn.ModuleList([nn.Linear(4, 6), nn.Linear(6, 1), nn.Linear(6, 4)])
o = torch.optim.SGD([{"params": t.parameters(), "lr": 0.05}, {"params": twin[1:].parameters()}], lr=0.1)
for _ in range(8):
    x = torch.randn(10, 4)
    o.zero_grad()
    ((a(t(x).tanh())[:, 0] - x.norm(dim=1)).pow(2).mean() + F.cross_entropy(b(t(x).tanh()), x.argmax(1))).backward()
    o.step()
_same([trunk, size_head, kind_head], [twin])
