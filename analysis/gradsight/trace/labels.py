"""Names that producers put in a trace and that its readers look for."""

from __future__ import annotations

from typing import Final

MODULE: Final = "torch.nn.Module"
OPTIMIZER: Final = "torch.optim.Optimizer"
SCALE: Final = "torch.amp.GradScaler.scale"
BACKWARD_HOOK: Final = "torch.nn.Module.register_full_backward_hook"
CONTAINERS: Final = frozenset(
    f"torch.nn.{name}"
    for name in ("Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
)
PEFT: Final = "PEFT"  # as `Frame.framework`
TRANSFORMERS: Final = "transformers"
MODELLED: Final = "modelled"  # marks a symbolic module whose parts and forward pass gradsight has a model of
LOSS_ENDINGS: Final = ("loss", "Loss", "cross_entropy", "_with_logits", "kl_div")
HANDED: Final = "handed"  # marks an object that was itself an argument of a call that is not followed

_SYMBOLS: Final = {
    "add": "+",
    "sub": "-",
    "neg": "-",
    "pos": "+",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "invert": "~",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
    "getitem": "[...]",
    "setitem": "[...] =",
    "iter": "iteration",
}


def short_name(label: str) -> str:
    """As a reader would write it: `.mean()`, `torch.stack`, `F.relu`, `nn.Linear`, `*`."""
    if label.startswith("torch.Tensor."):
        name = label[13:]
        if name.startswith("__"):
            stem = name.strip("_")
            if stem[0] == "i" and stem[1:] in _SYMBOLS:
                return _SYMBOLS[stem[1:]] + "="
            return _SYMBOLS.get(stem) or _SYMBOLS.get(stem[1:]) or stem
        return f".{name}" if name in ("data", "T", "mT", "H", "real", "imag", "grad") else f".{name}()"
    return label.replace("torch.nn.functional.", "F.").replace("torch.nn.", "nn.").replace("numpy.", "np.")
