import torch
from torch import nn
import lightning as L

fabric = L.Fabric(accelerator="cpu", precision="bf16-mixed")
net = nn.Linear(4, 1)
x = torch.randn(2, 4)
with fabric.autocast():
    y = net(x)
x.zero_()
fabric.backward(y.sum())
print(net.weight.grad.norm())
