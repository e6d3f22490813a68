import torch
from torch import nn
import torch.nn.functional as F
import lightning as L

batches = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=2)
class Model(L.LightningModule):
    def __init__(self, loss_fn=F.mse_loss, activation=torch.tanh):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Linear(4, 4)
    def training_step(self, batch, index):
        hidden = self.hparams.activation(self.net(batch))
        return self.hparams.loss_fn(hidden, batch) + torch.mean(hidden)
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
L.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1).fit(Model(), batches)
