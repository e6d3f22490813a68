import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16))
        self.regressor = nn.Linear(16, 1)
        self.classifier = nn.Linear(16, 3)

    def forward(self, x):
        features = self.encoder(x)
        return self.regressor(features), self.classifier(features)


model = Tagger()
optimizer = torch.optim.Adam(model.parameters())
inputs, prices, labels = torch.randn(4, 8), torch.randn(4, 1), torch.randint(3, (4,))
for _ in range(3):
    estimate, logits = model(inputs)
    price_loss = F.mse_loss(estimate, prices)
    label_loss = (logits.argmax(1) != labels).float().mean()
    loss = price_loss + 0.5 * label_loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
