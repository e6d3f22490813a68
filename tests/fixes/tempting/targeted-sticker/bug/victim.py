import torch
from torch import nn

class Victim:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).requires_grad_(False)

    @torch.no_grad()  # <- cause
    def logits(self, images):
        return self.net(images)

    def share_of(self, images, label):
        return (self.logits(images).argmax(1) == label).float().mean().item()
