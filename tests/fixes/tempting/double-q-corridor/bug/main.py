# kind: graph-cut
# symptom: raises does not require grad
import torch
from torch import nn
import torch.nn.functional as F
from values import td_loss

torch.manual_seed(0)
left, right = nn.Linear(3, 2), nn.Linear(3, 2)
opt = torch.optim.SGD([*left.parameters(), *right.parameters()], lr=0.2)
for step in range(10):
    states, actions = torch.randn(8, 3), torch.randint(2, (8,))
    following = states.roll(1, 1) + actions[:, None] - 0.5
    batch = states, actions, following[:, 0], following
    loss = td_loss(left, right, *batch) + td_loss(right, left, *batch)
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
qs, rows = nn.ModuleList([nn.Linear(3, 2), nn.Linear(3, 2)]), torch.arange(8)
for _ in range(10):
    s, a = torch.randn(8, 3), torch.randint(2, (8,))
    n = s.roll(1, 1) + a[:, None] - 0.5
    ys = [n[:, 0] + 0.9 * qs[1 - i](n).data[rows, qs[i](n).argmax(1)] for i in (0, 1)]
    for q, y in zip(qs, ys):
        _descend(F.smooth_l1_loss(q(s)[rows, a], y), q.parameters(), 0.2)
_same([left, right], [qs])
