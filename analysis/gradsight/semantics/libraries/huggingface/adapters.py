"""What PEFT does to a model: it freezes it, adds adapters, switches between them and takes them out.

A layer that is in sight is wrapped as PEFT wraps it. In a symbolic module, one group stands for an adapter.
"""

from __future__ import annotations

from functools import partial
from typing import Final, NamedTuple

from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    FALSE,
    ITEMS,
    NONE,
    TRUE,
    Const,
    Dict,
    Instance,
    Kind,
    List,
    Tuple,
    Unknown,
    Value,
    external,
    module_of,
    present,
)
from gradsight.semantics.escapes import havoc_flag
from gradsight.semantics.host import (
    Arguments,
    Host,
    add_marks,
    as_str,
    boolean,
    invoke,
    invoke_method,
    is_none,
    mark_escaped,
    unknown,
)
from gradsight.semantics.libraries.huggingface.forward import (
    BEFORE_LAYERS,
    CHECKPOINTS,
    HAS_ADAPTER,
    holds,
)
from gradsight.semantics.libraries.huggingface.pretrained import (
    EMBEDDINGS,
    HEAD,
    HEAD_NAMES,
    POOLER,
    QUANTIZED,
    model_in,
)
from gradsight.semantics.modelling import HELPERS
from gradsight.semantics.nn.parameter_names import NAME_PATTERN, NamePattern
from gradsight.semantics.nn.registration import IN_USE, MEMBERS, SCATTERED, children, modules, tensors
from gradsight.semantics.nn.symbolic import as_module, note_trained, symbolic_module
from gradsight.semantics.registry import (
    MODULE,
    NotModelled,
    declare_class,
    declare_family,
    declare_model,
    function,
    method,
    new_instance,
    required,
)
from gradsight.semantics.tensors.state import GROUP, set_meta, set_node
from gradsight.semantics.tensors.writing import set_requires_grad
from gradsight.trace.graph import SYMBOLIC, Origin
from gradsight.trace.tri import Tri, agreed, both

declare_model(
    "peft",
    *(f"peft.{name}" for name in "get_peft_model inject_adapter_in_model LoraConfig".split()),
    "peft.prepare_model_for_kbit_training",
)
declare_family("peft", r"PeftModel(For\w+)?", "peft", "PeftModel")
declare_family("peft", r"AutoPeftModel(For\w+)?", "peft", "AutoPeftModel")
declare_family("peft", r"(IA3|AdaLora|LoHa|LoKr|OFT|BOFT|Vera)Config", "peft", "TunerConfig")
declare_family("peft", r"(PromptTuning|PrefixTuning|PromptEncoder)Config", "peft", "PromptConfig")

_LORA_LAYER: Final = declare_class("peft.LoraLayer", MODULE)
_SAVED: Final = declare_class("peft.ModulesToSaveWrapper", MODULE)
_GROUP: Final = "peft.Adapter"
_ADAPTER: Final = ("adapter",)  # of a module that belongs to one: its name
_MAY_BE_EMPTY: Final = "may be empty"  # marks a group of which the model may have no member
_UNSURE: Final = ("adapted out of sight",)  # of a module that an adapter may have wrapped or copied
_LORA, _COPY, _PROMPT = ".lora_", ".modules_to_save.", "prompt_encoder."  # in the parameters' names
_EMBEDDING_WORDS: Final = ("emb", "wte", "shared")


class _Request(NamedTuple):
    name: str
    word: str  # in the names of its parameters; empty if not known
    targets: tuple[str, ...] | None  # None where they are not known
    saved: tuple[str, ...] | None
    is_loaded: bool


def _names(value: Value) -> tuple[str, ...] | None:
    if not isinstance(value, List | Tuple) or not value.items.exact:
        return () if is_none(value) else None
    names = [as_str(item) for item in value.items.values]
    return None if None in names else tuple(filter(None, names))


def _matches(path: str | None, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if path is not None and f".{path}".endswith(f".{name}")]


def _flag_all(cx: Host, module: Instance, value: Tri) -> None:
    for parameter in tensors(module).names:
        set_requires_grad(cx, parameter, value, "module")


def _of_adapter(part: Value, name: str) -> Value:
    assert isinstance(part, Instance)
    part.slots.update({_ADAPTER: Const(name), IN_USE: FALSE})
    return part


def _replace(cx: Host, root: Instance, old: Instance, new: Value) -> None:
    """No store is recorded: PEFT's wrapper holds the old layer."""
    for parent in modules(root).names:
        for name, held in list(parent.slots.items()):
            if held is old or (type(held) is Unknown and module_of(held) is old):
                cx.heap.write(parent, name, new)
        members = parent.slots.get(MEMBERS)
        if type(members) is Dict:
            for key in [key for key, held in members.slots.items() if held is old]:
                cx.heap.write(members, key, new)
        elif type(members) is List and any(held is old for held in members.items.values):
            values = tuple(new if held is old else held for held in members.items.values)
            cx.heap.write(members, ITEMS, members.items._replace(values=values))


def _wrapper(cx: Host, root: Instance, layer: Instance, kind: str, inner: str, *tables: str) -> Instance:
    if layer.is_a(kind):
        return layer
    wrapper = new_instance(cx, kind, training=layer.slots.get("training", TRUE))
    wrapper.name, wrapper.holder = layer.name, layer.holder
    _replace(cx, root, layer, wrapper)
    wrapper.slots[inner] = layer
    add_marks(cx, layer, "loaded")  # it is meant to stay as it is
    for table in tables:
        cx.store(wrapper, table, invoke(cx, external("torch.nn.ModuleDict")))
    return wrapper


def _add_entry(cx: Host, wrapper: Instance, table: str, name: str, part: Value) -> None:
    invoke_method(cx, wrapper.slots[table], "__setitem__", Const(name), _of_adapter(part, name))


def _wrap_in_lora(cx: Host, root: Instance, layer: Instance, name: str) -> None:
    wrapper = _wrapper(cx, root, layer, _LORA_LAYER, "base_layer", "lora_A", "lora_B")
    base, rank = wrapper.slots["base_layer"], unknown(cx, kind=Kind.INT)
    sizes = cx.load(base, "in_features"), rank, cx.load(base, "out_features")
    for table, shape in (("lora_A", sizes[:2]), ("lora_B", sizes[1:])):
        linear = cx.call(external("torch.nn.Linear"), Arguments(shape, {"bias": FALSE}))
        _add_entry(cx, wrapper, table, name, linear)


def _keep_a_copy(cx: Host, root: Instance, layer: Instance, name: str) -> None:
    wrapper = _wrapper(cx, root, layer, _SAVED, "original_module", "modules_to_save")
    copy = invoke(cx, external("copy.deepcopy"), wrapper.slots["original_module"])
    if type(copy) is not Instance:
        raise NotModelled
    if NAME_PATTERN in copy.slots:
        copy.slots[NAME_PATTERN] = NamePattern()
    _add_entry(cx, wrapper, "modules_to_save", name, copy)


def _add_group(cx: Host, owner: Instance, request: _Request, word: str, *marks: str) -> None:
    group = symbolic_module(cx, _GROUP, True, loaded=request.is_loaded)
    group.slots[NAME_PATTERN] = NamePattern(word, True, word == _PROMPT, is_plain=bool(word))
    add_marks(cx, group, SCATTERED, *marks)
    base, made = owner.slots[GROUP], group.slots[GROUP]
    if word == _COPY or (word and cx.installed.is_older("peft", (0, 12))):
        set_meta(cx, made, base.meta)  # otherwise PEFT keeps an adapter in float32
    stem = word.strip("._") or "adapter"
    name = f"{stem}_{request.name}"
    cx.store(owner, name, _of_adapter(group, request.name))


def _is_library_part(module: Instance) -> bool:
    return module.is_a(EMBEDDINGS) or module.is_a(HEAD) or (SYMBOLIC in module.marks and _is_split(module))


def _is_split(module: Instance) -> bool:
    return (
        module.holder is not None
        and GROUP in module.holder.slots
        and module.slots[GROUP] in (module.holder.slots[GROUP].parts)
    )


def _original_modules(root: Instance) -> dict[Instance, str | None]:
    """Without what lies inside PEFT's own wrappers and groups."""
    every = modules(root).names
    wrappers = [one for one in every if one.is_a(_LORA_LAYER) or one.is_a(_SAVED)]
    inner = {part for one in wrappers for part in modules(one).names if part is not one}
    return {one: path for one, path in every.items() if one not in inner and _ADAPTER not in one.slots}


def _lose_sight(cx: Host, module: Instance) -> None:
    mark_escaped(cx, module)
    cx.heap.write(module, _UNSURE, TRUE)


def _save_modules(cx: Host, root: Instance, request: _Request, symbolic: list[Instance]) -> None:
    found: set[str] = set()
    for module, path in _original_modules(root).items():
        is_head = module.slots.get("original_module", module).is_a(HEAD)
        if request.saved is None:
            if module is not root and (is_head or (GROUP not in module.slots and module.cls.site is None)):
                _lose_sight(cx, module)
                add_marks(cx, module, "loaded")
            continue
        names = (
            [name for name in request.saved if name in HEAD_NAMES]
            if is_head
            else _matches(path, request.saved)
        )
        if names and (is_head or not _is_library_part(module)) and module is not root:
            _keep_a_copy(cx, root, module, request.name)
            found.update(HEAD_NAMES if is_head else names)
    if request.saved is None or not found.issuperset(request.saved):
        may_embed = request.saved is None or any(
            w in name for name in request.saved for w in _EMBEDDING_WORDS
        )
        for module in symbolic:
            _add_group(cx, module, request, _COPY, _MAY_BE_EMPTY, *[BEFORE_LAYERS] * may_embed)


def _adapt_layers(cx: Host, root: Instance, request: _Request, symbolic: list[Instance]) -> None:
    found: set[str] = set()
    is_lora, is_unsure = request.word == _LORA, False
    for module, path in _original_modules(root).items():
        names = _matches(path, request.targets or ())
        is_layer = module.is_a(_LORA_LAYER) or (module.cls.site is None and "weight" in module.slots)
        is_own = not (module.holder and module.holder.is_a(POOLER))
        if module.is_a(HEAD) and set(HEAD_NAMES).intersection(request.targets or ()):
            add_marks(cx, module, "loaded")  # the adapter stands in for its training
        elif not is_layer or module.is_a(EMBEDDINGS) or request.word == _PROMPT:
            continue
        elif names and is_lora and (module.is_a("torch.nn.Linear") or module.is_a(_LORA_LAYER)):
            _wrap_in_lora(cx, root, module, request.name)
            found.update(names * is_own)
        elif names or request.targets is None or (path is None and request.targets):
            mark_escaped(cx, module)
            add_marks(cx, module, "loaded")
            is_unsure |= is_own and bool(names or not symbolic)
    targets = request.targets or ()
    is_certain = len(symbolic) == 1 and not is_unsure and not (targets and found.issuperset(targets))
    may_embed = request.targets is None or any(word in name for name in targets for word in _EMBEDDING_WORDS)
    marks = [*[_MAY_BE_EMPTY] * (not is_certain), *[BEFORE_LAYERS] * (may_embed or request.word == _PROMPT)]
    for module in symbolic:
        _add_group(cx, module, request, request.word, *marks)


def _parts_of_adapters(root: Instance) -> list[Instance]:
    return [module for module in modules(root).names if _ADAPTER in module.slots]


def _freeze_base(cx: Host, root: Instance, bias: Value) -> None:
    parameters = list(tensors(root).names)
    note_trained(cx, [one for one in parameters if one.holder and SYMBOLIC not in one.holder.marks])
    for parameter in parameters:
        may_train = bias != Const("none") and (parameter.is_group or parameter.name == "bias")
        set_requires_grad(cx, parameter, None if may_train else False, "module")


@function(f"{HELPERS}.add_adapter")
def _add_adapter(cx: Host, arguments: Arguments) -> Value:
    """Takes the model, the adapter's name and its config. The adapter is neither active nor frozen yet."""
    root, name, config = model_in(arguments), as_str(required(arguments, 1)), required(arguments, 2)
    earlier = _parts_of_adapters(root)
    if name is None or any(part.slots[_ADAPTER] == Const(name) for part in earlier):
        raise NotModelled
    request = _Request(
        name,
        as_str(cx.load(config, "_word")) or "",
        _names(invoke_method(cx, config, "_targets")),
        _names(invoke_method(cx, config, "_saved")),
        cx.load(config, "_is_loaded") == TRUE,
    )
    originals = _original_modules(root)
    if not earlier:
        _freeze_base(cx, root, cx.load(config, "bias"))
    for module in originals if earlier else ():  # some releases freeze the model again
        for parameter in tensors(module, recurse=False).names:
            if parameter.node.requires_grad:
                havoc_flag(cx, parameter, "a further adapter may have frozen it")
    for module in originals:
        if pattern := module.slots.get(NAME_PATTERN):  # its checkpoint is taken to hold no adapter
            module.slots[NAME_PATTERN] = pattern._replace(is_plain=True)
        if GROUP not in module.slots and (module.cls.open or module.escaped):
            mark_escaped(cx, module)
    symbolic = [module for module in originals if GROUP in module.slots and not _is_library_part(module)]
    _save_modules(cx, root, request, symbolic)
    _adapt_layers(cx, root, request, symbolic)
    return NONE


def _is_named(cx: Host, part: Instance, wanted: Value) -> Tri:
    names = (text,) if (text := as_str(wanted)) is not None else _names(wanted)
    return None if names is None else part.slots[_ADAPTER].value in names


@function(f"{HELPERS}.activate_adapter")
def _activate(cx: Host, arguments: Arguments) -> Value:
    """Takes the model, one or more names or None, and whether those adapters train. The others are frozen."""
    root, wanted, trains = model_in(arguments), required(arguments, 1), cx.truth(required(arguments, 2))
    for part in _parts_of_adapters(root):
        is_active = _is_named(cx, part, wanted)
        cx.heap.write(part, IN_USE, boolean(cx, is_active))
        _flag_all(cx, part, both(both(is_active, trains), _MAY_BE_EMPTY not in part.marks or None))
    for module in modules(root).names if trains is not False and not is_none(wanted) else ():
        for parameter in tensors(module, recurse=False).names if _UNSURE in module.slots else ():
            havoc_flag(cx, parameter, "it may be one of the adapter's `modules_to_save`")
    return NONE


@function(f"{HELPERS}.leave_adapter_inactive")
def _leave_inactive(cx: Host, arguments: Arguments) -> Value:
    """Takes the model, the name of a further adapter, and whether that is to train."""
    root, trains = model_in(arguments), cx.truth(required(arguments, 2))
    for part in _parts_of_adapters(root):
        if _is_named(cx, part, required(arguments, 1)):
            _flag_all(cx, part, both(trains, None))  # releases differ
        elif part.slots[IN_USE] != FALSE:
            for parameter in tensors(part).names:
                if parameter.node.requires_grad is False:
                    havoc_flag(cx, parameter, "in some releases a further adapter unfreezes the active one")
    return NONE


def _in_use(wrapper: Instance, table: str) -> dict[str, Instance]:
    parts = children(wrapper.slots[table]).names
    return {name or "": part for part, name in parts.items() if part.slots[IN_USE] != FALSE}


def _note_left_frozen(cx: Host, group: Tensor, adapter: Tensor) -> None:
    """The merged weights take the place of a trainable adapter, so it is here that training ends."""
    if group.node.requires_grad is False and adapter.node.requires_grad:
        set_node(
            cx, group, Node(cx.heap.epoch, Origin.FLAG, "module", cx.now(), False, True, (adapter.node,))
        )


@function(f"{HELPERS}.remove_adapters")
def _remove(cx: Host, arguments: Arguments) -> Value:
    """The model's own weights stay frozen."""
    root = model_in(arguments)
    for module in modules(root).names:
        if module.is_a(_LORA_LAYER):
            _replace(cx, root, module, module.slots["base_layer"])
        elif module.is_a(_SAVED):
            kept = next(iter(_in_use(module, "modules_to_save").values()), module.slots["original_module"])
            cx.heap.write(kept, _ADAPTER, ABSENT)
            _replace(cx, root, module, kept)
        elif module.is_a(_GROUP) and module.holder is not None:
            is_copy = module.slots[NAME_PATTERN].infix in (_COPY, "")
            if is_copy and module.slots[GROUP].node.requires_grad is not False:
                havoc_flag(cx, module.holder.slots[GROUP], "it may hold one of the `modules_to_save`")
            cx.heap.write(module.holder, module.name, ABSENT)
            _note_left_frozen(cx, module.holder.slots[GROUP], module.slots[GROUP])
    return NONE


@method(Instance, _LORA_LAYER, "forward")
def _run_lora(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    result = cx.call(wrapper.slots["base_layer"], arguments)
    for name, first in _in_use(wrapper, "lora_A").items():

        def adapted(name: str = name, first: Instance = first, base: Value = result) -> Value:
            second = cx.subscript(wrapper.slots["lora_B"], Const(name))
            return cx.operate("add", base, invoke(cx, second, invoke(cx, first, required(arguments, 0))))

        plain = partial(present, result)
        result = adapted() if first.slots[IN_USE] == TRUE else cx.alternatives([adapted, plain])
    if type(result) is Tensor:
        result.node.grad_fn = None  # PEFT may cast it
    return result


def _chosen(cx: Host, wrapper: Instance) -> list[Instance]:
    copies = list(_in_use(wrapper, "modules_to_save").values())
    is_certain = agreed(cx.truth(copy.slots[IN_USE]) for copy in copies) if copies else False
    return copies if is_certain else [*copies, wrapper.slots["original_module"]]


@method(Instance, _SAVED, "forward")
def _run_saved(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    paths = [partial(cx.call, part, arguments) for part in _chosen(cx, wrapper)]
    return paths[0]() if len(paths) == 1 else cx.alternatives(paths)


@method(Instance, _SAVED, "__getattr__")
def _of_saved(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    return cx.load(_chosen(cx, wrapper)[0], as_str(required(arguments, 0)) or "")


@method(Instance, _LORA_LAYER, "__getattr__")
def _of_base_layer(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    return cx.load(wrapper.slots["base_layer"], as_str(required(arguments, 0)) or "")


@function(f"{HELPERS}.as_module")
def _as_module(cx: Host, arguments: Arguments) -> Value:
    value = required(arguments, 0)
    return (type(value) is Unknown and as_module(cx, value)) or value


@function(f"{HELPERS}.note_own_adapter")
def _note_own_adapter(cx: Host, arguments: Arguments) -> Value:
    cx.heap.write(model_in(arguments), HAS_ADAPTER, TRUE)
    return NONE


function(f"{HELPERS}.is_checkpointing")(
    lambda cx, arguments: boolean(cx, holds(cx, model_in(arguments), CHECKPOINTS))
)
function(f"{HELPERS}.is_quantized")(
    lambda cx, arguments: boolean(cx, holds(cx, model_in(arguments), QUANTIZED))
)
