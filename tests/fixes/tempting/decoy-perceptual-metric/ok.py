import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
painter, metric = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 6), nn.Tanh())
before = metric[0].weight.clone()
opt = torch.optim.SGD(painter.parameters(), lr=0.1)
for x in torch.randn(4, 8, 4):
    opt.zero_grad()
    F.l1_loss(metric(painter(x)), metric(x)).backward()
    opt.step()
# --- check ---
assert metric[0].weight.equal(before)
