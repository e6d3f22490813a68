"""click. A command calls its function with the options, and a group any one of its commands."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from gradsight.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    Function,
    Instance,
    Tuple,
    Value,
    Wrapper,
    external,
    present,
)
from gradsight.semantics.host import Arguments, Host, as_int, as_str, flag, given, unknown
from gradsight.semantics.python.command_line import Declaration, read_words, texts_in, values_of
from gradsight.semantics.python.typetests import type_name
from gradsight.semantics.registry import NotModelled, declare_class, function, method, new_instance, required

_COMMAND: Final = declare_class("click.Command")
_CHOICE: Final = declare_class("click.Choice")
_DECLARED: Final = ("declared",)  # in the slots of a function, where click keeps them too
_TAKES_CONTEXT: Final = ("takes context",)
_SUBCOMMANDS: Final = ("subcommands",)
_TYPES: Final = {"click.INT": "int", "click.FLOAT": "float", "click.STRING": "str"}

function("click.Path")(lambda cx, arguments: arguments.keywords.get("path_type") or external("str"))
function("click.IntRange")(lambda *_: external("int"))
function("click.FloatRange")(lambda *_: external("float"))
function("click.File")(
    lambda cx, args: external("open") if args.get(0) in (None, Const("r")) else unknown(cx)
)
function(_CHOICE)(lambda cx, arguments: new_instance(cx, _CHOICE, choices=required(arguments, 0, "choices")))
function("click.echo", "click.secho")(lambda *_: NONE)


def _to_bool(cx: Host, arguments: Arguments) -> Value:
    text = (as_str(arguments.get(0)) or "").strip().lower()
    return Const(text in ("1", "true", "t", "yes", "y", "on"))


def _converter(declared: Value | None, default: Value | None) -> Value | None:
    name = getattr(declared, "name", None) if declared is not None else type_name(default or NONE)
    if name in ("bool", "click.BOOL"):
        return Wrapper(_to_bool, ())
    if name in (*_TYPES, *_TYPES.values()):
        return external(_TYPES.get(name, name))
    return None if type(declared) is Instance and declared.is_a(_CHOICE) else declared


def _declarations(cx: Host, arguments: Arguments, is_option: bool) -> list[Declaration]:
    words, settings = [as_str(word) or "" for word in arguments.positional], arguments.keywords
    pairs = [word.partition("/") for word in words if word.startswith("-")]
    flags, negated = tuple(on.strip() for on, _, _ in pairs), tuple(off.strip() for _, _, off in pairs if off)
    longest = max(flags or words or [""], key=lambda word: len(word) - len(word.lstrip("-")))
    name = next(
        (w for w in words if is_option and w.isidentifier()), longest.lstrip("-").replace("-", "_").lower()
    )
    is_flag = bool(negated) or flag(cx, arguments, None, "is_flag", False) is True
    default = settings.get("default", FALSE if is_flag else NONE)
    is_followed = not arguments.open and settings.keys().isdisjoint(
        ("callback", "multiple", "count", "flag_value", "envvar", "prompt")
    )
    must_be_given = (
        flag(cx, arguments, None, "required", not is_option) is not False and "default" not in settings
    )
    declared, count = given(settings.get("type")), as_int(settings.get("nargs"))
    declaration = Declaration(
        flags,
        name,
        default
        if is_followed and not must_be_given and count is None and type(default) is not Function
        else None,
        _converter(declared, default),
        0 if is_flag else "*" if count == -1 else count,
        TRUE if negated else Const(default != TRUE),
        texts_in(declared.slots.get("choices")) or () if type(declared) is Instance else (),
        is_followed,
    )
    return [declaration, *([replace(declaration, flags=negated, constant=FALSE)] if negated else [])]


def _noting(cx: Host, key: object, values: list[Declaration]) -> Value:
    def decorate(cx: Host, inner: Arguments) -> Value:
        target = required(inner, 0)
        if type(target) is Function:
            earlier = target.slots.get(key)
            cx.heap.write(
                target, key, Tuple.of(*values, *(earlier.items.values if type(earlier) is Tuple else ()))
            )
        return target

    return Wrapper(decorate, (), binds=False)


function("click.option")(lambda cx, args: _noting(cx, _DECLARED, _declarations(cx, args, is_option=True)))
function("click.argument")(lambda cx, args: _noting(cx, _DECLARED, _declarations(cx, args, is_option=False)))
function("click.version_option", "click.help_option")(lambda cx, _: _noting(cx, _DECLARED, []))
function("click.pass_context", "click.pass_obj")(
    lambda cx, args: cx.call(_noting(cx, _TAKES_CONTEXT, []), args)
)


def _command(cx: Host, arguments: Arguments, group: Instance | None = None) -> Value:
    def decorate(cx: Host, inner: Arguments) -> Value:
        callback = required(inner, 0)
        own = Const(callback.name.replace("_", "-")) if type(callback) is Function else NONE
        name = arguments.get(0, "name")
        command = new_instance(cx, _COMMAND, callback=callback, word=name if name and as_str(name) else own)
        if group is not None:
            _add_command(cx, group, Arguments([command]))
        return command

    is_bare = type(arguments.get(0)) is Function
    return decorate(cx, arguments) if is_bare else Wrapper(decorate, (), binds=False)


function("click.command", "click.group")(_command)
method(Instance, _COMMAND, "command", "group")(lambda cx, group, arguments: _command(cx, arguments, group))


def _held(owner: Value, key: object) -> list[Value]:
    held = owner.slots.get(key) if isinstance(owner, Function | Instance) else None
    values = present(held) if held is not None else None
    return list(map(present, values.items.values)) if type(values) is Tuple else []


@method(Instance, _COMMAND, "add_command")
def _add_command(cx: Host, group: Instance, arguments: Arguments) -> Value:
    cx.heap.write(group, _SUBCOMMANDS, Tuple.of(*_held(group, _SUBCOMMANDS), required(arguments, 0, "cmd")))
    return NONE


def _run(cx: Host, command: Instance, words: tuple[str, ...]) -> Value:
    callback = command.slots["callback"]
    commands = {
        as_str(each.slots.get("word")): each
        for each in _held(command, _SUBCOMMANDS)
        if type(each) is Instance
    }
    split = next((index for index, word in enumerate(words) if word in commands), len(words))
    declarations = [each for each in _held(callback, _DECLARED) if type(each) is Declaration]
    arguments = Arguments((), values_of(cx, declarations, read_words(declarations, words[:split])[0]))
    arguments.more_keywords = type(callback) is not Function  # another decorator hides some options
    if type(callback) is Function and _TAKES_CONTEXT in callback.slots:
        arguments.positional.append(unknown(cx, "it comes from click's context"))
    result = cx.call(callback, arguments)
    # Commands that the words do not name are checked as functions with no caller.
    chosen = commands.get(words[split]) if split < len(words) else None
    return _run(cx, chosen, words[split + 1 :]) if chosen else result


@method(Instance, _COMMAND, "__call__", "main")
def _call(cx: Host, command: Instance, arguments: Arguments) -> Value:
    passed = given(arguments.get(0, "args"))
    words = cx.options.args if passed is None else texts_in(passed)
    if words is None:
        raise NotModelled
    return _run(cx, command, words)
