import lightning as L
import torch
import torch.nn.functional as F
from torch import nn


class Classifier(L.LightningModule):
    def __init__(self, activation):
        super().__init__()
        self.activation = getattr(F, activation)
        self.stem = nn.Linear(8, 16).requires_grad_(False)
        self.backbone = nn.Sequential(nn.Linear(16, 32), nn.Linear(32, 16))
        self.head = nn.Linear(16, 3)

    def training_step(self, batch):
        inputs, labels = batch
        hidden = self.backbone(self.stem(inputs))
        features = self.activation(hidden)
        logits = self.head(features)
        loss = F.cross_entropy(logits, labels)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.backbone.parameters())
