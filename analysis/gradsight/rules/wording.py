"""Words for nodes and places, shared by findings and explanations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.labels import short_name
from gradsight.trace.paths import alternatives
from gradsight.trace.points import Mode

NO_GRAD_FN: Final = "element 0 of tensors does not require grad and does not have a grad_fn"
MODIFIED: Final = (
    "one of the variables needed for gradient computation has been modified by an inplace operation"
)
WATCH_REFUSALS: Final = {
    "retain_grad": "can't retain_grad on Tensor that has requires_grad=False",
    "register_hook": "cannot register a hook on a tensor that doesn't require gradient",
}
_LONGEST_QUOTE: Final = 40
_CUTS: Final = {
    Cut.DETACH: "{} gives a tensor with no history",
    Cut.DATA: "{} gives the values without their history",
    Cut.NUMBER: "{} gives a Python number, which has no history",
    Cut.ARRAY: "{} gives a numpy array, which has no history",
    Cut.COPY: "{} copies the values and drops their history",
    Cut.DISCRETE: "{} is not differentiable",
    Cut.SAMPLE: "{} draws values with no history",
    Cut.GRADIENT: "{} without `create_graph=True` gives a gradient with no history",
    Cut.CHECKPOINT: "a reentrant {} tracks nothing when none of its inputs requires grad",
}


def quoted(code: Code, span: Span, fallback: str = "this tensor") -> str:
    text = code.text(span)
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE and "\n" not in text and "`" not in text else fallback


def operator_name(node: Node) -> str:
    return node.label if " " in node.label else f"`{short_name(node.label)}`"


def mode_name(mode: Mode) -> str:
    if mode.label == "framework":
        return f"the trainer's `{'inference_mode' if mode.inference else 'no_grad'}`"
    if mode.label == "generate":
        return "the `no_grad` inside `generate`"
    if mode.label == "backward":
        return "a backward pass"
    return f"`{mode.label}(False)`" if mode.label == "set_grad_enabled" else f"`{mode.label or 'no_grad'}`"


def leaving_inference(mode: Mode) -> str:
    """How to get `no_grad`, inside which gradients can be switched on again."""
    if mode.label == "framework":
        return "give the `Trainer` `inference_mode=False`"
    return "use `no_grad` in place of `inference_mode`"


def cut_reason(node: Node) -> str:
    if node.cut is Cut.MODE or node.cut is None:
        return f"{operator_name(node)} runs under {mode_name(node.at.mode)}, so it is not recorded"
    return _CUTS[node.cut].format(operator_name(node))


def maker(node: Node) -> Node:
    """The operation behind a node, looking through joins."""
    if node.origin is not Origin.JOIN:
        return node
    options = alternatives(node)
    return next((option for option in options if option.requires_grad and not option.is_leaf), options[0])


def made_by(node: Node) -> str:
    if node.conversion is not None:
        return f"{node.conversion.change} returns a new tensor"
    return f"{operator_name(node)} makes a non-leaf tensor here"


def allocation_site(tensor: Tensor) -> Span:
    return maker(tensor.created).at.span


def named(tensors: Sequence[Tensor]) -> str:
    """Such as "`net.weight` and 3 more parameters"."""
    first, more = f"`{tensors[0].full_name}`", len(tensors) - 1
    if more == 1:
        return f"{first} and `{tensors[1].full_name}`"
    return f"{first} and {more} more parameters" if more else first
