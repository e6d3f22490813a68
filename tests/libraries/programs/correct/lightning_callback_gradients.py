import torch
from torch import nn
import lightning as L

batches = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=2)
class Enable(L.Callback):
    def on_validation_batch_start(self, *args, **kwargs):
        torch.set_grad_enabled(True)
class Energy(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1)
    def validation_step(self, batch, index):
        x = batch.clone().requires_grad_()
        (slope,) = torch.autograd.grad(self.net(x).sum(), x)
        self.log("slope", slope.norm())
L.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, callbacks=[Enable()], inference_mode=False).validate(Energy(), batches)
