import torch
import torch.nn.functional as F
from torch import nn

from vision.penalties import PENALTIES


def soft_cross_entropy(logits, targets, smoothing=0.0):
    targets = targets * (1 - smoothing) + smoothing / targets.shape[-1]
    return torch.sum(-targets * F.log_softmax(logits, dim=-1), dim=-1).mean()


def distillation(student, teacher, temperature):
    student = F.log_softmax(student / temperature, dim=-1)
    teacher = F.log_softmax(teacher / temperature, dim=-1)
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True) * temperature**2


class Criterion(nn.Module):
    """Gives each term of the loss by name."""

    def __init__(self, args, teacher=None):
        super().__init__()
        self.args = args
        self.teacher = teacher
        self.penalty = PENALTIES[args.penalty] if args.penalty_weight > 0 else None

    def forward(self, images, outputs, targets):
        args = self.args
        terms = {"classification": soft_cross_entropy(outputs["logits"], targets, args.smoothing)}
        if "auxiliary" in outputs:
            terms["auxiliary"] = args.auxiliary_weight * soft_cross_entropy(outputs["auxiliary"], targets)
        if self.penalty is not None:
            terms["penalty"] = args.penalty_weight * self.penalty(outputs["features"])
        if self.teacher is not None:
            with torch.no_grad():
                taught = self.teacher(images)["logits"]
            terms["distillation"] = distillation(outputs["logits"], taught, args.temperature)
        return terms
