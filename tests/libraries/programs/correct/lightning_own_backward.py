import torch
from torch import nn
import lightning as L

batches = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=2)
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1)
    def training_step(self, batch, index):
        self.pending = self.net(batch).pow(2).mean()
        return self.pending.detach()
    def backward(self, loss):
        self.pending.backward()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
L.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1).fit(Model(), batches)
