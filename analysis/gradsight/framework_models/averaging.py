"""torch's `AveragedModel`, which keeps a running average in a copy of a model."""

import copy

import torch
from gradsight.modelling import library_class


@library_class("torch.optim.swa_utils.AveragedModel")
class AveragedModel(torch.nn.Module):
    def __init__(self, model, device=None, avg_fn=None, multi_avg_fn=None, use_buffers=False):
        super().__init__()
        self.module = copy.deepcopy(model)
        if device is not None:
            self.module = self.module.to(device)
        self.register_buffer("n_averaged", torch.tensor(0))

    def forward(self, *args, **kwargs):
        return self.module(*args, **kwargs)

    def update_parameters(self, model):
        pass


def update_bn(loader, model, device=None):
    pass
