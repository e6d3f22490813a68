import torch
from torch import nn
from torch.utils.data import default_collate

inputs = torch.randn(2, 4)
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = default_collate([model(x) for x in inputs]).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
