import torch
from torch import nn

inputs = torch.randn(2, 4)
gate = nn.Parameter(torch.ones(1))
layer = nn.TransformerEncoderLayer(4, 1, 8, activation=lambda x: x * gate).requires_grad_(False)
opt = torch.optim.Adam([gate])
for _ in range(3):
    loss = layer(inputs).pow(3).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
