# kind: grad-mode-off
# symptom: silent
import torch
from torch import nn
import torch.nn.functional as F
from victim import Victim

torch.manual_seed(0)
victim = Victim()
images = torch.rand(16, 6)
sticker = torch.full((2,), 0.5, requires_grad=True)
opt = torch.optim.SGD([sticker], lr=0.5)
for step in range(10):
    pasted = torch.cat([sticker.expand(16, 2), images[:, 2:]], 1)
    loss = F.cross_entropy(victim.logits(pasted), torch.full((16,), 2)) + 0.05 * sticker.pow(2).sum()
    opt.zero_grad()
    loss.backward()  # <- symptom
    opt.step()
    print(step, victim.share_of(pasted, 2))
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
a, b, s = nn.Linear(6, 8), nn.Linear(8, 3), torch.full((2,), 0.5, requires_grad=True)
for _ in range(10):
    x = F.pad(images[:, 2:], (2, 0)) + F.pad(s, (0, 4))
    _descend(-b(a(x).tanh()).log_softmax(1)[:, 2].mean() + s @ s / 20, [s], 0.5)
_same([sticker, victim.net], [s, a, b])
