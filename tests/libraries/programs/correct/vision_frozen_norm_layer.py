import torch
import torchvision
from torchvision.ops import FrozenBatchNorm2d

images = torch.rand(2, 3, 32, 32)
model = torchvision.models.resnet18(norm_layer=FrozenBatchNorm2d)
scale = model.bn1.weight
print(scale.numpy().shape)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(images).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
