"""`torch.distributions`: `sample` cuts the graph, while `rsample` and `log_prob` keep it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import NONE, Instance, Items, List, Tuple, Value, options_of, present
from gradsight.semantics.escapes import pure_result
from gradsight.semantics.host import Arguments, Host, add_marks, mode_of
from gradsight.semantics.registry import NotModelled, declare_class, function, method, required
from gradsight.semantics.tensors.state import cut_node, leaf_if_untracked, may_be_tensor, node_of, tensor_of
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import Tri, any_of, both

DISTRIBUTION: Final = declare_class("torch.distributions.Distribution")
_PARAMETERS: Final = ("parameters",)
_LOOSE: Final = "loose"  # marks one whose parameters may not all matter
_SPREAD_ONLY: Final = ("Normal", "Laplace", "Cauchy", "Gumbel", "MultivariateNormal")
_PARTS: Final = "this part of a distribution is not modelled"
_FLOATS: Final = Meta("floating", None, None, None)


def _parameters(distribution: Instance) -> tuple[Tensor, ...]:
    held = distribution.slots.get(_PARAMETERS)
    if type(held) is not Tuple:
        raise NotModelled
    return tuple(value for value in held.items.values if type(value) is Tensor)


@method(Instance, DISTRIBUTION, "__init__")
def _construct(cx: Host, distribution: Instance, arguments: Arguments) -> Value:
    parameters: list[Value] = []
    values = arguments.without("validate_args").values()
    for value in map(present, values):
        if type(value) is Instance and value.is_a(DISTRIBUTION) and _PARAMETERS in value.slots:
            parameters += _parameters(value)
            distribution.marks |= value.marks
        elif may_be_tensor(value) and (tensor := tensor_of(cx, value)):
            parameters.append(tensor)
        elif type(value) in (List, Tuple, Instance):  # such as transforms, which may have weights
            parameters += filter(None, [tensor_of(cx, pure_result(cx, _PARTS, [value]))])
            add_marks(cx, distribution, _LOOSE)
    if arguments.open or mode_of(cx).records is not True or distribution.cls.site is not None:
        add_marks(cx, distribution, _LOOSE)
    if distribution.cls.name in _SPREAD_ONLY and len(values) >= 2:
        distribution.slots.update(
            loc=arguments.get(0, "loc") or values[0], scale=arguments.get(1, "scale") or values[1]
        )
    distribution.slots[_PARAMETERS] = Tuple(Items.of(parameters))
    return NONE


def _computed(
    cx: Host, label: str, sources: Sequence[Tensor], flows: Sequence[Tri], meta: Meta = _FLOATS
) -> Tensor:
    nodes, records = tuple(node_of(cx, source) for source in sources), mode_of(cx).records
    live = tuple(
        both(both(node.requires_grad, flow), records) for node, flow in zip(nodes, flows, strict=True)
    )
    tracked = any_of(live)
    node = Node(
        cx.heap.epoch, Origin.OPERATION, label, cx.now(), tracked, leaf_if_untracked(tracked), nodes, live
    )
    node.frees = True if label.endswith("log_prob") else None
    if records is False and any(source.requires_grad is not False for source in nodes):
        node.cut = Cut.MODE
    return Tensor(cx.heap.epoch, node, meta)


def _flow(distribution: Instance) -> Tri:
    return None if _LOOSE in distribution.marks else True


@method(Instance, DISTRIBUTION, "sample")
def _sample(cx: Host, distribution: Instance, arguments: Arguments) -> Value:
    nodes = [node_of(cx, parameter) for parameter in _parameters(distribution)]
    name = distribution.cls.name
    discrete = name in ("Categorical", "Bernoulli", "OneHotCategorical", "Multinomial", "Poisson", "Binomial")
    node = cut_node(cx, f"{name}.sample", Cut.DISCRETE if discrete else Cut.SAMPLE, nodes)
    return Tensor(cx.heap.epoch, node, _FLOATS._replace(dtype="int64" if name == "Categorical" else None))


@method(Instance, DISTRIBUTION, "rsample")
def _rsample(cx: Host, distribution: Instance, arguments: Arguments) -> Value:
    parameters = _parameters(distribution)
    return _computed(
        cx, f"{distribution.cls.name}.rsample", parameters, [_flow(distribution)] * len(parameters)
    )


@method(Instance, DISTRIBUTION, "log_prob")
def _log_prob(cx: Host, distribution: Instance, arguments: Arguments) -> Value:
    sources = [*_parameters(distribution)]
    flows = [None if distribution.cls.name == "Uniform" else _flow(distribution)] * len(sources)
    if value := tensor_of(cx, required(arguments, 0, "value")):
        sources.append(value)
        flows.append(False if distribution.cls.name == "Categorical" else "loc" in distribution.slots or None)
    return _computed(cx, f"{distribution.cls.name}.log_prob", sources, flows)


@method(Instance, DISTRIBUTION, "entropy")
def _entropy(cx: Host, distribution: Instance, arguments: Arguments) -> Value:
    sources = _parameters(distribution)
    if "scale" in distribution.slots:
        sources = tuple(filter(None, [tensor_of(cx, distribution.slots["scale"])]))
    # Of several parameters some may not matter, though not all.
    certain = len(sources) == 1 or all(source.node.requires_grad for source in sources)
    entropy = _computed(
        cx,
        f"{distribution.cls.name}.entropy",
        sources,
        [_flow(distribution) if certain else None] * len(sources),
    )
    if len(sources) > 1:
        entropy.node.live = tuple(both(edge, None) for edge in entropy.node.live)
    return entropy


@method(Instance, DISTRIBUTION, "__getattr__")
def _attribute(cx: Host, distribution: Instance, arguments: Arguments) -> Value:
    return pure_result(cx, _PARTS, [distribution])


@function("torch.distributions.kl_divergence")
def _kl_divergence(cx: Host, arguments: Arguments) -> Value:
    sources: list[Tensor] = []
    flows: list[Tri] = []
    for value in arguments.values():
        for option in options_of(value):
            if type(option) is not Instance or not option.is_a(DISTRIBUTION):
                raise NotModelled
            sources += _parameters(option)
            flows += [_flow(option) if option is value else None] * len(_parameters(option))
    return _computed(cx, "torch.distributions.kl_divergence", sources, flows)
