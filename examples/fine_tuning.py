"""Correct code that only looks suspicious: frozen modules, accumulated gradients, in-place updates."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
backbone = nn.Sequential(nn.Linear(10, 16), nn.ReLU()).requires_grad_(False)
head = nn.Linear(16, 3)
teacher = copy.deepcopy(head).requires_grad_(False)
optimizer = torch.optim.AdamW(head.parameters(), lr=1e-2)
batches = [(torch.randn(8, 10), torch.randint(3, (8,))) for _ in range(16)]

total = 0.0
for step, (inputs, labels) in enumerate(batches, 1):
    features = backbone(inputs)
    logits = head(features)
    loss = F.cross_entropy(logits, labels) + F.mse_loss(logits, teacher(features))
    (loss / 4).backward()
    total += loss.item()
    if step % 4 == 0:
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            for average, current in zip(teacher.parameters(), head.parameters()):
                average.lerp_(current, 0.1)

print(f"mean loss: {total / len(batches):.2f}")
