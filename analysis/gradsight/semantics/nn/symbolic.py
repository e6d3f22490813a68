"""Symbolic modules: those whose code is not followed, such as a pretrained model or one of unknown class.

One tensor, its parameter group, stands for all the parameters of such a module. An unknown value becomes one
when it is first used as only a module can be, and so does each attribute of it: the child's group is then
split from its parent's. This is lazy initialisation, so the module is made as if it had always been there.
"""

from __future__ import annotations

import ast
from typing import Final

from gradsight.domain.events import Backward, InferenceUse
from gradsight.domain.graph import Node
from gradsight.domain.tensors import GRAD, NODE, UNKNOWN_GRAD, Meta, Tensor
from gradsight.domain.values import FALSE, TRUE, Class, Instance, Kind, Unknown, Value, module_of, present
from gradsight.semantics.escapes import RESULTS, havoc, havoc_reachable, reachable
from gradsight.semantics.host import Arguments, Host, add_marks, as_int, invoke, mode_of, unknown
from gradsight.semantics.nn.modules import has_hooks
from gradsight.semantics.nn.registration import (
    BORROWED,
    children,
    is_module,
    modules,
    scattered_around,
    tensors,
)
from gradsight.semantics.registry import MODULE, stand_in
from gradsight.semantics.sequences import item_slots
from gradsight.semantics.tensors.state import (
    GROUP,
    leaf_if_untracked,
    new_parameter,
    node_of,
    provenance,
    set_node,
    tensor_of,
    undecided_node,
)
from gradsight.trace.graph import SYMBOLIC, Cut, Origin
from gradsight.trace.tri import Tri, any_of, both

RETURNS_TENSOR: Final = "a module that returns one tensor"
MAY_LOAD_FROZEN: Final = "may load frozen"  # marks a pretrained model
IS_ITEM: Final = ("is an item",)  # of a module, and so no method of it
TRACKS_INPUT: Final = ("tracks input",)  # of a model whose embeddings give a tensor that requires grad
DECLARED: Final = ("declared",)  # of a module, or an unknown value: the name of its installed class
FIRST_FIELD: Final = ("first field",)  # of a result: the name of the field that stands for all of it
ALTERED: Final = "code that is not followed may have added parameters to the model"


def add_group(cx: Host, module: Instance, label: str, trainable: Tri) -> Tensor:
    group = new_parameter(cx, label, Meta("floating", None, None, None), trainable)
    group.is_group, group.holder, group.name = True, module, "*"
    module.slots[GROUP] = group
    return group


def symbolic_module(cx: Host, name: str, trainable: Tri, *ancestors: str, loaded: bool = True) -> Instance:
    """A module whose parameters are not known one by one."""
    module = Instance(cx.heap.epoch, stand_in(name, *ancestors, MODULE, is_open=True), cx.now())
    add_group(cx, module, name, trainable)
    if loaded:
        add_marks(cx, module, "loaded")
    return module


def module_around(cx: Host, name: str, trainable: Tri, arguments: Arguments, *ancestors: str) -> Instance:
    """A library's module that may be built from, or be, the modules among the arguments."""
    values = arguments.values()
    wraps = any(is_module(value) or type(value) is Class for value in reachable(cx, values))
    havoc(cx, values, f"it was handed to `{name}`")
    module = symbolic_module(cx, name, None if wraps else trainable, *ancestors)
    module.escaped = wraps  # its parts can be changed through their own names
    return module


def receiver_name(cx: Host) -> str | None:
    """`model` while `model.parameters()` is being evaluated."""
    node = cx.site.node.func if isinstance(cx.site.node, ast.Call) else cx.site.node
    receiver = node.value if isinstance(node, ast.Attribute) else None
    return cx.site.at(receiver).text if isinstance(receiver, ast.Name | ast.Attribute) else None


def _new_module(cx: Host, value: Unknown, name: str | None) -> tuple[Instance, Tensor]:
    module = value.module = Instance(value.epoch, stand_in(MODULE, is_open=True), cx.now())
    module.name, module.marks = name, frozenset({SYMBOLIC, "loaded"})
    group = add_group(cx, module, "the parameters of a module of unknown class", None)
    group.epoch = group.storage.epoch = value.epoch
    module.source = group.node.source = value.source
    if cx.log.of(Backward):  # it may have been used before it was known to be a module
        group.slots[GRAD] = UNKNOWN_GRAD
    if DECLARED in value.slots:
        module.slots[DECLARED] = value.slots[DECLARED]
    return module, group


def _named_parts(value: Unknown) -> list[tuple[str, Value]]:
    """The attributes and numbered items that the program has read from it or stored in it."""
    names = ((key if type(key) is str else as_int(key), held) for key, held in value.slots.items())
    return [(str(name), held) for name, held in names if name is not None]


def _holds_a_module(value: Value) -> bool:
    if type(value) is not Unknown or value.kind is not Kind.ANY or type(value.module) is Unknown:
        return False
    return value.module is not None or any(_holds_a_module(held) for _, held in _named_parts(value))


def _take_over_parts(cx: Host, module: Instance, value: Unknown) -> None:
    """Some may have been taken for modules of their own, before their owner was known to be one."""
    for name, held in _named_parts(value):
        module.slots[("unknown", name) if type(held) is Unknown else name] = held
        if type(held) is not Unknown or held.kind is not Kind.ANY or held.source is not value.source:
            continue
        held.inside = module
        if type(child := held.module) is Instance and child.holder is None:
            child.holder, child.name, module.slots[name] = module, name, child
            module.slots[GROUP].parts += (child.slots[GROUP],)
        elif _holds_a_module(held):
            as_module(cx, held)


def _split(cx: Host, parent: Instance, name: str, value: Unknown) -> Instance:
    whole: Tensor = parent.slots[GROUP]
    child, group = _new_module(cx, value, name)
    child.holder, child.escaped, child.outlives = parent, parent.escaped, parent.outlives
    group.optimizers, group.escaped, group.outlives = whole.optimizers, whole.escaped, whole.outlives
    parent.slots.setdefault(name, child)
    whole.parts += (group,)
    flag = whole.node.requires_grad
    node = Node(value.epoch, Origin.CREATED, whole.created.label, whole.node.at, flag, True)
    node.owner, node.assumption = group, _assumed_trainable(child) if flag else ""
    # What the parent became on this path only must not show on the others.
    holds_everywhere = node.at.path_condition is None and not node.at.mode.assumed
    if holds_everywhere or whole.node is whole.created:
        group.created = group.slots[NODE] = node
    else:
        cx.heap.write(group, NODE, node)
    if GRAD in whole.slots:
        group.slots[GRAD] = UNKNOWN_GRAD
    _take_over_parts(cx, child, value)
    return child


def _parent(cx: Host, value: Unknown) -> tuple[Instance, str] | None:
    """The symbolic module of which the value is an attribute."""
    whole = value.inside
    if type(whole) is not Instance or GROUP not in whole.slots:
        return None
    for key, held in whole.slots.items():
        if held is value and type(key) is tuple and key[0] == "unknown":
            return whole, key[1]
    if value.attribute is not None and (owner := as_module(cx, value.attribute[0])) is not None:
        return owner, value.attribute[1]
    return None


def as_module(cx: Host, value: Unknown, name: str | None = None) -> Instance | None:
    """The symbolic module that an unknown value is. None for a part of one that has no name."""
    while type(value.module) is Unknown:
        value = value.module
    if value.module is not None or value.kind is not Kind.ANY or value.tensor is not None:
        return module_of(value)
    if (parent := _parent(cx, value)) is not None:
        return _split(cx, *parent, value)
    if type(value.inside) is Instance and GROUP in value.inside.slots:
        return None
    is_weighty = any(type(part) is Tensor for part in reachable(cx, filter(None, [value.inside])))
    wrapped = value.inside if is_weighty else None
    module, group = _new_module(cx, value, name)
    module.escaped = group.escaped = not value.is_new or wrapped is not None
    if wrapped is not None:
        module.slots[BORROWED] = wrapped
    for wrapper in value.slots.get(RESULTS, ()):  # each may hold this module
        havoc_reachable(cx, [wrapper], "it may wrap another module")
    _take_over_parts(cx, module, value)
    return module


def _assumed_trainable(module: Instance) -> str:
    return f"{_called(module)} has trainable parameters"


def _called(module: Instance) -> str:
    names = [one.name for one in (module, *_holders(module)) if GROUP in one.slots]
    return f"`{'.'.join(filter(None, reversed(names)))}`" if all(names) else "a module of unknown class"


def _holders(module: Instance) -> list[Instance]:
    holders: list[Instance] = list(module.slots[GROUP].holders())
    return holders[1:]


def assume_trainable(cx: Host, module: Instance) -> None:
    group: Tensor = module.slots[GROUP]
    node = Node(cx.heap.epoch, Origin.CREATED, group.created.label, cx.now(), True, True)
    node.assumption = _assumed_trainable(module)
    set_node(cx, group, node)


def note_trained(cx: Host, given: list[Tensor]) -> None:
    """A symbolic module that is given to an optimizer has something to train."""
    has_others = any(tensor.node.requires_grad and not tensor.is_group for tensor in given)
    for group in given:
        module, node = group.holder, group.node
        if module is not None and MAY_LOAD_FROZEN in module.marks:
            group.created.assumption = ""  # nobody would train a model that loads frozen
        if module is None or node.requires_grad is not None:
            continue
        if MAY_LOAD_FROZEN in module.marks and node is group.created and not module.escaped:
            set_node(cx, group, Node(cx.heap.epoch, Origin.CREATED, node.label, node.at, True, True))
        # As a member of a larger model, it may be a teacher or a frozen backbone.
        elif group.is_group and SYMBOLIC in module.marks:
            if not (module.holder and (has_others or "eval" in module.marks)):
                assume_trainable(cx, module)


def is_output(value: Unknown) -> bool:
    """Whether a symbolic module returned it: a tensor, or a container of tensors."""
    return (
        value.kind is Kind.ANY
        and value.node is not None
        and value.node.origin is Origin.OPERATION
        and value.node.frees is True
    )


def item_of_module(cx: Host, owner: Instance | Unknown, index: Value) -> Value | None:
    """`model[0]` and `model.blocks[0]` are children, as `model.head` is."""
    whole = owner if isinstance(owner, Instance) else owner.inside
    if (
        type(whole) is not Instance
        or GROUP not in whole.slots
        or (whole is owner and whole.cls.site is not None)
    ):
        return None
    if (position := as_int(index)) is not None and position >= 0:
        item = cx.load(owner, str(position))
        if type(item) is Unknown:
            item.slots[IS_ITEM] = TRUE
        return item
    part = unknown(cx, "it is a part of a module that is not followed")
    part.inside = whole
    part.slots.update(item_slots(owner))
    return part


def run_hooked_children(cx: Host, module: Instance, inputs: list[Node]) -> list[Node]:
    """A hook on a child runs during the forward pass, and what it returns goes into the result."""
    outputs: list[Node] = []
    for child in children(module).names:
        if child.holder is module and GROUP in child.slots and any(map(has_hooks, modules(child).names)):
            reason = "it is computed inside a module that is not followed"
            tracked = both(None, mode_of(cx).records)
            output = invoke(cx, child, unknown(cx, reason, node=undecided_node(cx, reason, inputs, tracked)))
            outputs += filter(None, [provenance(cx, output)])
    return outputs


def _main_input(given: list[Value]) -> Tensor | None:
    """The only argument, or the only tracked one. Of several, any may be a mask or a target."""
    inputs = [value for value in given if type(value) is Tensor]
    if len(given) > 1:
        inputs = [tensor for tensor in inputs if tensor.node.requires_grad is not False]
    return inputs[0] if len(inputs) == 1 and (len(given) == 1 or inputs[0].node.requires_grad) else None


def run_symbolic(cx: Host, module: Instance, arguments: Arguments) -> Value:
    """Its output depends on its parameters and its inputs."""
    records, group, is_assumed = mode_of(cx).records, module.slots[GROUP], SYMBOLIC in module.marks
    parameters = [node_of(cx, parameter) for parameter in tensors(module).names]
    given = [tensor_of(cx, value) or value for value in map(present, arguments.values())]
    inputs = [node for value in reachable(cx, given) if (node := provenance(cx, value))]
    inputs += run_hooked_children(cx, module, inputs)
    inputs += [node_of(cx, parameter) for parameter in scattered_around(tensors(module).names)]
    if is_assumed and any(one.slots.get(TRACKS_INPUT, FALSE) != FALSE for one in _holders(module)):
        inputs.append(undecided_node(cx, "the model's embeddings give a tensor that requires grad", ()))
    only = _main_input(given) if is_assumed else None
    if module.escaped and any_of(node.requires_grad for node in parameters) is False:
        inputs.append(undecided_node(cx, ALTERED, ()))
    # Of several outputs, some may not pass through a layer that the program has added.
    uses_all = is_assumed or module.is_a(RETURNS_TENSOR)
    flags = [both(node.requires_grad, uses_all or node.owner is group or None) for node in parameters]
    flags += [both(node.requires_grad, bool(only and node is only.node) or None) for node in inputs]
    sources, live = (*parameters, *inputs), [both(flag, records) for flag in flags]
    tracked = any_of(live)
    # No child is certainly used, only the module's own group.
    edges = tuple(
        edge if node.owner is group or (only and node is only.node) else both(edge, None)
        for node, edge in zip(sources, live, strict=True)
    )
    subject = _called(module) if is_assumed else f"`{module.cls.name}`"
    label = f"the `forward` of {subject} is not followed"
    node = Node(
        cx.heap.epoch, Origin.UNKNOWN, label, cx.now(), tracked, leaf_if_untracked(tracked), sources, edges
    )
    node.frees, node.source = True, group.created.source
    if is_assumed and node.source is not None:
        cx.log.unknown_calls.setdefault("forward", node.source)
    if tracked is not None:
        node.origin, node.label = Origin.OPERATION, subject.strip("`")
        node.assumption = f"the `forward` of {subject} is an ordinary differentiable function" * is_assumed
    if records is False and any_of(flags) is not False:
        node.cut = Cut.MODE
    if only is not None and records and group.node.requires_grad:
        _save_as_a_layer(cx, node, group, only)
    if module.is_a(RETURNS_TENSOR):
        return Tensor(cx.heap.epoch, node, Meta("floating", None, None, None))
    return unknown(cx, label, node=node)


def _save_as_a_layer(cx: Host, node: Node, group: Tensor, given: Tensor) -> None:
    """A layer's backward needs its input for the weight's gradient, and the weight for the input's."""
    if node.at.mode.autocast is False:
        if given.inference:
            cx.log.add(InferenceUse(node.at, "saved", given))
        if given.node.requires_grad and not group.parts:
            node.saved = ((group.storage, group.node),)
