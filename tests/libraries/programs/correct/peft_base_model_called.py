import torch
from torch import nn
from peft import LoraConfig, get_peft_model

inputs = torch.randn(2, 4)
base = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
wrapped = get_peft_model(base, LoraConfig(r=2, target_modules=["0"]))
base.requires_grad_(False)
wrapped.set_adapter("default")
opt = torch.optim.Adam(wrapped.parameters())
for _ in range(3):
    loss = base(inputs).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
