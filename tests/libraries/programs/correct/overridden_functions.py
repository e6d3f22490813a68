import torch
from torch import nn
from torch.overrides import TorchFunctionMode

inputs = torch.randn(2, 4)
class Quiet(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        with torch.no_grad():
            return func(*args, **(kwargs or {}))
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
with Quiet():
    y = model(inputs)
print(y.numpy())
