"""Lightning's callbacks that freeze and unfreeze parts of a module."""

import torch
from gradsight.modelling import held_parameters, is_certain, is_known, library_class, not_followed


def _roots(modules):
    if is_known(modules) and not isinstance(modules, torch.nn.Module):
        return [root for member in modules for root in _roots(member)]
    return [modules]


def _batch_norms(root):
    kinds = torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d, torch.nn.SyncBatchNorm
    return [member for member in root.modules() if isinstance(member, kinds)]


@library_class("lightning.BaseFinetuning", "lightning.Callback")
class BaseFinetuning:
    def __init__(self):
        pass

    def setup(self, trainer, pl_module, stage):
        self.freeze_before_training(pl_module)

    def on_train_epoch_start(self, trainer, pl_module):
        for index, optimizer in enumerate(trainer.optimizers):
            self.finetune_function(pl_module, trainer.current_epoch, optimizer, index)

    @staticmethod
    def make_trainable(modules):
        for root in _roots(modules):
            root.requires_grad_(True)

    @staticmethod
    def freeze(modules, train_bn=True):
        for root in _roots(modules):
            root.requires_grad_(False)
            if train_bn:
                for member in _batch_norms(root):
                    member.requires_grad_(True)

    @staticmethod
    def filter_params(modules, train_bn=True, requires_grad=True):
        if not is_certain(train_bn):
            return not_followed("`filter_params` leaves out some layers", modules)
        return [p for root in _roots(modules) for p in root.parameters() if p.requires_grad == requires_grad]

    @staticmethod
    def unfreeze_and_add_param_group(modules, optimizer, lr=None, initial_denom_lr=10.0, train_bn=True):
        BaseFinetuning.make_trainable(modules)
        held = held_parameters(optimizer)
        added = [
            p for root in _roots(modules) for p in root.parameters() if not any(p is one for one in held)
        ]
        if added:
            optimizer.add_param_group({"params": added})


@library_class("lightning.BackboneFinetuning")
class BackboneFinetuning(BaseFinetuning):
    def __init__(self, unfreeze_backbone_at_epoch=10, *args, **kwargs):
        self.unfreeze_backbone_at_epoch = unfreeze_backbone_at_epoch

    def freeze_before_training(self, pl_module):
        self.freeze(pl_module.backbone)

    def finetune_function(self, pl_module, epoch, optimizer, *args):
        if epoch == self.unfreeze_backbone_at_epoch:
            self.unfreeze_and_add_param_group(pl_module.backbone, optimizer)
