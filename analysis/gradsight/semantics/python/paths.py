"""`os.path` and `pathlib`, as far as they lead to a config file or an import folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import PurePath
from typing import Final

from gradsight.domain.values import NONE, Const, Instance, Items, Kind, Tuple, Value
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, boolean, new_list, scalar, unknown
from gradsight.semantics.python.folding import folded
from gradsight.semantics.registry import FUNCTIONS, declare_class, function, getter, method, new_instance
from gradsight.semantics.selection import derived, option_behind

PATH: Final = declare_class("pathlib.Path", "os.PathLike")
_TEXT: Final = ("text",)
_MOST_LISTED: Final = 64


def is_path(value: Value | None) -> bool:
    return type(value) is Instance and _TEXT in value.slots


def text_of(value: Value) -> Value:
    """A path as a string. Any other value stays as it is."""
    text: Value = value.slots.get(_TEXT, value) if type(value) is Instance else value
    return text


def new_path(cx: Host, text: Value | None) -> Value:
    if text is None or (as_str(text) is None and option_behind(text) is None):
        return unknown(cx, kind=Kind.PLAIN)
    path = new_instance(cx, PATH)
    path.slots[_TEXT] = text
    add_marks(cx, path, SETTINGS)
    return path


def _fold(cx: Host, action: Callable[..., object], *values: Value) -> Value | None:
    return folded(cx, action, Arguments([text_of(value) for value in values]))


def _register_function(name: str, action: Callable[..., object], kind: Kind = Kind.STR) -> None:
    @function(name)
    def call(cx: Host, arguments: Arguments) -> Value:
        known = None if arguments.open else _fold(cx, action, *arguments.values())
        return known or scalar(cx, kind)


for _name in ("join", "dirname", "basename", "normpath"):
    _register_function(f"os.path.{_name}", getattr(os.path, _name))
for _name in ("split", "splitext"):
    _register_function(f"os.path.{_name}", getattr(os.path, _name), Kind.PLAIN)
_register_function("os.fspath", os.fspath)


@function("os.getcwd", "hydra.utils.get_original_cwd")
def _working_folder(cx: Host, arguments: Arguments) -> Value:
    """Unless it is configured, it stays relative, so that files are looked for in each likely folder."""
    return Const(cx.options.files.cwd or os.curdir)


def _anchored(cx: Host, path: Value) -> Value:
    text = text_of(path)
    if (known := as_str(text)) is None:
        return text if option_behind(text) is not None else scalar(cx, Kind.STR)  # it names the same file
    if os.path.isabs(known):
        return derived(Const(os.path.normpath(known)), [text])
    found = cx.options.files.find(known)
    return derived(Const(found), [text]) if found else scalar(cx, Kind.STR)


@function("os.path.abspath", "os.path.realpath", "hydra.utils.to_absolute_path")
def _absolute(cx: Host, arguments: Arguments) -> Value:
    return _anchored(cx, arguments.get(0, "path") or NONE)


@function("os.path.expanduser", "os.path.expandvars")
def _expanded(cx: Host, arguments: Arguments) -> Value:
    text = text_of(arguments.get(0, "path") or NONE)
    known = as_str(text)
    is_same = option_behind(text) is not None if known is None else not {"~", "$", "%"} & set(known)
    return text if is_same else scalar(cx, Kind.STR)


@function("sys.path.append", "sys.path.insert")
def _extend_import_path(cx: Host, arguments: Arguments) -> Value:
    if arguments.positional and (folder := as_str(arguments.positional[-1])):
        cx.add_import_path(folder)
    return NONE


def _joined(cx: Host, *parts: Value) -> Value:
    if len(parts) == 1 and as_str(text_of(parts[0])) is None:
        return new_path(cx, text_of(parts[0]))
    return new_path(cx, _fold(cx, lambda *texts: str(PurePath(*texts)), *parts))


@function(PATH, "pathlib.PurePath", "pathlib.PosixPath")
def _construct(cx: Host, arguments: Arguments) -> Value:
    return new_path(cx, None) if arguments.open else _joined(cx, *arguments.positional)


method(Instance, PATH, "__truediv__", "joinpath")(lambda cx, path, args: _joined(cx, path, *args.values()))
method(Instance, PATH, "__rtruediv__")(lambda cx, path, args: _joined(cx, *args.values(), path))
method(Instance, PATH, "__str__", "__fspath__", "as_posix")(lambda cx, path, _: text_of(path))
method(Instance, PATH, "__eq__", "__ne__", "exists", "is_file", "is_dir")(lambda cx, *_: boolean(cx, None))
method(Instance, PATH, "resolve", "absolute")(lambda cx, path, _: new_path(cx, _anchored(cx, path)))
method(Instance, PATH, "expanduser")(lambda cx, path, _: new_path(cx, _expanded(cx, Arguments([path]))))
FUNCTIONS[f"{PATH}.cwd"] = lambda cx, _: new_path(cx, _working_folder(cx, _))
FUNCTIONS[f"{PATH}.home"] = lambda cx, _: new_path(cx, None)


def _register_part(name: str) -> None:
    getter(Instance, PATH, name)(
        lambda cx, path: _fold(cx, lambda text: getattr(PurePath(text), name), path) or scalar(cx, Kind.STR)
    )


def _register_change(name: str) -> None:
    def changed(text: str, *parts: str) -> str:
        return str(getattr(PurePath(text), name)(*parts))

    method(Instance, PATH, name)(
        lambda cx, path, args: new_path(cx, _fold(cx, changed, path, *args.values()))
    )


for _name in ("name", "stem", "suffix"):
    _register_part(_name)
for _name in ("with_name", "with_suffix", "with_stem", "relative_to"):
    _register_change(_name)


@getter(Instance, PATH, "parent")
def _parent(cx: Host, path: Instance) -> Value:
    return new_path(cx, _fold(cx, lambda text: str(PurePath(text).parent), path))


@getter(Instance, PATH, "parents")
def _parents(cx: Host, path: Instance) -> Value:
    texts = _fold(cx, lambda text: tuple(map(str, PurePath(text).parents)), path)
    if type(texts) is not Tuple:
        return unknown(cx, kind=Kind.PLAIN)
    return Tuple.of(*(new_path(cx, text) for text in texts.items.values))


def _code_folder(cx: Host, folder: Value | None) -> tuple[str, ...] | None:
    """The entries of a package, which programs list to import their models. Data folders stay unknown."""
    path = as_str(text_of(folder)) if folder else None
    if not path or not os.path.isabs(path) or not cx.options.files.exists(os.path.join(path, "__init__.py")):
        return None
    names = cx.options.files.listing(path)
    return names if len(names) <= _MOST_LISTED else None


@function("os.listdir")
def _listdir(cx: Host, arguments: Arguments) -> Value:
    names = _code_folder(cx, arguments.get(0, "path"))
    return unknown(cx, kind=Kind.PLAIN) if names is None else new_list(cx, Items.of(map(Const, names)))


@method(Instance, PATH, "glob", "iterdir")
def _glob(cx: Host, path: Instance, arguments: Arguments) -> Value:
    names, pattern = _code_folder(cx, path), as_str(arguments.get(0, "pattern") or Const("*"))
    if names is None or not pattern or "/" in pattern or "**" in pattern:
        return unknown(cx, kind=Kind.PLAIN)
    return Tuple.of(*(_joined(cx, path, Const(name)) for name in names if PurePath(name).match(pattern)))


def modules_in(cx: Host, folder: Value) -> Value | None:
    """What `pkgutil.iter_modules` gives for one folder."""
    names, rows = _code_folder(cx, folder), []
    if names is None:
        return None
    for name in names:
        is_package = _code_folder(cx, Const(os.path.join(as_str(text_of(folder)) or "", name))) is not None
        if is_package or (name.endswith(".py") and name != "__init__.py"):
            row = Items.of([unknown(cx, kind=Kind.PLAIN), Const(name.removesuffix(".py")), Const(is_package)])
            rows.append(Tuple(row, ("module_finder", "name", "ispkg")))
    return Tuple.of(*rows)
