"""Gradient bugs to plant in a copy of timm, which show whether speed has been bought with findings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.command import Row


@dataclass(frozen=True)
class Bug:
    """The first `old` in `file` becomes `new`. Both are within one line, so no other line moves."""

    rule: str
    file: str
    old: str
    new: str
    reach: int = 0  # how many lines away the finding may stand, where the edit breaks a neighbouring line


BUGS = (
    Bug(
        "unregistered-parameter",
        "models/cait.py",
        "nn.Parameter(init_values * ",
        "init_values * nn.Parameter(",
    ),
    Bug(
        "unregistered-parameter",
        "models/pit.py",
        "self.num_tokens, embed_dim, **dd))",
        "self.num_tokens, embed_dim, **dd)).cuda()",
    ),
    Bug("unregistered-parameter", "models/mlp_mixer.py", "dim), **dd))", "dim), dtype=dtype)).to(device)"),
    Bug(
        "unregistered-parameter",
        "models/deit.py",
        "nn.Parameter(torch.empty(1, 1, self.embed_dim, **dd))",
        "torch.empty(1, 1, self.embed_dim, requires_grad=True, **dd)",
    ),
    Bug(
        "unregistered-submodule",
        "models/twins.py",
        "self.patch_embeds = nn.ModuleList()",
        "self.patch_embeds = []",
    ),
    Bug("unregistered-submodule", "models/coat.py", "conv_list = nn.ModuleList()", "conv_list = []"),
    Bug(
        "unregistered-submodule",
        "models/xcit.py",
        "cls_attn_blocks = nn.ModuleList(",
        "cls_attn_blocks = list(",
    ),
    Bug(
        "layer-built-in-forward",
        "layers/mlp.py",
        "self.fc2(x)",
        "nn.Linear(x.shape[-1], self.fc2.out_features)(x)",
    ),
    Bug(
        "layer-built-in-forward",
        "layers/squeeze_excite.py",
        "self.bn(x_se)",
        "nn.BatchNorm2d(x_se.shape[1])(x_se)",
    ),
    Bug(
        "inplace-on-leaf",
        "layers/layer_scale.py",
        "torch.nn.init.constant_(self.gamma, ",
        "self.gamma.fill_(",
    ),
    Bug("inplace-on-leaf", "layers/grn.py", "self.weight.view(", "self.weight.clamp_(min=0).view("),
    Bug("inplace-on-saved", "layers/squeeze_excite.py", "self.gate(x_se)", "x_se.sigmoid().mul_(2)"),
    Bug("needs-detach", "layers/grn.py", "self.bias.view(", "torch.tensor(self.bias.numpy()).view("),
    Bug("freeze-ineffective", "utils/model.py", "p.requires_grad =", "p.require_grad ="),
    Bug("freeze-ineffective", "task/distillation.py", "param.requires_grad =", "param.requires_grad_ ="),
    Bug("no-grad-ineffective", "optim/lars.py", "@torch.no_grad()", "torch.no_grad()"),
    Bug(
        "custom-function",
        "layers/activations_me.py",
        "return swish_bwd(x, grad_output)",
        "return swish_bwd(x, grad_output), grad_output",
    ),
    Bug("update-missing", "utils/cuda.py", "optimizer.step()", "optimizer.zero_grad"),
    Bug("graph-cut", "loss/binary_cross_entropy.py", "return loss", "return torch.tensor([loss]).sum()"),
    Bug(
        "graph-cut-masked",
        "loss/cross_entropy.py",
        "torch.sum(-target * F.log_softmax(x, dim=-1), dim=-1)",
        "torch.sum(-target * F.log_softmax(x, dim=-1), dim=-1).detach().requires_grad_()",
    ),
)


def plant(package: Path, bugs: Iterable[Bug]) -> dict[Bug, int]:
    """Edits the package, and gives the line of each bug."""
    lines = {}
    for bug in bugs:
        path = package / bug.file
        before, found, after = path.read_text(encoding="utf-8").partition(bug.old)
        if not found:
            raise LookupError(f"{path} has no `{bug.old}`")
        path.write_text(before + bug.new + after, encoding="utf-8")
        lines[bug] = before.count("\n") + 1
    return lines


def is_caught(bug: Bug, file: str, line: int, alarms: Sequence[Row]) -> bool:
    """By an error or warning of the bug's rule that stands on the edit or points to it."""
    return any(
        place["path"] == file and abs(place["line"] - line) <= bug.reach
        for alarm in alarms
        if alarm["rule"] == bug.rule
        for place in (alarm, *alarm["related"])
    )
