"""Builds a model of transformers: one parameter group, and apart from it the parts that programs single out.

Those are the pooler, the classification head and, once they are asked for, the input embeddings.
"""

from __future__ import annotations

from functools import partial
from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Dict,
    External,
    Instance,
    Kind,
    Unknown,
    Value,
    external,
    present,
)
from gradsight.semantics.escapes import havoc, havoc_flag, reachable
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, boolean, given, invoke, unknown
from gradsight.semantics.libraries.huggingface.architectures import UNTIED, Architecture, architecture_of
from gradsight.semantics.libraries.huggingface.names import FAMILY, PRETRAINED, TIES
from gradsight.semantics.modelling import HELPERS
from gradsight.semantics.nn.parameter_names import NAME_PATTERN, NamePattern
from gradsight.semantics.nn.registration import SCATTERED, adopt, is_module, modules, tensors
from gradsight.semantics.nn.symbolic import (
    MAY_LOAD_FROZEN,
    RETURNS_TENSOR,
    TRACKS_INPUT,
    add_group,
    as_module,
    symbolic_module,
)
from gradsight.semantics.registry import (
    MODULE,
    NotModelled,
    declare_class,
    function,
    getter,
    new_instance,
    required,
    stand_in,
)
from gradsight.semantics.tensors.operands import dtype_name
from gradsight.semantics.tensors.state import GROUP, set_meta, set_node
from gradsight.semantics.unknown_attributes import SUBMODULE_NAMES, note_submodule
from gradsight.trace.graph import SYMBOLIC, Origin
from gradsight.trace.labels import MODELLED
from gradsight.trace.tri import Tri, agreed

BUILT_AS: Final = ("architecture",)
QUANTIZED: Final = ("quantized",)
_UNTIED: Final = ("untied",)
HEAD: Final = "transformers.ClassificationHead"
HEAD_NAMES: Final = ("score", "classification_head", "classifier")  # by family; the last one holds it here
BACKBONE_NAMES: Final = tuple(
    "base_model model transformer bert roberta distilbert electra deberta vit".split()
)
POOLER: Final = declare_class("transformers.Pooler", MODULE)
LM_HEAD: Final = "transformers.LMHead"
EMBEDDINGS: Final = "transformers.InputEmbeddings"
EMBEDDINGS_NAME: Final = "input_embeddings"
_ADAPTER_SAVED: Final = "adapter saved"  # in the world
_FLOATS: Final = ("float16", "bfloat16", "float32", "float64")
# With any of these in a keyword, the result may be frozen or may not be a model.
_SPECIAL_LOADING: Final = ("bit", "quant", "adapter", "gguf", "loading_info")


def model_in(arguments: Arguments) -> Instance:
    model = required(arguments, 0)
    if type(model) is not Instance or not is_module(model):
        raise NotModelled
    return model


def _attach(cx: Host, owner: Instance, name: str, part: Instance) -> None:
    """As a part that the model has always had, so no store is recorded."""
    adopt(cx, owner, name, part)
    owner.slots[name] = part


def _set_first_flag(cx: Host, parameter: Tensor, trainable: Tri) -> None:
    node = Node(cx.heap.epoch, Origin.CREATED, parameter.created.label, cx.now(), trainable, True)
    set_node(cx, parameter, node)
    parameter.created = node


def _add_pooler(cx: Host, model: Instance) -> None:
    pooler, size = new_instance(cx, POOLER, training=TRUE), unknown(cx, kind=Kind.INT)
    dense = invoke(cx, external("torch.nn.Linear"), size, size)
    assert isinstance(dense, Instance)
    _attach(cx, pooler, "dense", dense)
    _attach(cx, model, "pooler", pooler)
    for part in (pooler, dense):
        add_marks(cx, part, "loaded")


@function(f"{HELPERS}.build_pretrained")
def _build(cx: Host, arguments: Arguments) -> Value:
    """Takes the model, its config and `add_pooling_layer`."""
    model, config = model_in(arguments), required(arguments, 1)
    names = (base.name.rpartition(".")[2] for base in model.cls.mro if type(base) is External)
    name, built = next((name, found) for name in names if (found := architecture_of(name)))
    settings = config.slots if type(config) is Unknown else {}
    if built.family == "Auto":
        built = built._replace(family=as_str(settings.get(FAMILY)) or "Auto")
    add_group(cx, model, f"transformers.{name}", True)
    add_marks(cx, model, "loaded", MODELLED)
    model.slots.update({BUILT_AS: built, NAME_PATTERN: NamePattern(), QUANTIZED: FALSE, TRACKS_INPUT: FALSE})
    is_untied = cx.truth(settings[TIES]) is False if TIES in settings else built.family in UNTIED
    model.slots[_UNTIED] = boolean(cx, is_untied and FAMILY in settings and built.is_language_model)
    if built.has_pooler and cx.truth(required(arguments, 2)):
        _add_pooler(cx, model)
    if built.has_classifier:
        head = symbolic_module(cx, HEAD, True, RETURNS_TENSOR, loaded=False)
        head.slots[NAME_PATTERN] = NamePattern(is_renamed=True)
        _attach(cx, model, HEAD_NAMES[-1], head)
    return NONE


def built_as(model: Instance) -> Architecture | None:
    found: Architecture | None = model.slots.get(BUILT_AS)
    return found


def head_of(model: Instance) -> tuple[str, Instance] | None:
    built = built_as(model)
    for name in HEAD_NAMES if built and built.has_classifier else ():
        if type(head := model.slots.get(name)) is Instance and is_module(head):
            return name, head
    return None


def _submodule(cx: Host, model: Instance, name: str) -> Value:
    """A child that is not known, but for being a module."""
    if ("unknown", name) not in model.slots:
        part = model.slots["unknown", name] = unknown(cx, "it is a part of a pretrained model")
        part.epoch, part.inside = model.epoch, model
        note_submodule(part, name)
    return present(model.slots["unknown", name])


def backbone_of(model: Instance) -> Value | None:
    return next((present(model.slots[name]) for name in BACKBONE_NAMES if name in model.slots), None)


def _load_part(name: str, cx: Host, model: Instance) -> Value:
    """The head and the backbone each have several names, of which one model uses one or two."""
    if name in HEAD_NAMES and (head := head_of(model)) is not None:
        return head[1]
    built = built_as(model)
    if name == "base_model" and built is not None and built.task == "Model":
        return model
    if name in BACKBONE_NAMES and (built is None or built.task != "Model"):
        name = next((one for one in BACKBONE_NAMES if ("unknown", one) in model.slots), name)
        return backbone_of(model) or _submodule(cx, model, name)
    return _submodule(cx, model, name)


for _name in {*HEAD_NAMES, *BACKBONE_NAMES, *SUBMODULE_NAMES}:
    getter(Instance, PRETRAINED, _name)(partial(_load_part, _name))


def _options(arguments: Arguments, index: int) -> tuple[dict[str, Value], bool]:
    """The keywords in a `**kwargs`, and whether there may be others."""
    table = required(arguments, index)
    entries = table.slots if type(table) is Dict else {None: table}
    named = {key: present(value) for key, value in entries.items() if type(key) is str}
    return named, len(named) < len(entries)


def _set_dtype(cx: Host, model: Instance, dtype: Value | None) -> None:
    name = dtype and (as_str(dtype) or dtype_name(dtype))
    for parameter in tensors(model).names:
        set_meta(cx, parameter, parameter.meta._replace(dtype=name if name in _FLOATS else "floating"))


@function(f"{HELPERS}.load_pretrained")
def _load(cx: Host, arguments: Arguments) -> Value:
    """Takes the model, the checkpoint's name and the keywords of `from_pretrained`."""
    model, (options, is_open) = model_in(arguments), _options(arguments, 2)
    special = [
        value
        for key, value in options.items()
        if any(word in key for word in _SPECIAL_LOADING) and value not in (NONE, FALSE)
    ]
    # With peft installed, a folder that holds an adapter loads as a model that is wholly frozen.
    may_be_adapter = cx.installed.is_installed("peft") or as_str(required(arguments, 1)) is None
    has_new_head = any(given(options.get(key)) for key in ("num_labels", "id2label"))
    for part in modules(model).names:
        cx.heap.write(part, "training", FALSE)
        add_marks(cx, part, *(() if part.is_a(HEAD) and has_new_head else ("loaded",)))
        if NAME_PATTERN in part.slots and may_be_adapter:
            part.slots[NAME_PATTERN] = part.slots[NAME_PATTERN]._replace(is_plain=False)
        if BUILT_AS in part.slots:
            quantizes = any(cx.truth(value) or FAMILY in getattr(value, "slots", ()) for value in special)
            cx.heap.write(part, QUANTIZED, boolean(cx, quantizes or None))  # the checkpoint may say so too
            cx.heap.write(part, _UNTIED, FALSE)
    if model.cls.site is None and (special or is_open or _ADAPTER_SAVED in cx.world.slots):
        for parameter in tensors(model).names:
            _set_first_flag(cx, parameter, None)
            if parameter.holder is not None and not (special or is_open):
                add_marks(cx, parameter.holder, MAY_LOAD_FROZEN)
    elif model.cls.site is None and may_be_adapter:
        for parameter in tensors(model).names:
            if parameter.holder is not None and "loaded" in parameter.holder.marks:
                parameter.node.assumption = "the checkpoint holds a whole model, and not a frozen adapter"
                add_marks(cx, parameter.holder, MAY_LOAD_FROZEN)
    elif special:
        for parameter in tensors(model).names:
            havoc_flag(cx, parameter, "quantized weights are frozen")
    _set_dtype(cx, model, None if special else options.get("dtype") or options.get("torch_dtype"))
    return NONE


@function(f"{HELPERS}.note_adapter_saved")
def _note_adapter_saved(cx: Host, arguments: Arguments) -> Value:
    cx.heap.write(cx.world, _ADAPTER_SAVED, TRUE)
    return NONE


@function(f"{HELPERS}.configure_pretrained")
def _configure(cx: Host, arguments: Arguments) -> Value:
    """Takes the model and the keywords of `from_config`."""
    options = _options(arguments, 1)[0]
    _set_dtype(cx, model_in(arguments), options.get("dtype") or options.get("torch_dtype"))
    return NONE


@function(f"{HELPERS}.may_wrap")
def _may_wrap(cx: Host, arguments: Arguments) -> Value:
    """A model that is built from other modules, as `EncoderDecoderModel` is, has parts with other names."""
    model, values = model_in(arguments), arguments.after(1).values()
    if any(map(is_module, reachable(cx, values))):
        havoc(cx, [model, *values], f"it was handed to `{model.cls.name}`")
    return NONE


def architectures_in(model: Instance) -> list[Instance]:
    return [part for part in modules(model).names if BUILT_AS in part.slots]


def _split_embeddings(cx: Host, model: Instance) -> Instance:
    """Its weight is one tensor, which the program may also reach by the architecture's own names."""
    groups = [part.slots[GROUP] for part in modules(model).names if part is model or SYMBOLIC in part.marks]
    part = model.slots["unknown", EMBEDDINGS_NAME] = unknown(cx, "the input embeddings")
    part.epoch, part.inside = model.epoch, model
    child = as_module(cx, part)
    assert child is not None
    child.cls, child.marks = stand_in(EMBEDDINGS, MODULE), frozenset({"loaded", SCATTERED})
    built = model.slots[BUILT_AS]
    child.slots[NAME_PATTERN] = NamePattern(is_renamed=True, rest=built.token_table)
    weight = child.slots["weight"] = child.slots.pop(GROUP)
    weight.is_group, weight.name, weight.node.assumption = False, "weight", ""
    set_meta(cx, weight, groups[0].meta)
    if agreed(group.node.requires_grad for group in groups) is None:
        havoc_flag(cx, weight, "it may be in a part of the model whose flags were set")
    return child


def embeddings_of(cx: Host, model: Instance) -> Value:
    held: Value | None = model.slots.get(EMBEDDINGS_NAME)
    return present(held) if held is not None else _split_embeddings(cx, model)


@function(f"{HELPERS}.input_embeddings")
def _input_embeddings(cx: Host, arguments: Arguments) -> Value:
    found = architectures_in(model_in(arguments))
    if not found or (len(found) > 1 and found[0] is not model_in(arguments)):
        raise NotModelled
    return embeddings_of(cx, found[0])


@function(f"{HELPERS}.replace_lm_head")
def _replace_lm_head(cx: Host, arguments: Arguments) -> Value:
    """A larger vocabulary gets a new output layer. A tied one goes on sharing the embeddings' weight."""
    for model in architectures_in(model_in(arguments)):
        old = cx.load(model, "lm_head") if model.slots[_UNTIED] == TRUE else None
        old = as_module(cx, old) if type(old) is Unknown else old
        if type(old) is Instance and type(group := old.slots.get(GROUP)) is Tensor:
            new = symbolic_module(cx, LM_HEAD, group.node.requires_grad, RETURNS_TENSOR)
            new.slots[NAME_PATTERN] = NamePattern()
            cx.store(model, "lm_head", new)
    return NONE
