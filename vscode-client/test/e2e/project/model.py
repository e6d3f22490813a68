import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16))
        self.head = nn.Linear(16, 3)
        self.router = nn.Linear(16, 4)

    def forward(self, inputs):
        features = self.encoder(inputs)
        return self.head(features), self.router(features)


def balance(scores):
    choices = torch.argmax(scores, dim=1)
    return choices.float().var()
