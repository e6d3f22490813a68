"""One spelling for each thing that a library exports under several."""

from __future__ import annotations

import re
from functools import cache
from typing import Final

_DTYPES: Final = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
DTYPE_NAMES: Final = frozenset({*_DTYPES.values(), "bfloat16", "bool", "uint8", "int8"})

_REWRITES: Final = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^torch\.nn\.(?:modules\.)?(?:[a-z_]+\.)?(?<!functional\.)(?<!utils\.)([A-Z]\w*)$", r"torch.nn.\1"),
        (r"^torch\.optim\.(?!lr_scheduler|swa_utils)[a-z_]+\.([A-Z]\w*)$", r"torch.optim.\1"),
        (r"^torch\.autograd\.(?:grad_mode\.)?(\w+_grad|set_grad_enabled|inference_mode)$", r"torch.\1"),
        (r"^torch\.autograd\.(?:function|variable)\.(Function|Variable)$", r"torch.autograd.\1"),
        (r"^torch\.(?:cuda\.|cpu\.)?amp\.(?:\w+\.)?GradScaler$", "torch.amp.GradScaler"),
        (r"^torch\.amp\.(?:autocast_mode\.)?autocast$", "torch.autocast"),
        (r"^torch\.utils\.data\.[a-z_]+\.(\w+)$", r"torch.utils.data.\1"),
        (r"^torch\.distributions\.[a-z_]+\.([A-Z]\w*|kl_divergence)$", r"torch.distributions.\1"),
        (r"^torch\.distributed\.(?:_composable\.)?fsdp\.(?:[a-z_]+\.)?(\w+)$", r"torch.distributed.fsdp.\1"),
        (r"^torch\.nn\.utils\.(?:clip_grad|convert_parameters)\.(\w+)$", r"torch.nn.utils.\1"),
        (
            r"^(?:lightning\.(?:pytorch|fabric)|pytorch_lightning|lightning_fabric)\.(?:[a-z_]+\.)*"
            r"([A-Z]\w*|seed_everything|grad_norm|rank_zero_(?:only|debug|info|warn))$",
            r"lightning.\1",
        ),
        (r"^accelerate\.(?:[a-z_]+\.)+(Accelerator|set_seed|get_logger)$", r"accelerate.\1"),
        (
            r"^transformers\.(?:[a-z_0-9]+\.)+"
            r"((?:Seq2Seq)?Trainer|PreTrainedModel|ModelOutput|GenerationMixin|\w+Callback)$",
            r"transformers.\1",
        ),
        (
            r"^peft\.(?:[a-z_]+\.)+(LoraConfig|get_peft_model|inject_adapter_in_model|prepare_\w+)$",
            r"peft.\1",
        ),
        (r"^tqdm\.(?:auto|autonotebook|notebook|std)\.(\w+)$", r"tqdm.\1"),
        (r"^functorch\.(\w+)$", r"torch.func.\1"),
        (r"^typing_extensions\.", "typing."),
        (r"^builtins\.", ""),
        (r"^gymnasium\b", "gym"),
    )
)


@cache
def canonical(name: str) -> str:
    if name.startswith("torch.") and name[6:] in _DTYPES:
        return "torch." + _DTYPES[name[6:]]
    for pattern, replacement in _REWRITES:
        name, count = pattern.subn(replacement, name)
        if count:
            break
    return name
