import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
teacher = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).eval()
student = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 3))
adapter = nn.Linear(8, 3)
opt = torch.optim.SGD([*student.parameters(), *adapter.parameters()], lr=0.2)
for step in range(10):
    x = torch.randn(12, 4)
    with torch.no_grad():
        wide = teacher[:2](x)
        soft = (teacher[2](wide) / 2).softmax(1)
    hint = adapter(wide)
    narrow = student[:2](x)
    loss = F.cross_entropy(student[2](narrow) / 2, soft) + F.mse_loss(narrow, hint)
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
t1, t2, s1, s2, ad = nn.Linear(4, 8), nn.Linear(8, 3), nn.Linear(4, 3), nn.Linear(3, 3), nn.Linear(8, 3)
for _ in range(10):
    x = torch.randn(12, 4)
    u, v = t1(x).tanh(), s1(x).tanh()
    _descend(-((t2(u) / 2).softmax(1) * (s2(v) / 2).log_softmax(1)).sum() / 12 + (v - ad(u)).pow(2).mean(), nn.ModuleList([s1, s2, ad]).parameters(), 0.2)
_same([teacher, student, adapter], [t1, t2, s1, s2, ad])
