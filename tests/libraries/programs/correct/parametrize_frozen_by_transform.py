import torch
from torch import nn
from torch.nn.utils import parametrize

inputs = torch.randn(2, 4)
class Fixed(nn.Module):
    def forward(self, w):
        return w.detach()
layer = nn.Linear(4, 4, bias=False)
parametrize.register_parametrization(layer, "weight", Fixed())
y = layer(inputs)
print(y.numpy())
