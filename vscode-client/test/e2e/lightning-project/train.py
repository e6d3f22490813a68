import sys

import lightning as L
import torch
from module import Classifier
from torch.utils.data import DataLoader, TensorDataset

data = TensorDataset(torch.randn(256, 8), torch.randint(3, (256,)))
model = Classifier(activation=sys.argv[1])
trainer = L.Trainer(max_epochs=2, logger=False)
trainer.fit(model, DataLoader(data, batch_size=16))
