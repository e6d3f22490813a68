"""Which hidden units matter most for a prediction? Reads the gradient of an activation."""

import torch
from torch import nn

torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(12, 8), nn.Tanh())
classifier = nn.Linear(8, 3)
patient = torch.randn(1, 12)

hidden = encoder(patient)
score = classifier(hidden).max()
score.backward()

importance = hidden.grad
print("importance of each hidden unit:", importance)
