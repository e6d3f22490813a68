"""Attributes of values of unknown type, whose names may show that these are tensors or modules."""

from __future__ import annotations

from typing import Final

from gradsight.domain.events import IneffectiveFlagWrite
from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    TRUE,
    Const,
    Device,
    Instance,
    Kind,
    PossiblyUnbound,
    Unknown,
    Value,
    module_of,
)
from gradsight.semantics.escapes import havoc, mark_altered, mark_outliving, note_new_part
from gradsight.semantics.host import (
    Host,
    as_str,
    scalar,
    unknown,
)
from gradsight.semantics.nn.declarations import as_declared
from gradsight.semantics.nn.registration import IS_MODULE
from gradsight.semantics.nn.symbolic import FIRST_FIELD, as_module, is_output, receiver_name
from gradsight.semantics.operators.predict import knows
from gradsight.semantics.registry import FUNCTIONS
from gradsight.semantics.sequences import ITEM_SLOTS, part_of
from gradsight.semantics.tensors.members import resembles_flag
from gradsight.semantics.tensors.state import (
    GROUP,
    as_tensor,
    may_be_tensor,
)
from gradsight.trace.graph import SYMBOLIC, Origin
from gradsight.trace.labels import MODELLED

# Tensor methods that strings, collections, modules, loggers or data frames have too.
AMBIGUOUS_METHODS: Final = frozenset(
    "add all any apply bfloat16 copy count cpu cuda diff double equal fill float get half histogram index "
    "indices items keys log map multiply new next put register_hook requires_grad_ resize rename round "
    "select set size sort split sub take to type update values where dim map_ share_memory_".split()
)
_MODULE_MEMBERS: Final = frozenset(
    """parameters named_parameters children named_children modules named_modules buffers named_buffers eval
    register_forward_hook register_forward_pre_hook register_full_backward_hook get_submodule""".split()
)
ALL_TRAINABLE: Final = "all trainable"  # marks a library's model in which every `.weight` is trained as built
_MAPPING_METHODS: Final = frozenset("copy count get index indices items keys update values".split())
_TENSOR_ATTRIBUTES: Final = frozenset({"requires_grad", "grad", "is_leaf", "grad_fn"})
_PLAIN_ATTRIBUTES: Final = frozenset({"shape", "ndim", "training", "in_features", "out_features", "__name__"})


# In a model of transformers, these always name a module. The first ones name a list of modules.
_STACK_NAMES: Final = frozenset("layer layers h block".split())
SUBMODULE_NAMES: Final = _STACK_NAMES | frozenset(
    """encoder decoder embeddings embed_tokens word_embeddings wte wpe shared lm_head pooler model
    language_model text_model vision_model vision_tower multi_modal_projector self_attn mlp""".split()
)


def note_submodule(part: Unknown, name: str) -> None:
    part.slots[IS_MODULE] = TRUE
    if name in _STACK_NAMES:
        part.slots[ITEM_SLOTS] = {IS_MODULE: TRUE}


def _is_in_modelled(value: Unknown) -> bool:
    group = value.inside.slots.get(GROUP) if type(value.inside) is Instance else None
    return group is not None and any(MODELLED in holder.marks for holder in group.holders())


def _may_be_layer(value: Unknown) -> bool:
    in_symbolic = type(value.inside) is Instance and GROUP in value.inside.slots
    is_weight = value.attribute is not None and value.attribute[1] in ("weight", "bias")
    return in_symbolic and value.tensor is None and value.node is None and not is_weight


def _note_flag_access(cx: Host, part: Unknown) -> None:
    """A flag may be set on some part of a known object. A parameter group follows such writes by itself."""
    if part.inside is not None and not (type(part.inside) is Instance and GROUP in part.inside.slots):
        mark_altered(cx, part.inside)


def _is_tensor_member(owner: Unknown, name: str) -> bool:
    if name in _TENSOR_ATTRIBUTES:
        return True
    if owner.tensor is not None and name in (
        "data",
        "device",
        "dtype",
        "T",
        "mT",
        "requires_grad_",
        "register_hook",
    ):
        return True
    if name in AMBIGUOUS_METHODS and is_output(owner):
        return name not in _MAPPING_METHODS
    if name in AMBIGUOUS_METHODS:
        # What an untracked batch does to itself stays untracked either way.
        return name in ("requires_grad_", "register_hook") and owner.kind is Kind.BATCH
    if _may_be_layer(owner) and not name.endswith("_") and name != "detach":
        return False  # `model.decoder.norm` is a layer, not a tensor's method
    qualified = f"torch.Tensor.{name}"
    return not name.startswith("__") and name != "backward" and (qualified in FUNCTIONS or knows(qualified))


def _is_in_module(value: Unknown) -> bool:
    while value.attribute is not None:
        value = value.attribute[0]
        if _is_module(value) or "train" in value.slots:
            return True
    return type(value.inside) is Instance and SYMBOLIC in value.inside.marks


def _pretrained_weight(cx: Host, layer: Unknown) -> Tensor | None:
    """One of the parameters that the group of a library's model stands for."""
    model = layer.inside
    group = model.slots.get(GROUP) if type(model) is Instance and ALL_TRAINABLE in model.marks else None
    if type(group) is not Tensor or not group.node.requires_grad or group.node is not group.created:
        return None
    at = group.created.at._replace(site=cx.site)
    node = Node(layer.epoch, Origin.CREATED, "the weights of a pretrained model", at, True, True)
    weight = Tensor(layer.epoch, node, group.meta)
    weight.is_parameter, weight.escaped, weight.options = True, True, (group,)
    group.mirrors += (weight,)
    return weight


def load_from_unknown(cx: Host, owner: Unknown, name: str) -> Value:
    is_of_module = name in _MODULE_MEMBERS or (
        name == "requires_grad_" and owner.slots.get(IS_MODULE) is TRUE
    )
    module = as_module(cx, owner, receiver_name(cx)) if is_of_module else module_of(owner)
    if module is not None:
        return cx.load(module, name)
    stored: Value | None = owner.slots.get(name)
    if stored is not None:
        return stored.value if type(stored) is PossiblyUnbound else stored
    if name == "data" and owner.tensor is None and owner.kind is Kind.ANY and _is_in_module(owner):
        as_tensor(cx, owner).is_group = True
    if name == "weight" and (weight := _pretrained_weight(cx, owner)) is not None:
        return _remember(owner, name, weight)
    if name == "requires_grad_":
        _note_flag_access(cx, owner)
    if may_be_tensor(owner) and _is_tensor_member(owner, name):
        return cx.load(as_tensor(cx, owner), name)
    if name == "device" and may_be_tensor(owner):
        return cx.load(as_tensor(cx, owner), name) if owner.tensor else _remember(owner, name, _device(cx))
    part = unknown(cx, kind=Kind.PLAIN) if name in _PLAIN_ATTRIBUTES else part_of(cx, owner)
    if part.kind is Kind.STR:
        part.kind = Kind.PLAIN
    part.attribute = owner, name
    if part.kind is Kind.ANY and name in SUBMODULE_NAMES and _is_in_modelled(owner):
        note_submodule(part, name)
    elif not name.isdigit():
        part.slots.clear()  # what holds of the owner's items does not hold of its attributes
    is_whole = name in OUTPUT_FIELDS or name == as_str(owner.slots.get(FIRST_FIELD))
    if owner.node is not None and is_whole and part.node is not None:
        part.node = owner.node
    return _remember(owner, name, as_declared(cx, owner, name, part))


OUTPUT_FIELDS: Final[set[str]] = set()  # fields that stand for the whole output of a library's model
IS_RECORD: Final = ("is a record",)  # of such an output: its fields are also its items, and it has no code


def _device(cx: Host) -> Value:
    return Device(scalar(cx, Kind.STR))


def _remember(owner: Unknown, name: str, value: Value) -> Value:
    if type(value) is Unknown:
        value.epoch = owner.epoch
    owner.slots[name] = value  # as if it had always been there, so it needs no journal
    return value


def _is_module(value: Unknown) -> bool:
    if value.tensor is not None:
        return False
    return (
        value.slots.get(IS_MODULE) is TRUE
        or not _MODULE_MEMBERS.isdisjoint(value.slots)
        or "load_state_dict" in value.slots
    )


def store_in_unknown(cx: Host, owner: Unknown, name: str, value: Value) -> None:
    if (module := module_of(owner)) is not None:
        cx.store(module, name, value)
        return
    if name == "requires_grad" and _is_module(owner):
        cx.log.add(IneffectiveFlagWrite(cx.now(), owner, name, cx.truth(value), None))
        return
    is_tensor = name in ("requires_grad", "grad") or (name == "data" and owner.tensor is not None)
    if name == "requires_grad" and cx.truth(value) is not False:
        _note_flag_access(cx, owner)
    if may_be_tensor(owner) and is_tensor:
        cx.store(as_tensor(cx, owner), name, value)
        return
    if resembles_flag(name):
        cx.log.add(IneffectiveFlagWrite(cx.now(), owner, name, cx.truth(value), None))
    if IS_RECORD in owner.slots:
        mark_outliving(cx, [value])  # it may be read back in a way that is not followed
        old = owner.slots.get(name)
        for key in [key for key, held in owner.slots.items() if held is old and isinstance(key, Const)]:
            cx.heap.write(owner, key, value)
    elif owner.kind is Kind.ANY:
        note_new_part(cx, owner.inside, value)
        havoc(cx, [value], "it was stored in an object that is not known")
    cx.heap.write(owner, name, value)
