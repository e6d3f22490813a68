import torch
from torch import nn
import lightning as L

batches = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=2)
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1)
    def training_step(self, batch, index):
        loss = self.net(batch).pow(2).mean()
        self.optimizers().zero_grad()
        self.manual_backward(loss)
        self.optimizers().step()
        return loss
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
model = Model()
model.automatic_optimization = False
L.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1).fit(model, batches)
