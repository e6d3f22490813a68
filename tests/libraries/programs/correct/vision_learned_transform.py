import torch
from torch import nn
from torchvision import transforms

images = torch.rand(2, 3, 32, 32)
gain = nn.Parameter(torch.ones(3, 1, 1))
pipeline = transforms.Compose([transforms.Lambda(lambda x: x * gain), transforms.CenterCrop(8)])
opt = torch.optim.Adam([gain])
for _ in range(3):
    loss = pipeline(images).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
