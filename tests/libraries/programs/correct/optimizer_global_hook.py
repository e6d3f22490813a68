import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

inputs = torch.randn(2, 4)
register_optimizer_step_post_hook(lambda o, args, kwargs: o.zero_grad())
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(inputs).pow(2).mean().backward()
    opt.step()
assert model[0].weight.grad is None
