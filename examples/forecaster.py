"""Predicts the next value of a long signal, a chunk at a time, keeping the GRU's state between chunks."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
signal = torch.sin(torch.arange(401) / 5).unsqueeze(1)
gru, head = nn.GRU(1, 16), nn.Linear(16, 1)
optimizer = torch.optim.Adam([*gru.parameters(), *head.parameters()], lr=1e-2)

state = torch.zeros(1, 16)
for start in range(0, 400, 20):
    outputs, state = gru(signal[start : start + 20], state)
    loss = F.mse_loss(head(outputs), signal[start + 1 : start + 21])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss: {loss.item():.3f}")
