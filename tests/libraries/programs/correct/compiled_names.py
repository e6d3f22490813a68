import torch
from torch import nn

inputs = torch.randn(2, 4)
model = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)), backend="eager")
for name, p in model.named_parameters():
    p.requires_grad = name.startswith("_orig_mod.2")
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(inputs).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
