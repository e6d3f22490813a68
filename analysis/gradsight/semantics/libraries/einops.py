"""einops, whose operations are differentiable in each tensor that they are given."""

from __future__ import annotations

from gradsight.domain.values import Instance
from gradsight.semantics.nn.modules import initialise
from gradsight.semantics.registry import MODULE, declare_class, method
from gradsight.semantics.tensors.differentiable import apply_differentiable, differentiable

for _stem in ("rearrange", "reduce", "repeat"):
    differentiable(f"einops.{_stem}", operands=1)
differentiable("einops.einsum")

for _layer in ("einops.layers.torch.Rearrange", "einops.layers.torch.Reduce"):
    declare_class(_layer, MODULE)
    method(Instance, _layer, "__init__")(initialise)
    method(Instance, _layer, "forward")(
        lambda cx, module, arguments: apply_differentiable(cx, module.cls.name, arguments.positional)
    )
