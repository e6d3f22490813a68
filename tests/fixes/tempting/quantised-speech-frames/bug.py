# kind: graph-cut
# symptom: silent
import torch
from torch import nn
import torch.nn.functional as F

def pull(moving, anchor):
    return (moving - anchor.detach()).pow(2).mean()

torch.manual_seed(0)
encode, decode = nn.Linear(6, 2), nn.Linear(2, 6)
table = nn.Parameter(torch.randn(5, 2))
opt = torch.optim.SGD([*encode.parameters(), *decode.parameters(), table], lr=0.1)
for step in range(10):
    frames = torch.randn(16, 6)
    latent = encode(frames)
    with torch.no_grad():
        index = torch.cdist(latent, table).argmin(1)
    entry = table.data[index]  # <- cause
    through = latent + (entry - latent).detach()
    loss = F.mse_loss(decode(through), frames) + pull(entry, latent) + 0.25 * pull(latent, entry)
    opt.zero_grad()
    loss.backward()
    opt.step()  # <- symptom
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
e, d, c = nn.Linear(6, 2), nn.Linear(2, 6), torch.randn(5, 2)
for _ in range(10):
    x = torch.randn(16, 6)
    z = e(x)
    i = (z[:, None] - c).norm(dim=2).argmin(1)
    _descend(F.mse_loss(d(c[i] + z - z.data), x) + F.mse_loss(z, c[i]) / 4, [*e.parameters(), *d.parameters()], 0.1)
    c = c.index_add(0, i, 0.1 * (z.data - c[i]) / 16)
_same([encode, decode, table], [e, d, c])
