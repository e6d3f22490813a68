"""Weight averaging, from `torch.optim.swa_utils`."""

from gradsight.semantics.registry import declare_model

declare_model("averaging", "torch.optim.swa_utils.AveragedModel", "torch.optim.swa_utils.update_bn")
