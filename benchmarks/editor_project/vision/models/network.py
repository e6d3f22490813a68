import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from vision.models.layers import AttentionPool, ChannelNorm, ConvNormAct


class Stem(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.first = ConvNormAct(channels, width // 2, 3, stride=2)
        self.second = ConvNormAct(width // 2, width, 3)
        self.position = nn.Parameter(torch.zeros(1, width, 16, 16))

    def forward(self, images):
        x = self.second(self.first(images))
        position = self.position
        if position.shape[-2:] != x.shape[-2:]:
            position = F.interpolate(position, size=x.shape[-2:], mode="bicubic")
        return x + position


class Stage(nn.Module):
    def __init__(self, block, before, width, rates, checkpointing):
        super().__init__()
        self.checkpointing = checkpointing
        self.shrink = nn.Identity()
        if before != width:
            self.shrink = nn.Sequential(ChannelNorm(before), nn.Conv2d(before, width, 2, stride=2))
        self.blocks = nn.ModuleList([block(width, drop_path=rate) for rate in rates])

    def forward(self, x):
        x = self.shrink(x)
        for block in self.blocks:
            x = (
                checkpoint(block, x, use_reentrant=False)
                if self.checkpointing and self.training
                else block(x)
            )
        return x


class Network(nn.Module):
    """Stages that each halve the resolution, with a second classifier before the last."""

    def __init__(
        self, stages, classes, width, pool="attention", dropout=0.0, drop_path=0.0, checkpointing=False
    ):
        super().__init__()
        self.pool = pool
        self.stem = Stem(3, width)
        self.stages = nn.ModuleList()
        total, done = sum(depth for _, depth in stages), 0
        widths = [width]
        for index, (block, depth) in enumerate(stages):
            rates = [drop_path * (done + number) / total for number in range(depth)]
            widths.append(width * 2**index)
            self.stages.append(Stage(block, widths[-2], widths[-1], rates, checkpointing))
            done += depth
        self.norm = ChannelNorm(widths[-1])
        self.attention_pool = AttentionPool(widths[-1]) if pool == "attention" else None
        self.project = nn.Linear(widths[-1], widths[-1])
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(widths[-1], classes)
        self.auxiliary_head = nn.Linear(widths[-2], classes)
        self.apply(self._initialise)

    def _initialise(self, module):
        if isinstance(module, (nn.Conv2d, nn.Linear)):
            nn.init.trunc_normal_(module.weight, std=0.02)
            if module.bias is not None:
                nn.init.zeros_(module.bias)

    def freeze_stages(self, count):
        for stage in self.stages[:count]:
            for parameter in stage.parameters():
                parameter.requires_grad = False

    def forward(self, images):
        x = self.stem(images)
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        x = self.norm(x)
        if self.attention_pool is not None:
            pooled = self.attention_pool(x)
        elif self.pool == "max":
            pooled = x.amax((2, 3))
        else:
            pooled = x.mean((2, 3))
        features = self.project(pooled).tanh()
        outputs = {"features": features, "logits": self.head(self.dropout(features))}
        if self.training:
            outputs["auxiliary"] = self.auxiliary_head(maps[-2].mean((2, 3)))
        return outputs
