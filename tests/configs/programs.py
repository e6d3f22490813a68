"""A Hydra project whose config decides whether it has a bug."""

WORKING = "{_target_: nets.Whole, in_features: 3, out_features: 1}\n"
BROKEN = WORKING.replace("Whole", "Frozen")
TRAIN = """\
import hydra, torch

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    loss = hydra.utils.instantiate(cfg.model)(torch.ones(2, 3)).sum()
    loss.backward()

main()
"""
NETS = """\
from torch import nn

class Whole(nn.Linear):
    pass

class Frozen(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.requires_grad_(False)
"""
FILES = {
    "train.py": TRAIN,
    "nets.py": NETS,
    "conf/config.yaml": "defaults: [model: net]\n",
    "conf/model/net.yaml": WORKING,
}
