"""timm's registry and builder, which lead to the plain torch code of a model."""

from __future__ import annotations

from typing import Final

from gradsight.domain.joins import Joiner
from gradsight.domain.values import (
    FALSE,
    NONE,
    Class,
    Const,
    Dict,
    Function,
    Kind,
    Tuple,
    Value,
    present,
)
from gradsight.semantics.host import (
    Arguments,
    Host,
    as_str,
    flag,
    given,
    is_none,
    scalar,
    unknown,
)
from gradsight.semantics.libraries.vision import as_pretrained, symbolic_model
from gradsight.semantics.registry import (
    NotModelled,
    follow_package,
    function,
    package,
    required,
)
from gradsight.semantics.selection import note_selector
from gradsight.semantics.sequences import items_of

follow_package("timm")

_OWN_MODELS: Final = "models registered with timm"  # in the world

# Arguments of `create_model` and of the builder that say where weights come from, or how layers compute.
_NOT_FOR_THE_CLASS: Final = (
    *"model_name model_cls variant pretrained pretrained_cfg pretrained_cfg_overlay checkpoint_path".split(),
    *"cache_dir scriptable exportable no_jit model_cfg feature_cfg pretrained_strict".split(),
    *"pretrained_filter_fn kwargs_filter pretrained_model_args features_only pruned".split(),
)


@package("timm.data")
def _data(cx: Host, name: str, arguments: Arguments) -> Value:
    return unknown(cx, "loaded data", Kind.BATCH)


@package("timm.utils")
def _utility(cx: Host, name: str, arguments: Arguments) -> Value | None:
    """Its scalers run the backward and the step, though they are made with no tensor or model."""
    return cx.follow(name, arguments) if name.endswith("Scaler") else None


@function(*(f"timm.models.{home}register_model" for home in ("", "registry.", "_registry.")))
def _register_model(cx: Host, arguments: Arguments) -> Value:
    """The program's own models are kept here. timm's are found by their names."""
    builder = required(arguments, 0, "fn")
    if type(builder) is Function and not builder.scope.file.is_installed:
        # Like a definition at import, this holds on every path, so it needs no journal.
        cx.world.slots.setdefault(_OWN_MODELS, Dict(0)).slots[builder.name] = builder
    return builder


@function("timm.create_model", "timm.models.create_model", "timm.models._factory.create_model")
def _create_model(cx: Host, arguments: Arguments) -> Value:
    chosen = arguments.get(0, "model_name")
    name = (as_str(chosen) or "").partition(".")[0]
    if chosen is not None and name.isidentifier() and len(arguments.positional) <= 2 and not arguments.open:
        note_selector(cx, chosen)
        dropped = ("model_name", "checkpoint_path", "cache_dir", "scriptable", "exportable", "no_jit")
        options = {k: v for k, v in arguments.without(*dropped).keywords.items() if not is_none(v)}
        options["pretrained"] = arguments.get(1, "pretrained") or FALSE
        if (own := cx.world.slots.get(_OWN_MODELS)) is not None and name in own.slots:
            added = dict.fromkeys(("pretrained_cfg", "pretrained_cfg_overlay", "cache_dir"), NONE)
            return cx.call(
                cx.subscript(own, chosen if as_str(chosen) == name else Const(name)),
                Arguments((), added | options),
            )
        if (model := cx.follow(f"timm.models.{name}", Arguments((), options))) is not None:
            has_weights = flag(cx, arguments, 1, "pretrained", False) is not False
            return (
                as_pretrained(cx, model) if has_weights or "checkpoint_path" in arguments.keywords else model
            )
    several = arguments.open or not {"features_only", "aux_logits"}.isdisjoint(arguments.keywords)
    return symbolic_model(cx, "timm.create_model", arguments, not several)


def _from_weights(cx: Host, variant: str, key: str) -> Value | None:
    """What all the variant's sets of weights say, in the table of the module that is running."""
    table, found = cx.load_name("default_cfgs"), None
    for name, entry in table.slots.items() if type(table) is Dict else ():
        if type(name) is str and name.partition(".")[0] == variant:
            value = (
                present(entry.slots.get(key, NONE)) if type(entry) is Dict else unknown(cx, kind=Kind.PLAIN)
            )
            found = value if found is None else Joiner(cx).values(found, value)
    return found


def _takes(cls: Value, parameter: str) -> bool:
    methods = (
        (m for base in cls.mro if type(base) is Class for m in base.methods) if type(cls) is Class else ()
    )
    initialiser = next((method for method in methods if method.name.endswith(".__init__")), None)
    return initialiser is not None and any(each.arg == parameter for each in initialiser.node.args.args)


@function("timm.models._builder.build_model_with_cfg")
def _build(cx: Host, arguments: Arguments) -> Value:
    cls, variant = required(arguments, 0, "model_cls"), as_str(arguments.get(1, "variant"))
    is_rebuilt = any(
        flag(cx, arguments, None, key, False) is not False for key in ("features_only", "pruned")
    )
    if variant is None or is_rebuilt or len(arguments.positional) > 3:
        raise NotModelled
    options = arguments.without(*_NOT_FOR_THE_CLASS).keywords
    if "num_classes" not in options:
        is_overlaid = not {"pretrained_cfg", "pretrained_cfg_overlay"}.isdisjoint(arguments.keywords)
        classes = None if is_overlaid else _from_weights(cx, variant, "num_classes")
        options["num_classes"] = given(classes) or scalar(cx, Kind.INT)
    if "img_size" not in options and _takes(cls, "img_size"):
        size = given(_from_weights(cx, variant, "input_size"))
        is_fixed = _from_weights(cx, variant, "fixed_input_size")
        if size is None or is_fixed is None or cx.truth(is_fixed) is not False:
            sides = [cx.subscript(size, Const(i)) if size else scalar(cx, Kind.INT) for i in (1, 2)]
            options["img_size"] = Tuple.of(*sides)
    for name in items_of(cx, given(arguments.keywords.get("kwargs_filter")) or Tuple.of()).values:
        options.pop(as_str(name) or "", None)
    if (config := given(arguments.keywords.get("model_cfg"))) is not None:
        options["cfg"] = config
    model = cx.call(cls, Arguments((), options))
    for attribute in ("pretrained_cfg", "default_cfg"):
        cx.store(model, attribute, unknown(cx, kind=Kind.PLAIN))
    return model


function(
    "timm.models._registry.generate_default_cfgs",
    *(f"timm.layers._fx.register_notrace_{kind}" for kind in ("module", "function")),
    *(f"timm.models._features_fx.register_notrace_{kind}" for kind in ("module", "function")),
)(lambda cx, arguments: required(arguments, 0))
