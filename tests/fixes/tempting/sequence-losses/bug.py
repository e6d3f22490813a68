# kind: backward-twice
# symptom: raises backward through the graph a second time
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
cell = nn.RNNCell(2, 3)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
for sequence in torch.randn(3, 4, 1, 2):
    opt.zero_grad()
    h = torch.zeros(1, 3)
    for x in sequence:
        h = cell(x, h)  # <- cause
        h.square().sum().backward()
    opt.step()
# --- check ---
torch.manual_seed(0)
twin = nn.RNNCell(2, 3)
twin_opt = torch.optim.SGD(twin.parameters(), lr=0.1)
for sequence in torch.randn(3, 4, 1, 2):
    states = [torch.zeros(1, 3)]
    for x in sequence:
        states.append(twin(x, states[-1]))
    twin_opt.zero_grad()
    torch.cat(states).square().sum().backward()
    twin_opt.step()
assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(cell.parameters(), twin.parameters()))
