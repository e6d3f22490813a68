"""A mixture of experts whose loss falls, although its router never learns. Try `gradsight run` on it."""

import torch
import torch.nn.functional as F
from torch import nn


class Mixture(nn.Module):
    def __init__(self, width, experts):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(10, width), nn.GELU())
        self.router = nn.Linear(width, experts)
        self.experts = nn.ModuleList(nn.Linear(width, 3) for _ in range(experts))

    def forward(self, inputs):
        features = self.encoder(inputs)
        choice = self.router(features).argmax(dim=1)
        outputs = torch.stack([expert(features) for expert in self.experts], dim=1)
        return outputs[torch.arange(len(inputs)), choice]


torch.manual_seed(0)
model = Mixture(width=16, experts=2)
model.encoder.requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
inputs, labels = torch.randn(64, 10), torch.randint(3, (64,))

for step in range(20):
    loss = F.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
