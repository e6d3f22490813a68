import torch
from torch import nn
import torchvision

images = torch.rand(2, 3, 32, 32)
model = torchvision.models.resnet18(num_classes=3)
model.requires_grad_(False)
top = nn.ModuleList([model.layer4, model.fc])
top.requires_grad_(True)
opt = torch.optim.Adam(top.parameters())
for _ in range(3):
    loss = model(images).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
