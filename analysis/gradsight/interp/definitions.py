"""`def`, `lambda` and `class`."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Final

from gradsight.domain.events import ClassDefined
from gradsight.domain.points import Site
from gradsight.domain.values import (
    Class,
    Const,
    Definition,
    Descriptor,
    External,
    Function,
    Kind,
    Scope,
    Unknown,
    Value,
    Wrapper,
    external,
    options_of,
)
from gradsight.interp.context import Activation, Context, site_of
from gradsight.interp.installed_code import with_definition
from gradsight.interp.module_outline import methods_that_can_wait
from gradsight.interp.registries import note_code_left_out, open_registries
from gradsight.interp.scopes import as_if_at_import, can_import, store_name
from gradsight.interp.traits import looks_like_module
from gradsight.semantics.dispatch import ancestry_of, is_modelled, modelled_ancestors
from gradsight.semantics.host import Arguments, PathEnded, invoke, unknown
from gradsight.semantics.registry import MODULE
from gradsight.source.file import SourceFile
from gradsight.source.usage import last_name

_UNKNOWN_BASE: Final = external("a base class that is not known")
_SUBCLASS_HOOK: Final = "__init_subclass__"
_METACLASS: Final = "the metaclass"  # a slot that no attribute can name


def make_function(cx: Context, node: Definition) -> Function:
    signature, scope = node.args, cx.activation.scope
    named = signature.posonlyargs + signature.args
    defaults = {}
    if signature.defaults or signature.kwonlyargs:
        pairs = [*zip(named[len(named) - len(signature.defaults) :], signature.defaults, strict=True)]
        pairs += [
            (a, default)
            for a, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
            if default
        ]
        defaults = {parameter.arg: cx.eval(default) for parameter, default in pairs}
    name = getattr(node, "name", "<lambda>")
    if scope.is_class and scope.parent is not None:
        name, scope = f"{scope.slots['__qualname__'].value}.{name}", scope.parent
    scope.captured = True
    return Function(cx.heap.epoch, node, scope, name, defaults)


def _decorated(cx: Context, decorators: list[ast.expr], value: Value) -> Value:
    for decorator in reversed(decorators):
        try:
            wrapper = cx.eval(decorator)
            cx.site = site_of(cx, decorator)
            followed = not isinstance(wrapper, Unknown) and not _is_foreign(wrapper)
            result = invoke(cx, wrapper, value) if followed else unknown(cx, "its decorator is not followed")
        except PathEnded:
            continue
        # Class decorators nearly always register the class and hand it back.
        if type(value) is not Class or type(result) is Class:
            if type(result) is Unknown:
                cx.heap.annotate(result, "kind", Kind.ANY)
                cx.heap.annotate(result, "inside", value)
            value = result
    return value


def _is_foreign(decorator: Value) -> bool:
    """A decorator without a model does not call the function, so nothing is forgotten yet."""
    return type(decorator) is External and not is_modelled(decorator.name)


def _can_wait(cx: Context, method: ast.stmt) -> bool:
    """A library's file uses few of its base classes' methods, and their decorators import much."""
    file, policy = cx.activation.scope.file, cx.program.policy
    is_needed = policy.is_program or file is policy.entry or file.is_model or cx.activation.watched
    return not is_needed and method in methods_that_can_wait(file)


def _decorated_when_used(decorators: list[ast.expr], method: Function) -> Descriptor:
    made: list[Value] = []

    def decorated(cx: Context, _: Arguments) -> Value:
        if not made and can_import(cx):
            made.append(unknown(cx, "its decorator is not followed"))  # for a decorator that uses the method
            as_if_at_import(cx, method.scope.file, lambda: made.append(_decorated(cx, decorators, method)))
        return made[-1] if made else unknown(cx, "its decorator is not followed")

    return Descriptor("waiting", Wrapper(decorated, (method,)))


def run_function_definition(cx: Context, node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    function = make_function(cx, node)
    value: Value = function
    if node.decorator_list and _can_wait(cx, node):
        value = _decorated_when_used(node.decorator_list, function)
    elif node.decorator_list:
        value = _decorated(cx, node.decorator_list, function)
    cx.program.defined[node] = function, value
    store_name(cx, node.name, value)
    return True


def _ancestors(cx: Context, bases: list[Value]) -> tuple[tuple[Class | External, ...], bool]:
    order: list[Class | External] = []
    is_open = False
    for base in bases:
        options = options_of(base)
        is_open |= len(options) > 1
        first = options[0]
        if type(first) is Class:
            order += first.mro
            is_open |= first.open
        elif type(first) is External:
            ancestors, unmodelled = ancestry_of(cx, first.name)
            order += ancestors
            is_open |= unmodelled
        else:
            is_open = True
    # Keeping each class's last place gives Python's order for the hierarchies that people write.
    return tuple(reversed(dict.fromkeys(reversed(order)))), is_open


def _is_taken_for_module(
    file: SourceFile, node: ast.ClassDef, ancestors: tuple[Class | External, ...]
) -> bool:
    """Its base is not known, and it is written as only a module would be."""
    known = (base.name for base in ancestors if type(base) is External)
    if any(name.startswith("torch.") or modelled_ancestors(name) for name in known):
        return False
    return looks_like_module(file, node)


def _run_subclass_hooks(cx: Context, node: ast.ClassDef, cls: Class) -> None:
    """`__init_subclass__` is followed. A metaclass of the workspace counts as code that is not."""
    if type(own := cls.slots.get(_SUBCLASS_HOOK)) is Function:
        cls.slots[_SUBCLASS_HOOK] = Descriptor("classmethod", own)
    keywords = {keyword.arg: cx.eval(keyword.value) for keyword in node.keywords if keyword.arg}
    if type(written := keywords.pop("metaclass", None)) is Class:
        cls.slots[_METACLASS] = written
    cx.site = site_of(cx, node)
    if type(metaclass := _inherited(cls.mro, _METACLASS)) is Class:
        note_code_left_out(cx)
        open_registries(cx, cx.program.modules[(metaclass.site or cx.site).file.path])
    if type(hook := _inherited(cls.mro[1:], _SUBCLASS_HOOK)) is Descriptor:
        arguments = Arguments([cls], keywords)
        arguments.more_keywords = any(keyword.arg is None for keyword in node.keywords)
        with suppress(PathEnded):
            cx.call(hook.function, arguments)


def _inherited(ancestors: tuple[Class | External, ...], name: str) -> Value | None:
    return next((base.slots[name] for base in ancestors if type(base) is Class and name in base.slots), None)


def _is_class_variable(annotation: ast.expr) -> bool:
    return last_name(annotation.value if type(annotation) is ast.Subscript else annotation) == "ClassVar"


def run_class_definition(cx: Context, node: ast.ClassDef) -> bool:
    bases = [with_definition(cx, cx.eval(base)) for base in node.bases]
    if any(type(base) is External and base.name.startswith("enum.") for base in bases):
        store_name(cx, node.name, unknown(cx, kind=Kind.PLAIN))
        return True
    ancestors, is_open = _ancestors(cx, bases)
    if is_open and _is_taken_for_module(cx.activation.scope.file, node, ancestors):
        ancestors = (*ancestors, _UNKNOWN_BASE, external(MODULE))
    cls = Class(cx.heap.epoch, node.name, ancestors, is_open)
    file = cx.activation.scope.file
    cls.site = Site(file, node) if file.is_installed else site_of(cx, node)
    cls.fields = tuple(
        statement.target.id
        for statement in node.body
        if type(statement) is ast.AnnAssign and type(statement.target) is ast.Name
        if not _is_class_variable(statement.annotation)
    )
    outer = cx.activation
    body = Scope(cx.heap.epoch, outer.scope.file, outer.scope, is_class=True)
    body.slots["__qualname__"] = Const(node.name)
    cx.activation = Activation(body, outer.frame, None, outer.watched)
    try:
        cx.run(node.body)
    finally:
        cx.activation = outer
    cls.slots.update(body.slots)
    written = (cx.program.defined.get(statement) for statement in node.body)
    cls.methods = tuple(found[0] for found in written if found and type(found[0]) is Function)
    for method in cls.methods:
        method.owner = cls
    if "backward" in cls.slots and not file.is_installed:
        cx.site = cls.site
        cx.log.add(ClassDefined(cx.now(), cls))
    _run_subclass_hooks(cx, node, cls)
    value = _decorated(cx, node.decorator_list, cls)
    cx.program.defined[node] = cls, value
    store_name(cx, node.name, value)
    return True
