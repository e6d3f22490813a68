"""`nn.init` and the reparametrising helpers of `nn.utils`."""

from __future__ import annotations

from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import TRUE, Descriptor, Instance, Kind, Value, Wrapper
from gradsight.semantics.escapes import opaque_result, pure_result, reachable
from gradsight.semantics.host import (
    Arguments,
    Host,
    add_marks,
    as_str,
    invoke,
    mark_escaped,
    mode_of,
    unknown,
)
from gradsight.semantics.nn.registration import INCOMPLETE, adopt, is_module, tensors
from gradsight.semantics.plain_calls import unfollowed_result
from gradsight.semantics.registry import FUNCTIONS, MODULE, NotModelled, new_instance, package, required
from gradsight.semantics.tensors.state import leaf_if_untracked, node_of
from gradsight.semantics.tensors.writing import note_write
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import any_of, both

_UTILS: Final = "torch.nn.utils"


@package("torch.nn.init")
def _initialise(cx: Host, name: str, arguments: Arguments) -> Value:
    if "calculate" in name:
        return unknown(cx, kind=Kind.PLAIN)
    target = required(arguments, 0, "tensor")
    if type(target) is Tensor:
        note_write(cx, target, name)
    return target


def _holder(cx: Host, owner: Instance, name: str) -> Instance:
    held = owner.slots.get(name)
    if not isinstance(held, Instance):
        held = new_instance(cx, MODULE, training=TRUE)
        add_marks(cx, held, INCOMPLETE)
        adopt(cx, owner, name, held)
        cx.heap.write(owner, name, held)
    return held


def _reparametrise(cx: Host, label: str, arguments: Arguments) -> Value:
    """The attribute becomes a value that is computed from the original each time it is read."""
    module = required(arguments, 0, "module")
    name = as_str(arguments.get(1, "tensor_name") or arguments.get(1, "name")) or "weight"
    if type(module) is not Instance or not is_module(module) or type(module.slots.get(name)) is not Tensor:
        raise NotModelled
    original: Tensor = module.slots[name]
    cx.heap.annotate(original, "holder", None)
    if label.endswith("weight_norm"):
        mark_escaped(cx, module)  # it has a second parameter, for the norm, which can be trained by itself
    transform = arguments.get(2, "parametrization") if label.endswith("register_parametrization") else None
    if "parametriz" in label:
        keeper = _holder(cx, _holder(cx, module, "parametrizations"), name)
        cx.store(keeper, "original", original)
        if transform is not None:
            cx.store(keeper, "0", transform)
    else:
        keeper = module
        add_marks(cx, module, INCOMPLETE)
        cx.store(module, f"{name}_v" if label.endswith("weight_norm") else f"{name}_orig", original)
    made_at = cx.site

    def compute(cx: Host, _: Arguments) -> Value:
        if type(transform) is Instance and not (transform.cls.open or cx.has(transform, "right_inverse")):
            return invoke(cx, transform, original)
        if transform is not None:  # that method may have replaced the original with several tensors
            return unfollowed_result(cx, label, [keeper])
        parts = [original] if keeper is module else list(tensors(keeper).names) or [original]
        sources = tuple(node_of(cx, part) for part in parts)
        # The older helpers keep the value of the last forward, whatever the mode is now.
        stale = keeper is module and not any(f.method == "forward" for f in cx.now().frame.chain())
        live = tuple(both(s.requires_grad, None if stale else mode_of(cx).records) for s in sources)
        tracked, at = any_of(live), cx.now()._replace(site=made_at)
        node = Node(
            cx.heap.epoch, Origin.OPERATION, label, at, tracked, leaf_if_untracked(tracked), sources, live
        )
        node.frees = None
        node.cut = Cut.MODE if tracked is False and any(s.requires_grad for s in sources) else None
        return Tensor(cx.heap.epoch, node, original.meta._replace(contiguous=None))

    held: tuple[Value, ...] = (original,)
    if keeper is module and label.endswith("weight_norm") and mode_of(cx).records:
        # The older `weight_norm` stores its first result at once, with a graph. `deepcopy` refuses that.
        source = node_of(cx, original)
        if source.requires_grad:
            first = Node(cx.heap.epoch, Origin.OPERATION, label, cx.now(), True, False, (source,), (True,))
            held += (Tensor(cx.heap.epoch, first, original.meta),)
    cx.heap.write(module, name, Descriptor("property", Wrapper(compute, held)))
    return module


def _register(name: str) -> None:
    FUNCTIONS[name] = lambda cx, arguments: _reparametrise(cx, name, arguments)


for _stem in ("weight_norm", "spectral_norm", "parametrize.register_parametrization"):
    _register(f"{_UTILS}.{_stem}")
for _stem in ("weight_norm", "spectral_norm", "orthogonal"):
    _register(f"{_UTILS}.parametrizations.{_stem}")


@package(f"{_UTILS}.prune")
def _prune(cx: Host, name: str, arguments: Arguments) -> Value:
    """The pruned attribute becomes a masked copy, and so is no longer a leaf."""
    values, reason = arguments.values(), f"`{name}` is not followed"
    result = opaque_result(cx, reason, values)
    for module in reachable(cx, values):
        if type(module) is Instance and is_module(module):
            for parameter, key in tensors(module, recurse=False).names.items():
                if key is not None and key in module.slots and not key.endswith("_orig"):
                    cx.heap.write(module, f"{key}_orig", parameter)
                    cx.heap.write(module, key, pure_result(cx, reason, [parameter]))
    return result


@package(f"{_UTILS}.rnn", f"{_UTILS}.parameters_to_vector")
def _rearrange(cx: Host, name: str, arguments: Arguments) -> Value:
    return pure_result(cx, f"`{name}` is not modelled", arguments.values())
