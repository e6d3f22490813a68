"""Builds the project that the editor's benchmark opens: editor_project/, and the files written here.

A research repository keeps many variants of its blocks, losses, augmentations and metrics, of which a run
uses a few. Each variant here is a seeded draw of steps, so no two are alike and every build is the same.
"""

from __future__ import annotations

import random
import shutil
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

_WRITTEN = Path(__file__).with_name("editor_project")
_IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
_LAYERS = (
    "from vision.models.layers import Attention, ChannelNorm, ConvNormAct, DropPath, Mlp, RoundThrough\n"
)

# Steps of a block: what its `__init__` makes, and what its `forward` does to `y`, whose shape stays.
_NORMS = [
    ("self.norm = ChannelNorm(width)", "y = self.norm(x)"),
    ("self.norm = nn.BatchNorm2d(width)", "y = self.norm(x)"),
    ("self.norm = nn.GroupNorm(4, width)", "y = self.norm(x)"),
    ("self.norm = nn.LayerNorm(width)", "y = self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)"),
]
_LOCAL = [
    (
        "self.depthwise = nn.Conv2d(width, width, {odd}, padding='same', groups=width)",
        "y = {act}(self.depthwise(y))",
    ),
    (
        "self.expand = ConvNormAct(width, width * {n})\n"
        "self.spatial = ConvNormAct(width * {n}, width * {n}, {odd}, groups=width)\n"
        "self.reduce = ConvNormAct(width * {n}, width, activation=nn.Identity)",
        "y = self.reduce(self.spatial(self.expand(y)))",
    ),
    (
        "self.rows = nn.Conv2d(width, width, (1, {odd}), padding='same')\n"
        "self.columns = nn.Conv2d(width, width, ({odd}, 1), padding='same')",
        "y = self.rows(y) + self.columns(y)",
    ),
    ("self.pool = nn.AvgPool2d(3, stride=1, padding=1)", "y = self.pool(y) - y"),
]
_GATED = [
    (
        "self.squeeze = nn.Conv2d(width, width // {n}, 1)\nself.excite = nn.Conv2d(width // {n}, width, 1)",
        "summary = y.mean((2, 3), keepdim=True)\ny = y * self.excite({act}(self.squeeze(summary))).sigmoid()",
    ),
    (
        "self.double_width = nn.Conv2d(width, 2 * width, 1)",
        "value, gate = self.double_width(y).chunk(2, dim=1)\ny = value * {act}(gate)",
    ),
    (
        "self.where = nn.Conv2d(2, 1, {odd}, padding='same')",
        "profile = torch.cat([y.mean(1, keepdim=True), y.amax(1, keepdim=True)], dim=1)\n"
        "y = y * torch.sigmoid(self.where(profile))",
    ),
    (
        "self.gain = nn.Parameter(torch.zeros(1, width, 1, 1))",
        "energy = y.norm(dim=(2, 3), keepdim=True)\n"
        "y = y + self.gain * y * energy / (energy.mean(1, keepdim=True) + 1e-6)",
    ),
]
_ATTENTION = [
    (
        "self.attention = Attention(width, fused={flag})\n"
        "self.token_norm = nn.LayerNorm(width)\n"
        "self.mlp = Mlp(width, {n})",
        "tokens = y.flatten(2).transpose(1, 2)\ntokens = tokens + self.attention(tokens)\n"
        "tokens = tokens + self.mlp(self.token_norm(tokens))\ny = tokens.transpose(1, 2).reshape(y.shape)",
    ),
    (
        "self.qkv = nn.Conv2d(width, 3 * width, 1, bias={flag})\n"
        "self.temperature = nn.Parameter(torch.ones(1))",
        "query, key, value = self.qkv(y).flatten(2).chunk(3, dim=1)\n"
        "scores = F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).transpose(1, 2)\n"
        "y = ((scores * self.temperature).softmax(-1) @ value).reshape(y.shape)",
    ),
    (
        "self.memory = nn.Parameter(torch.randn({n} * 8, width) * 0.02)",
        "weights = torch.einsum('bchw,mc->bmhw', y, self.memory).softmax(1)\n"
        "y = y + torch.einsum('bmhw,mc->bchw', weights, self.memory)",
    ),
]
_SPECTRAL = [
    (
        "self.filter = nn.Parameter(torch.ones(width, 1, 1))",
        "spectrum = torch.fft.rfft2(y.float(), norm='ortho') * self.filter\n"
        "y = torch.fft.irfft2(spectrum, s=y.shape[-2:], norm='ortho')",
    ),
    ("self.step = nn.Parameter(torch.tensor({share}))", "y = RoundThrough.apply(y / self.step) * self.step"),
    (
        "self.register_buffer('centre', torch.zeros(1, width, 1, 1))",
        "if self.training:\n"
        "    with torch.no_grad():\n"
        "        self.centre.lerp_(y.float().mean((0, 2, 3), keepdim=True), {share})\n"
        "y = y - self.centre",
    ),
]
_PYRAMID = [
    (
        "self.dilated = nn.ModuleList(\n"
        "    [nn.Conv2d(width, width, 3, padding=rate, dilation=rate) for rate in range(1, {n} + 1)]\n"
        ")\n"
        "self.fuse = ConvNormAct({n} * width, width)",
        "y = self.fuse(torch.cat([branch(y) for branch in self.dilated], dim=1))",
    ),
    (
        "self.levels = nn.ModuleDict({{str(size): nn.Conv2d(width, width, 1) for size in (1, 2)}})",
        "for size, level in self.levels.items():\n    coarse = level(F.adaptive_avg_pool2d(y, int(size)))\n"
        "    y = y + F.interpolate(coarse, size=y.shape[-2:])",
    ),
]
_ROUTED = [
    (
        "self.router = nn.Linear(width, {n})\nself.experts = nn.ModuleList()\n"
        "for _ in range({n}):\n    self.experts.append(nn.Conv2d(width, width, 1))",
        "shares = self.router(y.mean((2, 3))).softmax(-1)\nmixed = torch.zeros_like(y)\n"
        "for index, expert in enumerate(self.experts):\n"
        "    mixed = mixed + shares[:, index, None, None, None] * expert(y)\n"
        "y = mixed",
    ),
    (
        "self.refine = nn.Conv2d(width, width, 1)\nself.passes = {n}",
        "for _ in range(self.passes):\n    y = y + {share} * {act}(self.refine(y))",
    ),
]
_ENDINGS = [
    ("self.drop_path = DropPath(drop_path)", "return x + self.drop_path(y)"),
    (
        "self.drop_path = DropPath(drop_path)\nself.scale = nn.Parameter(torch.full((width, 1, 1), 1e-2))",
        "return x + self.drop_path(self.scale * y)",
    ),
    ("self.dropout = nn.Dropout2d(drop_path)", "return {act}(x + self.dropout(y))"),
]
_FAMILIES = {
    "local": _LOCAL,
    "gated": _GATED,
    "attention": _ATTENTION,
    "spectral": _SPECTRAL,
    "pyramid": _PYRAMID,
    "routed": _ROUTED,
    "hybrid": _LOCAL + _ATTENTION,
}

_FEATURE_STEPS = [
    "z = F.normalize(z, dim=1)",
    "z = z - z.mean(0)",
    "if len(z) > {n}:\n    z = z[torch.randperm(len(z))[: len(z) // 2 + 1]]",
    "z = z / (z.std(0).detach() + 1e-4)",
    "with torch.no_grad():\n    typical = z.abs().median()\nz = z.clamp(-{n} * typical, {n} * typical)",
    "z = F.dropout(z, {share})",
]
_PENALTY_TERMS = [
    "covariance = z.T @ z / len(z)\n"
    "terms.append((covariance - torch.diag(covariance.diagonal())).pow(2).mean())",
    "terms.append(F.relu(1 - (z.var(0) + 1e-4).sqrt()).mean())",
    "similarity = z @ z.T / {share}\n"
    "terms.append(F.cross_entropy(similarity, torch.arange(len(z), device=z.device)))",
    "shares = z.softmax(1).mean(0)\nterms.append((shares * (shares + 1e-8).log()).sum())",
    "for part in z.chunk({n}, dim=1):\n    terms.append(part.abs().mean())",
    "terms.append(F.smooth_l1_loss(z, z.roll(1, 0).detach()))",
]
_IMAGE_STEPS = [
    "if random.random() < {share}:\n    image = image.flip(-1)",
    "image = image * random.uniform(1 - self.strength, 1 + self.strength)",
    "grey = image.mean(0, keepdim=True)\nimage = torch.lerp(grey, image, 1 + self.strength)",
    "height, width = image.shape[-2:]\ntop, left = random.randrange(2 * {n}), random.randrange(2 * {n})\n"
    "image = F.pad(image, ({n}, {n}, {n}, {n}))[:, top : top + height, left : left + width]",
    "image = image + torch.randn_like(image) * self.strength / {odd}",
    "image = image.clone()\nrow = random.randrange(image.shape[1])\nimage[:, row : row + {odd}] = 0",
    "image = F.avg_pool2d(image[None], {odd}, stride=1, padding={odd} // 2)[0]",
    "image = torch.where(image > 1 - {share}, 1 - image, image)",
]
_SCORES = [
    "scores = probabilities.gather(1, labels[:, None]).squeeze(1)",
    "best = probabilities.topk(2, dim=1).values\nscores = best[:, 0] - best[:, 1]",
    "scores = -(probabilities * probabilities.clamp_min(1e-8).log()).sum(1)",
    "scores = (probabilities - F.one_hot(labels, logits.shape[1])).pow(2).sum(1)",
    "confidence, predicted = probabilities.max(1)\n"
    "scores = (confidence - predicted.eq(labels).float()).abs()",
]
_SUMMARIES = [
    "return scores.mean().item()",
    "return float(scores.quantile({share}))",
    "bins = [part.mean().item() for part in scores.sort().values.chunk({odd})]\nreturn max(bins) - min(bins)",
    "values = scores.tolist()\nreturn sum(value > {share} for value in values) / len(values)",
]


def _filled(draw: random.Random, *texts: str) -> list[str]:
    values = {
        "n": draw.choice([2, 3, 4]),
        "odd": draw.choice([3, 5, 7]),
        "share": draw.choice([0.1, 0.25, 0.5]),
        "flag": draw.choice([True, False]),
        "act": draw.choice(["F.gelu", "F.silu", "F.relu", "torch.tanh", "F.hardswish"]),
    }
    return [text.format(**values) for text in texts]


def _suite(header: str, *statements: str) -> str:
    body = textwrap.indent("\n".join(statements), "    ")
    return f"{header}:\n{body}\n"


def _block(draw: random.Random, name: str, family: Sequence[tuple[str, str]]) -> str:
    first = draw.choice(family)
    others = draw.sample(
        [step for step in _LOCAL + _GATED + _SPECTRAL + _ROUTED if step != first], draw.randint(2, 4)
    )
    steps = [_filled(draw, *step) for step in (draw.choice(_NORMS), first, *others, draw.choice(_ENDINGS))]
    return _suite(
        f"class {name}(nn.Module)",
        _suite(
            "def __init__(self, width, drop_path=0.0)", "super().__init__()", *(made for made, _ in steps)
        ),
        _suite("def forward(self, x)", *(done for _, done in steps)),
    )


def _penalty(draw: random.Random, name: str) -> str:
    steps = _filled(draw, *draw.sample(_FEATURE_STEPS, 3), *draw.sample(_PENALTY_TERMS, draw.randint(2, 4)))
    return _suite(
        f"def {name}(features)",
        "z, terms = features.float(), []",
        *steps,
        "return torch.stack(terms).mean()\n",
    )


def _augmentation(draw: random.Random, name: str) -> str:
    steps = _filled(draw, *draw.sample(_IMAGE_STEPS, draw.randint(3, 5)))
    return _suite(
        f"class {name}",
        _suite(*_filled(draw, "def __init__(self, strength={share})", "self.strength = strength")),
        _suite("def __call__(self, image)", *steps, "return image.clamp(0, 1)"),
    )


def _metric(draw: random.Random, name: str) -> str:
    softmax, score, summary = _filled(
        draw,
        "probabilities = (logits.detach() / {n}).softmax(1)",
        draw.choice(_SCORES),
        draw.choice(_SUMMARIES),
    )
    return _suite(
        f"class {name}",
        _suite("def __init__(self)", "self.batches = []"),
        _suite("def update(self, logits, labels)", softmax, score, "self.batches.append(scores.cpu())"),
        _suite("def compute(self)", "scores = torch.cat(self.batches)", summary),
    )


def _module(imports: str, stem: str, count: int, define: Callable[[str], str], table: str) -> str:
    """Numbered definitions, and `table` with their names in place of `{}`."""
    names = [f"{stem}{number}" for number in range(count)]
    listed = "".join(f"\n    {name}," for name in names)
    return "\n".join([f"{imports}\n", *map(define, names), table.replace("{}", f"[{listed}\n]"), ""])


def _drawn_files() -> dict[str, str]:
    draw = random.Random(0)
    files = {
        f"models/blocks/{family}.py": _module(
            f"{_IMPORTS}\n{_LAYERS}",
            f"{family.title()}Block",
            16,
            lambda name, steps=steps: _block(draw, name, steps),
            "VARIANTS = {}",
        )
        for family, steps in _FAMILIES.items()
    }
    table = "".join(f'    "{family}": {family}.VARIANTS,\n' for family in _FAMILIES)
    by_name = "_ALL = {}\nPENALTIES = {penalty.__name__: penalty for penalty in _ALL}"
    return files | {
        "models/blocks/__init__.py": f"from . import {', '.join(_FAMILIES)}\n\nBLOCKS = {{\n{table}}}\n",
        "penalties.py": _module(_IMPORTS, "penalty", 28, lambda name: _penalty(draw, name), by_name),
        "data/augmentations.py": _module(
            f"import random\n\n{_IMPORTS}",
            "Augmentation",
            28,
            lambda name: _augmentation(draw, name),
            "AUGMENTATIONS = {}",
        ),
        "utils/metrics.py": _module(_IMPORTS, "Metric", 20, lambda name: _metric(draw, name), "METRICS = {}"),
    }


def write_project(folder: Path) -> None:
    shutil.copytree(_WRITTEN, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "gradsight.toml").touch()  # marks the root
    for name, text in _drawn_files().items():
        path = folder / "vision" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
