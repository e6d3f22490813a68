"""Follows plain torch code in installed packages, such as torchvision's and timm's models.

jedi leads from a name to its definition. A call from the user's code gets one frame and steps of its own, and
all that it does is placed at that call. It is undone if it loses sight of a tensor or a layer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Final

from gradsight.domain.points import Frame
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    Class,
    External,
    Function,
    Instance,
    Kind,
    Scope,
    Unknown,
    Value,
    options_of,
)
from gradsight.interp.allowances import attempt
from gradsight.interp.budget import AllowanceSpent, Budget
from gradsight.interp.context import Activation, Context
from gradsight.interp.inlining import INSTALLED_STEPS
from gradsight.interp.scopes import module_attribute, scope_of
from gradsight.interp.summaries.stored import call_from_summary
from gradsight.interp.traits import does_nothing_but_fill, only_initialises
from gradsight.interp.unfollowed import opaque_call
from gradsight.resolve.modules import FoundModule
from gradsight.semantics.dispatch import may_follow
from gradsight.semantics.host import Arguments, Module, PathEnded, add_marks
from gradsight.semantics.nn.assumed_forward import assumed_forward
from gradsight.semantics.nn.registration import INCOMPLETE, is_module, tensors
from gradsight.source.usage import last_name

_DEEPEST_CALL: Final = 90  # installed functions have no frames, by which a recursion could be told


def _is_affordable(cx: Context) -> bool:
    return cx.program.policy.affords_installed_code(cx.site.file, cx.installed.steps)


def _home(cx: Context, name: str) -> tuple[FoundModule, str] | None:
    """The module that defines an installed class or function, and its name there."""
    is_worth_asking = may_follow(name) and _is_affordable(cx)
    found = cx.installed.describe(name) if is_worth_asking else None
    if found is None or found.kind not in ("class", "function") or not may_follow(found.name):
        return None
    home, _, last = found.name.rpartition(".")
    module = cx.installed.module(home)
    return module and (module, last)


def _definition(cx: Context, name: str) -> tuple[Value, Scope] | None:
    """What it is bound to, and that module."""
    if (home := _home(cx, name)) is None or (scope := scope_of(cx, home[0])) is None:
        return None
    value = module_attribute(cx, Module(home[0]), home[1])
    return None if isinstance(value, Unknown | External) or _is_open(value) else (value, scope)


def _is_open(value: Value) -> bool:
    return type(value) is Class and value.open


def with_definition(cx: Context, value: Value) -> Value:
    """An installed class in place of its name, as for a base class or `block=Bottleneck`."""
    found = _definition(cx, value.name) if type(value) is External else None
    return found[0] if found is not None and type(found[0]) is Class else value


def _is_known(value: Value) -> bool:
    if type(value) is Instance and is_module(value):
        listing = tensors(value)
        return listing.complete and all(one.node.requires_grad is not None for one in listing.names)
    return not (type(value) is Unknown and value.kind is Kind.ANY and value.node is None)


def _try(
    cx: Context,
    name: str,
    key: object,
    scope: Scope,
    receiver: Value | None,
    given: Arguments,
    run: Callable[[Arguments], Value],
) -> Value | None:
    """The result, or None with the state as it was before."""
    budget, outer = cx.budget, cx.activation
    if key in cx.installed.given_up or not _is_affordable(cx):
        return None
    escaped = set(cx.log.escaped_nodes)
    tested, selectors = set(cx.log.options_tested), set(cx.options.selectors)
    # A wrapper around a symbolic module cannot be known better than that module is.
    knows_all_given = all(
        _is_known(value) for value in given.values() if is_module(value) and value is not receiver
    )

    def checked() -> Value:
        try:
            result = run(given)
        except PathEnded:  # that the library refuses the call is less likely than a fact that we lack
            raise AllowanceSpent from None
        made = [receiver] if receiver is not None and name.endswith(".__init__") else options_of(result)
        has_lost = any(node.requires_grad is not False for node in cx.log.escaped_nodes - escaped)
        if has_lost or (knows_all_given and not all(map(_is_known, made))):
            raise AllowanceSpent
        return result

    cx.budget, cx.program.has_called_installed = Budget(INSTALLED_STEPS), True
    frame = Frame(name, cx.site, outer.frame, None, receiver, cx.clock, is_installed=True)
    cx.activation = Activation(scope, frame)
    try:
        result = attempt(cx, INSTALLED_STEPS, checked)
    finally:
        cx.installed.steps += cx.budget.spent + cx.budget.wasted
        cx.budget, cx.activation = budget, outer
    if result is None:
        cx.installed.given_up.add(key)
        cx.log.options_tested, cx.options.selectors = tested, selectors
    return result


def _follow_here(name: str, cx: Context, arguments: Arguments) -> Value | None:
    if (found := _definition(cx, name)) is None:
        return None
    (definition, scope), given = found, _with_definitions(cx, arguments)
    last = name.rpartition(".")[2]
    return _try(cx, last, _key(cx, name), scope, None, given, partial(cx.call, definition))


def _key(cx: Context, name: str) -> str:
    return f"{name} in {cx.site.text}"


def follow_name(cx: Context, name: str, arguments: Arguments) -> Value | None:
    """Calls an installed class or function. None if it cannot be followed."""
    if may_follow(name) and cx.installed.module(name):
        name += "." + name.rpartition(".")[2]  # `from .alexnet import *` binds the name to its function
    if _home(cx, name) is None or _key(cx, name) in cx.installed.given_up:
        return None
    effects = call_from_summary(cx, name, arguments, partial(_follow_here, name))
    if effects is None:
        return _follow_here(name, cx, arguments)
    if effects.result is None:
        cx.installed.given_up.add(_key(cx, name))
    return effects.result


def _with_definitions(cx: Context, arguments: Arguments) -> Arguments:
    given = arguments.with_positional([with_definition(cx, value) for value in arguments.positional])
    given.keywords = {key: with_definition(cx, value) for key, value in arguments.keywords.items()}
    return given


def _without_following(cx: Context, function: Function, arguments: Arguments) -> Value:
    first, reason = arguments.get(0), f"`{function.name}` is installed code that is not followed"
    if type(first) is Instance and is_module(first) and function.name.endswith(".forward"):
        gives_tensor = last_name(getattr(function.node, "returns", None)) == "Tensor"
        return assumed_forward(cx, first, arguments.after(1), gives_tensor)
    if type(first) is Instance and function.name.endswith(".__init__"):
        add_marks(cx, first, INCOMPLETE)
    return opaque_call(cx, function, arguments, reason)


def _skipped_initialiser(function: Function, arguments: Arguments) -> Value | None:
    """The first values of weights change no fact, and filling them is most of a constructor's work."""
    file, first = function.scope.file, arguments.get(0)
    if does_nothing_but_fill(file, function.node):
        return NONE
    is_in_place = function.name.endswith("_") and type(first) is Tensor  # by torch's convention
    return first if is_in_place and only_initialises(file, function.node) else None


def call_installed(
    cx: Context, function: Function, arguments: Arguments, follow: Callable[[Arguments], Value]
) -> Value:
    if (skipped := _skipped_initialiser(function, arguments)) is not None:
        return skipped
    if not cx.activation.scope.file.is_installed:
        receiver = arguments.get(0) if function.owner is not None else None
        given = _with_definitions(cx, arguments)
        key = function.node, receiver.cls if type(receiver) is Instance else None
        result = _try(cx, function.name, key, function.scope, receiver, given, follow)
        return result or _without_following(cx, function, arguments)
    if cx.depth >= _DEEPEST_CALL:
        return opaque_call(cx, function, arguments, "the calls nest too deeply to follow")
    cx.depth += 1
    try:
        return follow(arguments)
    finally:
        cx.depth -= 1
