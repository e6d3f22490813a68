import torch
from torch import nn

model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
image = torch.rand(1, 8, 8, requires_grad=True)

normalised = (image - 0.5) / 0.25
score = model(normalised).max()
score.backward()

saliency = normalised.grad.abs()
print(saliency.mean())
