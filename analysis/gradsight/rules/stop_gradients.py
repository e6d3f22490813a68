"""The operands that a loss takes as constants by design, so that a cut before them is no mistake."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from enum import Enum
from typing import Final, NamedTuple

from gradsight.trace.graph import Cut, Node, Origin, operator_of
from gradsight.trace.paths import ancestry


class Role(Enum):
    """Why a loss takes a value as a constant. The text completes "what is cut is"."""

    TARGET = "the target of a loss"
    WEIGHT = "the weight of a log-probability"
    SAMPLE = "a sample that `log_prob` scores"
    INDEX = "an index or a mask"
    UNTRAINED = "computed from nothing that the next step trains"


class Order(Enum):
    """What the order of a comparison's operands says about which is the target."""

    FIXED = "fixed"  # swapping them gives another loss
    USUAL = "usual"  # torch names the second the target, but people swap them, as nothing changes
    ANY = "any"


class Comparison(NamedTuple):
    node: Node
    first: Node
    second: Node
    order: Order
    is_similarity: bool = False  # as between two towers that both train


Edge = tuple[Node, Node]  # a consumer and one of its inputs

_FIXED: Final = frozenset(
    "cross_entropy CrossEntropyLoss nll_loss NLLLoss binary_cross_entropy BCELoss "
    "binary_cross_entropy_with_logits BCEWithLogitsLoss poisson_nll_loss PoissonNLLLoss "
    "gaussian_nll_loss GaussianNLLLoss".split()
)
# A reverse KL has the trained side second.
_USUAL: Final = frozenset(
    "mse_loss MSELoss l1_loss L1Loss smooth_l1_loss SmoothL1Loss huber_loss HuberLoss "
    "kl_div KLDivLoss".split()
)
_SIMILARITIES: Final = frozenset(
    "cosine_similarity CosineSimilarity pairwise_distance PairwiseDistance dist cdist".split()
)
_MAGNITUDES: Final = frozenset({"pow", "square", "abs", "norm", "vector_norm"})
_INDEXED: Final = frozenset(
    "getitem gather take_along_dim index_select masked_fill masked_select embedding Embedding".split()
)
_LOGS: Final = ("log_prob", "log_softmax")
_PROBABILITIES: Final = ("softmax", "Softmax", "sigmoid", "Sigmoid")
# These pass a value on with the same meaning.
_CARRIERS: Final = frozenset(
    "view reshape squeeze unsqueeze flatten expand expand_as view_as contiguous clone to float double cpu "
    "cuda detach data item tensor as_tensor stack cat neg clamp getitem gather".split()
)


def is_loss_function(label: str) -> bool:
    """Whether this qualified name is one of torch's loss functions or loss classes."""
    return label.startswith("torch.nn.") and (
        label.endswith(("loss", "Loss")) or operator_of(label) in _FIXED | _USUAL
    )


def producers(node: Node, also: Collection[str] = ()) -> Iterator[Node]:
    """The operations that computed this value, looking through reshapes, copies and those in `also`."""

    def carries(step: Node) -> bool:
        return step.origin is Origin.JOIN or step.operator in _CARRIERS or step.operator in also

    def follow(step: Node, source: Node, _: object) -> bool:
        return carries(step) and (step.operator not in _INDEXED or source is step.inputs[0])

    return (step for step in ancestry([node], follow) if not carries(step))


def _comes_from(node: Node, *operators: str, also: Collection[str] = ()) -> bool:
    return any(step.operator in operators for step in producers(node, also))


def _is_target_first(node: Node) -> bool:
    """As in `mse_loss(target=y, input=x)`: a node's inputs are in the order of the call."""
    names = node.keywords
    return "input" in names and "target" in names[: names.index("input")]


def comparison_at(node: Node) -> Comparison | None:
    """The two values that this operation measures against each other."""
    operator = node.operator
    if operator in _MAGNITUDES and node.inputs:
        difference = node.inputs[0]
        if difference.operator in ("sub", "rsub") and len(difference.inputs) == 2:
            return Comparison(difference, difference.inputs[0], difference.inputs[1], Order.ANY)
    if operator == "exp" and node.inputs and (ratio := node.inputs[0]).operator == "sub":
        if len(ratio.inputs) == 2 and all(_comes_from(side, *_LOGS, also=("sum",)) for side in ratio.inputs):
            return Comparison(ratio, ratio.inputs[0], ratio.inputs[1], Order.FIXED)  # to the old policy
    if len(node.inputs) < 2 or not node.label.startswith("torch."):
        return None
    first, second = node.inputs[:2]
    if operator in _FIXED or operator in _USUAL:
        first, second = (second, first) if _is_target_first(node) else (first, second)
        return Comparison(node, first, second, Order.FIXED if operator in _FIXED else Order.USUAL)
    if operator in ("div", "truediv") and all(_comes_from(side, *_PROBABILITIES) for side in (first, second)):
        return Comparison(node, first, second, Order.FIXED)
    if operator in _SIMILARITIES or (
        operator == "mul" and _comes_from(first, "normalize") and _comes_from(second, "normalize")
    ):
        return Comparison(node, first, second, Order.ANY, is_similarity=True)
    for logs, shares in ((first, second), (second, first)) if operator == "mul" else ():
        if _comes_from(logs, "log_softmax") and _comes_from(shares, "softmax"):  # a soft cross-entropy
            return Comparison(node, logs, shares, Order.FIXED)
    return None


def is_bootstrapped(side: Node, learned: Container[Node]) -> bool:
    """Whether it has the form `reward + discount * estimate`."""
    for total in (step for step in producers(side) if step.operator in ("add", "radd")):
        estimates = [source for source in total.inputs if source in learned]
        if len(estimates) == 1 and estimates[0].operator == "mul":
            return True
    return False


class Constants(NamedTuple):
    certain: dict[Edge, Role]
    doubtful: set[Edge]  # where only the order of the operands suggests a target


def _targets(
    comparison: Comparison, learned: Container[Node], tracked: Container[Node], found: Constants
) -> None:
    node, first, second, order, _ = comparison
    untracked = [side for side in (first, second) if side not in tracked]
    if len(untracked) == 1:
        found.certain[node, untracked[0]] = Role.TARGET
    elif first is not second:
        if order is Order.FIXED or (
            order is Order.USUAL
            and first in learned
            and is_bootstrapped(second, learned)
            and not is_bootstrapped(first, learned)
        ):
            found.certain[node, second] = Role.TARGET
        elif order is Order.USUAL:
            found.doubtful.add((node, second))


def _weight_of_log_probability(node: Node) -> Node | None:
    """The advantage in `log_prob * advantage`, or in `(log_prob - old).exp() * advantage`."""
    if node.operator != "mul" or len(node.inputs) != 2:
        return None
    logs = [_comes_from(side, *_LOGS, also=("sum", "sub", "exp")) for side in node.inputs]
    return node.inputs[logs.index(False)] if logs.count(True) == 1 else None


def constant_operands(nodes: Iterable[Node], learned: Container[Node], tracked: Container[Node]) -> Constants:
    """`learned` holds the values computed from parameters, and `tracked` those with a path to them."""
    found = Constants({}, set())
    for node in nodes:
        if comparison := comparison_at(node):
            _targets(comparison, learned, tracked, found)
        elif weight := _weight_of_log_probability(node):
            found.certain[node, weight] = Role.WEIGHT
        elif node.operator in _INDEXED and node.inputs:
            indices = node.inputs[:1] if node.operator.lower() == "embedding" else node.inputs[1:]
            found.certain.update(((node, index), Role.INDEX) for index in indices)
        elif node.operator == "where" and node.label == "torch.where" and node.inputs:
            found.certain[node, node.inputs[0]] = Role.INDEX
    return found


def scored_samples(nodes: Iterable[Node]) -> set[Node]:
    """The draws that a `log_prob` among these nodes is asked about, as in REINFORCE."""
    scored = (node.inputs[-1] for node in nodes if node.operator == "log_prob" and node.inputs)
    return {
        step
        for value in scored
        for step in ancestry([value], lambda step, *_: not _is_draw(step) and step.requires_grad is False)
        if _is_draw(step)
    }


def _is_draw(node: Node) -> bool:
    return node.operator == "sample" and node.cut in (Cut.SAMPLE, Cut.DISCRETE, None)
