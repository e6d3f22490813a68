import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Linear(4, 3)
opt = torch.optim.SGD(encoder.parameters(), lr=0.1)
support = torch.randn(2, 4)
for x in torch.randn(4, 2, 4):
    anchors = encoder(support).tanh()
    opt.zero_grad()
    F.cross_entropy(encoder(x) @ anchors.T, torch.arange(2)).backward()
    opt.step()
# --- check ---
torch.manual_seed(0)
twin = nn.Linear(4, 3)
twin_opt = torch.optim.SGD(twin.parameters(), lr=0.1)
rows = torch.randn(2, 4)
for x in torch.randn(4, 2, 4):
    twin_opt.zero_grad()
    (-(twin(x) @ twin(rows).tanh().T).log_softmax(1).diag().mean()).backward()
    twin_opt.step()
assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(encoder.parameters(), twin.parameters()))
