# kind: graph-cut
# symptom: raises does not require grad
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
q = nn.Linear(4, 1)
opt = torch.optim.SGD(q.parameters(), lr=0.1)
for _ in range(6):
    s, s2, r = torch.randn(8, 4), torch.randn(8, 4), torch.randn(8, 1)
    with torch.no_grad():
        returns = r + 0.9 * q(s2)
    estimate = q(s).data  # <- cause
    loss = F.mse_loss(returns, estimate)
    opt.zero_grad()
    loss.backward()
    opt.step()
# --- check ---
torch.manual_seed(0)
twin = nn.Linear(4, 1)
twin_opt = torch.optim.SGD(twin.parameters(), lr=0.1)
for _ in range(6):
    s, s2, r = torch.randn(8, 4), torch.randn(8, 4), torch.randn(8, 1)
    twin_opt.zero_grad()
    (twin(s) - (r + 0.9 * twin(s2)).detach()).square().mean().backward()
    twin_opt.step()
assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(q.parameters(), twin.parameters()))
