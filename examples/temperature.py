"""A classifier that learns how confident to be, through a temperature kept in double precision."""

import torch
import torch.nn.functional as F
from torch import nn


class Calibrated(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.linear = nn.Linear(features, classes)
        self.temperature = nn.Parameter(torch.ones(1)).to(torch.float64)

    def forward(self, x):
        return self.linear(x) / self.temperature


torch.manual_seed(0)
inputs = torch.randn(128, 4)
labels = (inputs[:, 0] > 0).long()
model = Calibrated(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(50):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()

print(f"temperature: {model.temperature.item():.2f}")
