import torch
from torch import nn

inputs = torch.randn(2, 4)
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), 0.1)
opt.register_step_post_hook(lambda o, args, kwargs: o.zero_grad())
for _ in range(3):
    model(inputs).pow(2).mean().backward()
    opt.step()
