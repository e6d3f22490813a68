import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook

inputs = torch.randn(2, 4)
shift = torch.zeros(1, requires_grad=True)
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)).requires_grad_(False)
register_module_forward_hook(lambda m, args, out: out + shift)
opt = torch.optim.Adam([shift])
for _ in range(3):
    loss = model(inputs).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
