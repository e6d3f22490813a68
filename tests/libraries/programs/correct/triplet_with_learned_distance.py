import torch
from torch import nn

inputs = torch.randn(2, 4)
metric = nn.Bilinear(4, 4, 1)
criterion = nn.TripletMarginWithDistanceLoss(distance_function=metric, margin=100.0)
opt = torch.optim.Adam(metric.parameters())
for _ in range(3):
    loss = criterion(inputs, inputs + 1, inputs - 1)
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
