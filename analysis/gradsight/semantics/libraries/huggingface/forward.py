"""The forward pass of a model of transformers: embeddings, layers that may be checkpointed, and a head."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from gradsight.domain.events import Checkpointed
from gradsight.domain.graph import Node
from gradsight.domain.points import Frame, Site
from gradsight.domain.tensors import Meta, Tensor, owner_of
from gradsight.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    Dict,
    Instance,
    Kind,
    PossiblyUnbound,
    Unknown,
    Value,
    Wrapper,
    external,
    options_of,
    present,
)
from gradsight.semantics.autograd.modes import with_grad
from gradsight.semantics.escapes import pure_result, reachable
from gradsight.semantics.host import (
    Arguments,
    Host,
    add_marks,
    as_str,
    boolean,
    given,
    invoke,
    is_none,
    mode_of,
    unknown,
)
from gradsight.semantics.libraries.huggingface.architectures import Architecture
from gradsight.semantics.libraries.huggingface.names import PRETRAINED
from gradsight.semantics.libraries.huggingface.pretrained import (
    BUILT_AS,
    EMBEDDINGS,
    EMBEDDINGS_NAME,
    HEAD,
    LM_HEAD,
    POOLER,
    architectures_in,
    backbone_of,
    built_as,
    embeddings_of,
    head_of,
    model_in,
)
from gradsight.semantics.modelling import HELPERS
from gradsight.semantics.nn.registration import IN_USE, children, is_module, modules, tensors
from gradsight.semantics.nn.symbolic import ALTERED, TRACKS_INPUT, run_hooked_children
from gradsight.semantics.plain_calls import unfollowed_result
from gradsight.semantics.registry import function, method, required
from gradsight.semantics.sequences import part_of
from gradsight.semantics.tensors.state import (
    GROUP,
    cut_node,
    leaf_if_untracked,
    node_of,
    provenance,
    tensor_of,
    undecided_node,
)
from gradsight.semantics.unknown_attributes import IS_RECORD
from gradsight.trace.graph import SYMBOLIC, Cut, Origin
from gradsight.trace.labels import TRANSFORMERS
from gradsight.trace.tri import Tri, any_of, both

HAS_ADAPTER: Final = ("has an adapter",)  # that the model's own `add_adapter` or `load_adapter` gave it
BEFORE_LAYERS: Final = "before the layers"  # marks an adapter that may act on the embeddings
CHECKPOINTS: Final = ("checkpoints",)
_REENTRANT: Final = ("reentrant",)  # a `_Switched` if the checkpoints certainly are
_INDICES: Final = frozenset("input_ids decoder_input_ids token_type_ids position_ids".split())
_FEATURES: Final = frozenset("inputs_embeds pixel_values input_values input_features".split())
_CHECKPOINT: Final = "torch.utils.checkpoint.checkpoint"
_FLOATING: Final = Meta("floating", None, None, None)

Edge = tuple[Node, Tri]  # a source, and whether the result is computed from it


class _Switched(Value):
    """The user's call that has switched checkpointing on."""

    __slots__ = ("site",)

    def __init__(self, site: Site) -> None:
        self.site = site


def holds(cx: Host, model: Instance, key: tuple[str]) -> Tri:
    value = model.slots.get(key, FALSE)
    return None if type(value) is PossiblyUnbound else cx.truth(value)


def _computed(cx: Host, name: str, edges: Iterable[Edge]) -> Node:
    records, uses = mode_of(cx).records, dict(edges)
    flags = [both(source.requires_grad, used) for source, used in uses.items()]
    live = tuple(both(one, records) for one in flags)
    tracked = any_of(live)
    origin, label = Origin.OPERATION, name
    if tracked is None:
        origin, label = Origin.UNKNOWN, f"the `forward` of `{name}` is not followed"
    node = Node(
        cx.heap.epoch, origin, label, cx.now(), tracked, leaf_if_untracked(tracked), tuple(uses), live
    )
    node.frees = True
    if records is False and any_of(flags) is not False:
        node.cut = Cut.MODE
    return node


def _weights(cx: Host, module: Instance, used: Tri) -> list[Edge]:
    return [(node_of(cx, parameter), used) for parameter in tensors(module).names]


def _inputs(cx: Host, built: Architecture, arguments: Arguments) -> list[Edge]:
    first = "input_ids" if built.reads_text else "pixel_values" if built.reads_text is False else ""
    named = [(first if index == 0 else "", one) for index, one in enumerate(arguments.items().values)]
    edges: list[Edge] = []
    for name, value in (*named, *arguments.keywords.items()):
        is_plain = name in _INDICES or name in ("attention_mask", "labels", "use_cache", "return_dict")
        value = present(value) if is_plain else tensor_of(cx, present(value)) or present(value)
        is_certain = name in _FEATURES and type(value) is Tensor
        for node in filter(None, (provenance(cx, one) for one in reachable(cx, [value]))):
            is_idle = name in _INDICES or (is_plain and not node.requires_grad)
            edges.append((node, False if is_idle else (is_certain and node is provenance(cx, value)) or None))
    if arguments.more_keywords and not arguments.more_are_data:
        edges.append((undecided_node(cx, "it depends on keyword arguments that are not known", ()), None))
    return edges


def _tracked_input(cx: Host, model: Instance) -> list[Edge]:
    tracks = holds(cx, model, TRACKS_INPUT)
    leaf = Node(cx.heap.epoch, Origin.CREATED, "the output of the embeddings", cx.now(), tracks, True)
    Tensor(cx.heap.epoch, leaf, _FLOATING).name = leaf.name = "embeddings"
    return [] if tracks is False else [(leaf, True)]


@method(Instance, EMBEDDINGS, "forward")
def _embed(cx: Host, table: Instance, arguments: Arguments) -> Value:
    model, edges = table.holder or table, [*_weights(cx, table, True)]
    edges += [(node, None) for value in arguments.values() if (node := provenance(cx, value)) and node.inputs]
    for part in children(model).names:
        if SYMBOLIC in part.marks or BEFORE_LAYERS in part.marks:
            edges += _weights(cx, part, None)
    if table.escaped or model.escaped:
        edges.append((undecided_node(cx, ALTERED, ()), None))
    node = _computed(cx, "the input embeddings", edges)
    for leaf, _ in _tracked_input(cx, model) if not node.requires_grad else ():
        leaf.is_leaf = True if node.requires_grad is False else None
        return owner_of(leaf) or Tensor(cx.heap.epoch, leaf, _FLOATING)
    return Tensor(cx.heap.epoch, node, _FLOATING)


@method(Instance, HEAD, "forward")
@method(Instance, LM_HEAD, "forward")
def _run_head(cx: Host, head: Instance, arguments: Arguments) -> Value:
    given = tensor_of(cx, required(arguments, 0))
    edges = [*_weights(cx, head, True), *([(node_of(cx, given), True)] if given else [])]
    if head.escaped:
        edges.append((undecided_node(cx, ALTERED, ()), None))
    return Tensor(cx.heap.epoch, _computed(cx, head.cls.name, edges), _FLOATING)


@method(Instance, POOLER, "forward")
def _pool(cx: Host, pooler: Instance, arguments: Arguments) -> Value:
    return invoke(cx, external("torch.tanh"), invoke(cx, cx.load(pooler, "dense"), required(arguments, 0)))


def _embedded(cx: Host, model: Instance, arguments: Arguments) -> list[Edge]:
    table, is_bypassed = model.slots.get(EMBEDDINGS_NAME), arguments.keywords.get("inputs_embeds", NONE)
    used = True if is_none(is_bypassed) else None  # the output layer may share the weight
    if type(table) is not Instance:
        return [] if type(is_bypassed) is Tensor else [(node, used) for node, _ in _tracked_input(cx, model)]
    if used is None:
        return _weights(cx, table, None)
    output = provenance(cx, invoke(cx, table, unknown(cx, "token ids", Kind.BATCH)))
    return [(output, True)] if output else []


def _layers(cx: Host, model: Instance, built: Architecture, arguments: Arguments, apart: list[Value]) -> Node:
    """`apart` are the children that run after the layers."""
    before = [*_inputs(cx, built, arguments), *_embedded(cx, model, arguments)]
    # With the token table apart, the group holds the layers and what follows them, such as the last norm.
    backbone = backbone_of(model)  # once that is apart, the group may have nothing left
    group: Edge = node_of(cx, model.slots[GROUP]), not is_module(backbone) or None
    is_apart = bool(built.token_table) and type(model.slots.get(EMBEDDINGS_NAME)) is Instance
    inside = [group] if is_apart else []
    before += [] if is_apart else [group]
    for part in children(model).names:
        if part not in apart and part is not model.slots.get(EMBEDDINGS_NAME):
            used = cx.truth(part.slots[IN_USE]) if IN_USE in part.slots else part is backbone or None
            (inside if IN_USE in part.slots and BEFORE_LAYERS not in part.marks else before).extend(
                _weights(cx, part, used)
            )
    own = tensors(model, recurse=False).names
    before += [(node_of(cx, parameter), None) for parameter in own if not parameter.is_group]
    before += [(node, None) for node in run_hooked_children(cx, model, [node for node, _ in before])]
    if model.escaped:
        before.append((undecided_node(cx, ALTERED, ()), None))
    node, switched = _computed(cx, model.cls.name, [*before, *inside]), model.slots.get(_REENTRANT)
    if not (isinstance(switched, _Switched) and model.slots.get("training") == TRUE and node.requires_grad):
        return node
    if any_of(both(source.requires_grad, used) for source, used in before) is not False:
        return node
    cut = cut_node(cx, _CHECKPOINT, Cut.CHECKPOINT, (node,))
    frame = Frame("checkpoint", cut.at.site, cut.at.frame, None, None, cx.clock, TRANSFORMERS)
    cut.at = cut.at._replace(site=switched.site, frame=frame)
    cx.log.add(Checkpointed(cut.at, cut))
    return cut if group[0].requires_grad is False else _computed(cx, model.cls.name, [(cut, True), group])


def _after(cx: Host, part: Value | None, hidden: Node) -> Node | None:
    if part is None or not is_module(part):
        return None
    output = tensor_of(cx, invoke(cx, part, Tensor(cx.heap.epoch, hidden, _FLOATING)))
    return None if output is None else node_of(cx, output)


def _output(cx: Host, name: str, whole: Node, fields: dict[str, Node], first: list[str]) -> Unknown:
    """A `ModelOutput` or a tuple. `first` are the fields that certainly lead it."""
    reason = f"the `forward` of `{name}` is not followed"
    output = unknown(cx, reason, node=whole)
    output.slots[IS_RECORD] = TRUE
    for key, node in fields.items():
        may_be_none = key == "loss" and key not in first
        field = (
            unknown(cx, reason, node=node)
            if may_be_none
            else owner_of(node) or Tensor(cx.heap.epoch, node, _FLOATING)
        )
        output.slots[key] = output.slots[Const(key)] = field
    output.slots.update({Const(index): output.slots[key] for index, key in enumerate(first)})
    return output


@method(Instance, PRETRAINED, "_run_architecture")
def _forward(cx: Host, model: Instance, arguments: Arguments) -> Value:
    built, name = built_as(model), model.cls.name
    if built is None:  # a subclass has skipped the constructor, and builds the layers itself
        for part in modules(model).names:
            add_marks(cx, part, "called")
        return unfollowed_result(cx, f"{name}.forward", [model, *arguments.values()])
    pooler = model.slots.get("pooler") if built.has_pooler else None
    head = found[1] if (found := head_of(model)) else model.slots.get("lm_head")
    head = head if found or (type(head) is Instance and built.is_language_model) else None
    if type(head) is Instance and SYMBOLIC in head.marks:
        head = None  # it is only a name for a part of the group
    replaced = [part for part in children(model).names if part.is_a(HEAD)]
    hidden = _layers(cx, model, built, arguments, [*filter(None, (pooler, head)), *replaced])
    fields = {"last_hidden_state": hidden}
    if pooled := _after(cx, pooler, hidden):
        fields["pooler_output"] = pooled
    logits = _after(cx, head, hidden) or _computed(cx, name, [(hidden, True)])
    labels = [(node, None) for one in arguments.keywords.values() if (node := provenance(cx, one))]
    loss = _computed(cx, name, [*(edge for edge in labels if edge[0].requires_grad), (logits, True)])
    fields.update(logits=logits, loss=loss)
    has_labels = type(arguments.keywords.get("labels")) is Tensor
    lacks_labels = not (arguments.open or given(arguments.keywords.get("labels")) or arguments.positional[1:])
    if built.task == "Model":
        first = ["last_hidden_state"]
        first += ["pooler_output"] if pooled else []
    elif built.has_classifier or built.is_language_model:
        first = ["loss", "logits"] if has_labels else ["logits"] if lacks_labels else []
    else:
        first = []
    # Any other field, such as `hidden_states`, comes from the layers, and perhaps from what follows them.
    whole = _computed(cx, name, [(loss, None), *([(pooled, None)] if pooled else []), (hidden, True)])
    whole.frees = None  # it is no tensor
    output = _output(cx, name, whole, fields, first)
    states = output.slots["hidden_states"] = output.slots[Const("hidden_states")] = part_of(cx, output)
    if built.reads_text or built.family == "Auto":
        states.slots[Const(-1)] = output.slots["last_hidden_state"]
    if not first and (built.has_classifier or built.is_language_model):
        output.slots[Const(0)] = output.slots["loss"]  # or the logits, whose flags are the same
    if built.task == "Model" and not pooled:
        output.slots["pooler_output"] = unknown(cx, output.reason, node=whole)
    return output


@method(Instance, PRETRAINED, "_generated")
def _generated(cx: Host, model: Instance, arguments: Arguments) -> Value:
    """Token ids, scores or hidden states: all come from passes without gradients."""
    edges: list[Edge] = [(node_of(cx, parameter), None) for parameter in tensors(model).names]
    edges += [(node, None) for value in reachable(cx, arguments.values()) if (node := provenance(cx, value))]
    cut = with_grad(cx, False, "generate", lambda: _computed(cx, f"{model.cls.name}.forward", edges))
    node = Node(cx.heap.epoch, Origin.OPERATION, "generate", cut.at, False, True, (cut,))
    return unknown(cx, "`generate` runs without gradients", Kind.BATCH, node)


@function(f"{HELPERS}.track_inputs")
def _track_inputs(cx: Host, arguments: Arguments) -> Value:
    for model in architectures_in(model_in(arguments)):
        cx.heap.write(model, TRACKS_INPUT, required(arguments, 1))
    return NONE


def _switch_own_layers(cx: Host, model: Instance, options: Value, is_on: bool) -> None:
    """A user's layer takes part by having the attribute `gradient_checkpointing`."""
    keywords = Arguments()
    keywords.more_keywords = type(options) is not Dict
    keywords.keywords = {k: present(v) for k, v in getattr(options, "slots", {}).items() if type(k) is str}

    def run(cx: Host, inner: Arguments) -> Value:
        merged = inner.after(0)
        merged.keywords = {**keywords.keywords, **inner.keywords}
        merged.more_keywords |= keywords.more_keywords
        return cx.call(external(_CHECKPOINT), merged)

    for part in modules(model).names:
        if "gradient_checkpointing" in part.slots:
            cx.heap.write(part, "gradient_checkpointing", boolean(cx, is_on))
            cx.heap.write(part, "_gradient_checkpointing_func", Wrapper(run, (), binds=False))


@function(f"{HELPERS}.enable_checkpointing")
def _enable_checkpointing(cx: Host, arguments: Arguments) -> Value:
    """Takes the model and the keywords for `checkpoint`, which may be None.

    Gives whether the library also makes the inputs require grad.
    """
    root, options = model_in(arguments), required(arguments, 1)
    is_old = cx.installed.is_older("transformers", (5, 0))
    if is_none(options):
        options = Dict(cx.heap.epoch)
        options.slots["use_reentrant"] = boolean(cx, is_old)
    reentrant = options.slots.get("use_reentrant") if type(options) is Dict else None
    is_reentrant = reentrant is not None and cx.truth(present(reentrant))
    _switch_own_layers(cx, root, options, True)
    cx.heap.write(root, CHECKPOINTS, TRUE)
    for model in architectures_in(root):
        cx.heap.write(model, _REENTRANT, _Switched(cx.site) if is_reentrant else NONE)
        if is_reentrant and model.slots[BUILT_AS].token_table:
            embeddings_of(cx, model)  # so that its flag is kept apart from that of the layers
    built = built_as(root)
    reads_text = False if is_old else built.reads_text if built else None
    return boolean(cx, any_of([reads_text, holds(cx, root, HAS_ADAPTER)]))


@function(f"{HELPERS}.disable_checkpointing")
def _disable_checkpointing(cx: Host, arguments: Arguments) -> Value:
    root = model_in(arguments)
    _switch_own_layers(cx, root, NONE, False)
    cx.heap.write(root, CHECKPOINTS, FALSE)
    for model in architectures_in(root):
        cx.heap.write(model, _REENTRANT, NONE)
    return boolean(cx, holds(cx, root, HAS_ADAPTER))


@function(f"{HELPERS}.without_gradients")
def _without_gradients(cx: Host, arguments: Arguments) -> Value:
    label = as_str(required(arguments, 0)) or ""
    return with_grad(cx, False, label, lambda: invoke(cx, required(arguments, 1)))


function(f"{HELPERS}.computed_from")(
    lambda cx, arguments: pure_result(cx, as_str(required(arguments, 0)) or "", arguments.after(1).values())
)


@function(f"{HELPERS}.present_fields")
def _present_fields(cx: Host, arguments: Arguments) -> Value:
    """Those of a `ModelOutput` that are not None, in their order."""
    output, fields = required(arguments, 0), Dict(cx.heap.epoch)
    for name, held in output.slots.items() if type(output) is Instance else ():
        options = options_of(present(held))
        if type(name) is str and not all(map(is_none, options)):
            may_be_none = any(is_none(one) or (type(one) is Unknown and not one.node) for one in options)
            fields.slots[name] = PossiblyUnbound(held) if may_be_none else held
    return fields
