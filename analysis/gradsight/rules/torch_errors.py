"""torch's error messages about gradients, and the rules that find their causes."""

from __future__ import annotations

from typing import Final

_NO_GRAPH: Final = (
    "graph-cut grad-mode-off everything-frozen checkpoint-no-grad-input missing-create-graph leaf-rebound"
)
# A part of the message that is the same in every version, and the rules, the likeliest first.
_RULES: Final = {
    "does not require grad and does not have a grad_fn": _NO_GRAPH,
    "object has no attribute 'backward'": "graph-cut",
    "backward through the graph a second time": "backward-twice",
    "modified by an inplace operation": "inplace-on-saved step-before-backward",
    "leaf Variable that requires grad is being used in an in-place": "inplace-on-leaf",
    "is a view and is being modified inplace": "inplace-on-view",
    "is a view and its base or another view of its base has been modified": "inplace-on-view",
    "view was created in no_grad mode": "inplace-on-view",
    "grad can be implicitly created only for": "non-scalar-backward",
    "appears to not have been used in the graph": "grad-wrt-bad-input",
    "differentiated Tensors does not require grad": "grad-wrt-bad-input",
    "Can't call numpy() on Tensor that requires grad": "needs-detach",
    "support the deepcopy protocol": "needs-detach",
    "don't support automatic differentiation": "needs-detach",
    "can't optimize a non-leaf Tensor": "non-leaf-to-optimizer",
    "optimizer got an empty parameter list": "everything-frozen unregistered-submodule exhausted-parameters",
    "can't retain_grad on Tensor that has requires_grad=False": "retain-or-hook-misuse grad-mode-off",
    "cannot register a hook on a tensor that doesn't require gradient": "retain-or-hook-misuse grad-mode-off",
    "you can only change requires_grad flags of leaf variables": "invalid-requires-grad",
    "dtype can require gradients": "invalid-requires-grad",
    "Inference tensors cannot be saved for backward": "inference-tensor",
    "Inplace update to inference tensor outside InferenceMode": "inference-tensor",
    "Setting requires_grad=True on inference tensor": "inference-tensor",
    "(torch.nn.Parameter or None expected)": "unregistered-parameter",
    "returned an incorrect number of gradients": "custom-function",
    "returned an invalid gradient at index": "custom-function",
    "Legacy autograd function": "custom-function",
    "save_for_backward can only save variables": "custom-function",
    "has already been called on this optimizer since the last update()": "scaler-order",
    "has already been called since the last update()": "scaler-order",
    "unscale_() is being called after step()": "scaler-order",
    "_scale is None": "scaler-order",
    "No inf checks were recorded": "scaler-order stale-optimizer",
    "Attempting to unscale FP16 gradients": "scaler-half-parameters",
    "Expected to have finished reduction in the prior iteration": "ddp-unused-parameter",
    "Expected to mark a variable ready only once": "ddp-ready-twice",
    "DistributedDataParallel is not needed when a module doesn't have any parameter": "everything-frozen",
    "nan values in its": "nan-gradient non-finite-gradient",
    "grad attribute of a Tensor that is not a leaf Tensor is being accessed": "grad-of-non-leaf",
    "None of the inputs have requires_grad=True": "checkpoint-no-grad-input",
    "derivative for": "",
}
# Python's own errors, which a `.grad` that is None gives, and much else.
_ON_NONE: Final = dict.fromkeys(
    ("'NoneType' object", "and 'NoneType'"), "grad-of-non-leaf grad-never-computed leaf-rebound"
)
FALLBACK: Final = "autograd-error"


def _words(text: str) -> str:
    return " ".join(text.lower().split())


def is_autograd_error(message: str) -> bool:
    return any(_words(phrase) in _words(message) for phrase in _RULES)


def rules_for(text: str) -> list[str]:
    """For a whole message, or for a few words of one."""
    wanted = _words(text)
    known = ((_words(phrase), rules) for phrase, rules in (_RULES | _ON_NONE).items())
    matching = (rules for phrase, rules in known if phrase in wanted or wanted in phrase)
    return list(dict.fromkeys(name for rules in matching for name in rules.split() or [FALLBACK]))
