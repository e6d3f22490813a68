"""What the syntax tree shows about a file or a definition, before or in place of running it."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.semantics.tensors.members import resembles_flag
from gradsight.source.file import SourceFile, cached_on_file, trait
from gradsight.source.outline import own_statements
from gradsight.source.usage import Usage, last_name, parts_of, statements_of, usage_of

_TORCH_PACKAGES: Final = frozenset(
    "torch torchvision torchaudio torch_geometric lightning pytorch_lightning accelerate peft timm "
    "transformers trl".split()
)
_GRADIENT_MEMBERS: Final = frozenset(
    "backward grad requires_grad requires_grad_ zero_grad retain_grad no_grad".split()
)
_TRAINING_CALLS: Final = frozenset({"backward", "manual_backward", "grad", "zero_grad", "fit"})
_TRAINING_HOOKS: Final = frozenset({"training_step", "compute_loss"})
_WEIGHTED_LAYERS: Final = frozenset(
    ["Linear", "Embedding", *(f"Conv{kind}{rank}d" for kind in ("", "Transpose") for rank in (1, 2, 3))]
)
_FILLS: Final = frozenset(
    "normal_ uniform_ constant_ zero_ zeros_ ones_ fill_ trunc_normal_ xavier_normal_ xavier_uniform_ "
    "kaiming_normal_ kaiming_uniform_ orthogonal_".split()
)
_HARMLESS_CALLS: Final = frozenset(
    "isinstance hasattr getattr len sqrt log no_grad modules named_modules startswith endswith size "
    "init_weights reset_parameters".split()
)
_GRADIENTS_OFF: Final = ("no_grad", "inference_mode")
_CHANGES_MODEL: Final = frozenset("setattr add_module register_parameter Parameter".split())
_CHANGES_STRUCTURE: Final = frozenset(
    "setattr append add_module register_buffer register_parameter register_hook register_forward_hook".split()
)


def _imported_packages(statement: ast.stmt) -> list[str]:
    if type(statement) is ast.Import:
        return [alias.name.partition(".")[0] for alias in statement.names]
    is_absolute = type(statement) is ast.ImportFrom and not statement.level
    return [getattr(statement, "module", "").partition(".")[0]] if is_absolute else []


def _mentions_torch(usage: Usage) -> bool:
    if "torch" in usage.names or "nn" in usage.names or not _GRADIENT_MEMBERS.isdisjoint(usage.attributes):
        return True
    return any(resembles_flag(attribute) for _, attribute in usage.stores)


@trait
def uses_torch(file: SourceFile) -> bool:
    if file.is_model or any(_TORCH_PACKAGES.intersection(_imported_packages(s)) for s in file.tree.body):
        return True
    for statement, _ in statements_of(file):
        if _TORCH_PACKAGES.intersection(_imported_packages(statement)):
            return True
        if type(statement) is ast.FunctionDef and statement.name in _TRAINING_HOOKS:
            return True
    return any(_mentions_torch(usage_of(file, part)) for part in parts_of(file.tree))


@trait
def trains(file: SourceFile, node: ast.AST) -> bool:
    """Whether the code itself runs a backward or a step, or is a framework's training hook."""
    usage = usage_of(file, node)
    if "step" in usage.bare_calls or not _TRAINING_CALLS.isdisjoint(usage.calls):
        return True
    return getattr(node, "name", "") in _TRAINING_HOOKS


@trait
def _training_definitions(file: SourceFile) -> set[str]:
    """The names of the top-level definitions that train, by themselves or by calling one another."""
    parts = {s.name: parts_of(s) for s in file.tree.body if isinstance(s, ast.FunctionDef | ast.ClassDef)}
    found = {name for name, own in parts.items() if any(trains(file, part) for part in own)}
    pending = list(found)
    for callee in pending:
        for name, own in parts.items():
            if name not in found and any(callee in usage_of(file, part).calls for part in own):
                found.add(name)
                pending.append(name)
    return found


def leads_to_training(file: SourceFile, node: ast.AST) -> bool:
    """Whether it trains, or calls a function or a class of its file that does."""
    others = _training_definitions(file)
    return any(trains(file, p) or not others.isdisjoint(usage_of(file, p).calls) for p in parts_of(node))


@cached_on_file
def _definition_names(file: SourceFile) -> frozenset[str]:
    return frozenset(getattr(statement, "name", "") for statement in own_statements(file.tree))


@trait
def mentioned_definitions(file: SourceFile, node: ast.AST) -> set[str]:
    """The names of those that it may use. Inside a function, any name may be that of one."""
    usages = [usage_of(file, part) for part in parts_of(node)]
    names = {name for usage in usages for name in (*usage.names, *usage.attributes)}
    return names & _definition_names(file) if node in file.definitions else names


@trait
def rough_length(file: SourceFile) -> int:
    """In statements. It is rounded, so that few edits change it."""
    return round(len(statements_of(file)) / 32) * 32


def is_main_guard(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=test):
            return any(type(part) is ast.Constant and part.value == "__main__" for part in ast.walk(test))
    return False


def is_plain_table(file: SourceFile, statement: ast.stmt) -> bool:
    """Whether it builds settings, with no tensor, layer or function among them."""
    usage = usage_of(file, statement)
    return ast.Lambda not in usage.kinds and not _mentions_torch(usage)


@trait
def is_generator(file: SourceFile, function: ast.AST) -> bool:
    if usage_of(file, function).kinds.isdisjoint((ast.Yield, ast.YieldFrom)):
        return False
    pending = list(ast.iter_child_nodes(function))
    for node in pending:
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return type(function) is not ast.Lambda
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return False


@trait
def touches_flags(file: SourceFile, node: ast.AST) -> bool:
    return not usage_of(file, node).attributes.isdisjoint(("requires_grad", "requires_grad_"))


def _stores_a_layer(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(
            targets=[ast.Attribute(value=ast.Name())], value=ast.Call(func=ast.Attribute() as made)
        ):
            return made.attr in _WEIGHTED_LAYERS and last_name(made.value) == "nn"
    return False


@trait
def certainly_has_weights(file: SourceFile, cls: ast.AST) -> bool:
    """Whether its constructor always makes a trainable layer, and no method touches the flags."""
    members = parts_of(cls)
    bodies = (m.body for m in members if type(m) is ast.FunctionDef and m.name == "__init__")
    makes_layer = any(_stores_a_layer(statement) for body in bodies for statement in body)
    return makes_layer and not any(touches_flags(file, member) for member in members)


@trait
def only_initialises(file: SourceFile, function: ast.AST) -> bool:
    """Whether it fills weights with their first values, and stores and flags nothing."""
    usage = usage_of(file, function)
    if _FILLS.isdisjoint(usage.calls) or usage.stores or is_generator(file, function):
        return False
    touches_gradients = usage.attributes & _GRADIENT_MEMBERS - {"no_grad"}
    return not touches_gradients and _CHANGES_STRUCTURE.isdisjoint(usage.calls)


@trait
def does_nothing_but_fill(file: SourceFile, function: ast.AST) -> bool:
    """Whether it only initialises, returns nothing, and calls no other code that could do more."""
    usage = usage_of(file, function)
    returns = any(type(node) is ast.Return and node.value is not None for node in ast.walk(function))
    return only_initialises(file, function) and not returns and usage.calls <= _FILLS | _HARMLESS_CALLS


def only_evaluates(file: SourceFile, function: ast.AST, is_under_no_grad: bool) -> bool:
    """Whether it runs with gradients off, or calls `eval()` and turns them off, and leaves them alone."""
    usage = usage_of(file, function)
    is_off = is_under_no_grad or ("eval" in usage.bare_calls and any(map(usage.mentions, _GRADIENTS_OFF)))
    touched = usage.attributes & (_GRADIENT_MEMBERS | {"enable_grad", "set_grad_enabled"}) - {"no_grad"}
    return is_off and not (touched or trains(file, function) or _CHANGES_MODEL & usage.calls)


@trait
def looks_like_module(file: SourceFile, cls: ast.ClassDef) -> bool:
    """Whether it makes an `nn.Parameter`, or has a `forward` and uses `nn`."""
    using_nn = [usage for member in parts_of(cls) if (usage := usage_of(file, member)).mentions("nn")]
    has_forward = any(type(member) is ast.FunctionDef and member.name == "forward" for member in cls.body)
    return any(has_forward or "Parameter" in usage.calls for usage in using_nn)


def later_methods(cls: ast.AST) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """All but the constructor."""
    members: list[ast.stmt] = getattr(cls, "body", [])
    return [
        m for m in members if isinstance(m, ast.FunctionDef | ast.AsyncFunctionDef) if m.name != "__init__"
    ]


@trait
def mutable_attributes(file: SourceFile, cls: ast.AST) -> list[str]:
    """Those of `self` that its methods store after construction."""
    return [
        attribute
        for method in later_methods(cls)
        for receiver in (method.args.posonlyargs + method.args.args)[:1]
        for owner, attribute in usage_of(file, method).stores
        if owner == receiver.arg
    ]
