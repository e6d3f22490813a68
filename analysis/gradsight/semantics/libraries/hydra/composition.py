"""`@hydra.main`, `compose` and the `ConfigStore`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Final

from gradsight.domain.heap import ABSENT
from gradsight.domain.values import (
    NONE,
    Const,
    Dict,
    Instance,
    Kind,
    List,
    Unknown,
    Value,
    Wrapper,
    present,
)
from gradsight.resolve.config_formats import Format, UnreadableConfig, parse_config
from gradsight.resolve.hydra_defaults import MISSING, Composer, Source, package_header
from gradsight.semantics.host import Arguments, Host, as_str, given, invoke, unknown
from gradsight.semantics.libraries.omegaconf.functions import override_value
from gradsight.semantics.libraries.omegaconf.interpolation import Resolver
from gradsight.semantics.libraries.omegaconf.nodes import adopted, merge, new_node
from gradsight.semantics.python.command_line import Declaration, read_words, texts_in
from gradsight.semantics.python.files import unreadable
from gradsight.semantics.python.mappings import under_keys
from gradsight.semantics.python.options import IN_CODE, config_value, make_overridable
from gradsight.semantics.python.paths import text_of
from gradsight.semantics.registry import declare_class, function, method, new_instance, required
from gradsight.semantics.run_options import Offer
from gradsight.trace.options import Option

_STORE: Final = declare_class("hydra.core.config_store.ConfigStore")
_STORED: Final = "hydra node"  # with a config's path, a slot of the world
_FOLDER: Final = "hydra folder"  # a slot of the world: what `initialize` has named
_SUFFIX: Final = ".yaml"
_NAME_FLAG: Final = Declaration(("--config-name", "-cn"), "name", None)
_PATH_FLAG: Final = Declaration(("--config-path", "-cp"), "path", None)


def _plain(value: Value) -> object:
    """A defaults list that is written in Python."""
    if type(value) is List:
        return [_plain(present(item)) for item in value.items.values]
    if type(value) is Dict:
        return {key: _plain(present(held)) for key, held in value.slots.items()}
    return value.value if isinstance(value, Const) else MISSING


class _Composition:
    def __init__(self, cx: Host, folder: str | None) -> None:
        self.cx, self.folder, self.files = cx, folder, cx.options.files

    def _file(self, path: str) -> str | None:
        if self.folder is None:
            return None
        file = os.path.normpath(os.path.join(self.folder, path.removesuffix(_SUFFIX) + _SUFFIX))
        return file if self.files.exists(file) else None

    def _stored(self, path: str) -> Source | None:
        stored = self.cx.world.slots.get((_STORED, path.removesuffix(_SUFFIX)))
        if stored is None or type(record := present(stored)) is not Instance:
            return None
        node = adopted(self.cx, record.slots["node"], None)
        if type(node) is not Dict:
            return Source(node)
        defaults = _plain(node.slots.pop("defaults", NONE))
        make_overridable(self.cx, node, True, IN_CODE)
        return Source(node, defaults if isinstance(defaults, list) else (), as_str(record.slots["package"]))

    def load(self, path: str) -> Source | None:
        if (file := self._file(path)) is None:
            return self._stored(path)
        label = self.files.label(file)
        try:
            text = self.files.text(file)
            data = parse_config(text, Format.OMEGACONF)
        except UnreadableConfig as error:
            raise type(error)(f"in {label}, {error}") from error
        defaults = data.get("defaults") if isinstance(data, dict) else None
        if isinstance(data, dict):
            data = {key: value for key, value in data.items() if key != "defaults"}
        content = config_value(self.cx, {} if data is None else data, Option("", label))
        return Source(content, defaults if isinstance(defaults, list) else (), package_header(text))

    def _options_of(self, group: str) -> list[str]:
        files = (
            self.files.files_in(os.path.normpath(os.path.join(self.folder, group)), (_SUFFIX,))
            if self.folder
            else []
        )
        stored = (key[1] for key in self.cx.world.slots if type(key) is tuple and key[0] == _STORED)
        names = [os.path.basename(file).removesuffix(_SUFFIX) for file in files]
        return names + [
            name for folder, _, name in (path.rpartition("/") for path in stored) if folder == group
        ]

    def choose(self, key: str, group: str, default: object, is_optional: bool) -> object:
        """A group is a selector of config files. If it has no default and one option, that is taken."""
        run, option = self.cx.options, Option(key, "the defaults list")
        if option in run.assigned:
            return run.assigned[option]
        others = [name for name in self._options_of(group) if name != default]
        if others and isinstance(default, str) and "${" not in default and not is_optional:
            if not self._file(f"{group}/{default}") and not self._stored(f"{group}/{default}"):
                default = MISSING  # the program starts only if the command line names one of the others
        if default == MISSING and len(others) == 1:
            return others[0]
        if default == MISSING:
            run.offers.setdefault(option, Offer(dict.fromkeys(others), False, frozenset()))
        elif isinstance(default, str) and (file := self._file(f"{group}/{default}")):
            run.offers.setdefault(
                option, Offer(dict.fromkeys(others), True, frozenset({self.files.label(file)}))
            )
        return default

    def config(self, name: str | None, overrides: Sequence[str]) -> Dict:
        choices: dict[str, object] = {}
        appended, changes = [], []
        for word in overrides:
            target, _, text = word.partition("=")
            key = target.lstrip("+~")
            if not self._options_of(key.partition("@")[0]):
                changes.append((key, None if target.startswith("~") else text))
            elif target.startswith("+"):
                appended.append({key: parse_config(text, Format.OMEGACONF)})
            else:
                choices[key] = None if target.startswith("~") else parse_config(text, Format.OMEGACONF)
        cx, config = self.cx, new_node(self.cx)
        for package, content in Composer(self.load, self.choose, choices).parts(name, appended):
            if content is None:
                content = unknown(cx, "the command line chooses this part of the config", Kind.PLAIN)
            merge(cx, config, under_keys(cx, package, content) if package else content)
        config.slots.pop("hydra", None)
        for key, change in changes:
            self._change(config, key, change)
        return config

    def _change(self, config: Dict, key: str, text: str | None) -> None:
        above, _, last = key.rpartition(".")
        owner = Resolver(self.cx).select(config, above)
        if text is None and type(owner) is Dict:
            self.cx.heap.write(owner, last, ABSENT)
        elif type(owner) is List:
            merge(self.cx, config, under_keys(self.cx, above.split("."), unknown(self.cx, kind=Kind.PLAIN)))
        elif text is not None and key.partition(".")[0] != "hydra":
            merge(self.cx, config, under_keys(self.cx, key.split("."), override_value(self.cx, key, text)))


def _composed(cx: Host, folder: str | None, name: str | None, overrides: Sequence[str]) -> Value:
    try:
        return _Composition(cx, folder).config(name, overrides)
    except UnreadableConfig as error:
        return unreadable(cx, f"the config `{name}`", error)


def _folder(source_file: str, path: Value | None) -> str | None:
    """Hydra takes a relative path from the file that names it, and before version 1.2 that is the default."""
    known = os.curdir if path is None else as_str(text_of(path))
    return known and os.path.normpath(os.path.join(os.path.dirname(source_file), known))


@function("hydra.main")
def _main(cx: Host, arguments: Arguments) -> Value:
    path, name, file = arguments.get(0, "config_path"), arguments.get(1, "config_name"), cx.site.file.path

    def config(cx: Host) -> Value:
        flags, words = read_words((_NAME_FLAG, _PATH_FLAG), cx.options.args)
        chosen = Const(flags[_NAME_FLAG]) if _NAME_FLAG in flags else given(name)
        folder = _folder(file, Const(flags[_PATH_FLAG]) if _PATH_FLAG in flags else path)
        if chosen is not None and as_str(chosen) is None:
            return unknown(cx, "the name of the config is not known", Kind.PLAIN)
        if chosen is None and folder is not None and (as_str(path) or "").endswith(_SUFFIX):
            folder, chosen = os.path.dirname(folder), Const(os.path.basename(folder))  # before version 1.0
        return _composed(cx, folder, as_str(chosen), [word for word in words if not word.startswith("-")])

    def decorate(cx: Host, inner: Arguments) -> Value:
        task = required(inner, 0)

        def run(cx: Host, outer: Arguments) -> Value:
            passed = given(outer.get(0, "cfg_passthrough"))
            if passed is not None and not (type(passed) is Unknown and passed.from_caller):
                return invoke(cx, task, passed)
            invoke(cx, task, config(cx))
            return NONE

        return Wrapper(run, (task,), binds=False)

    return Wrapper(decorate, (), binds=False)


@function("hydra.initialize", "hydra.initialize_config_dir", "hydra.experimental.initialize")
def _initialize(cx: Host, arguments: Arguments) -> Value:
    path = arguments.get(0, "config_path") or arguments.keywords.get("config_dir")
    cx.heap.write(cx.world, _FOLDER, Const(_folder(cx.site.file.path, path)))
    return unknown(cx, kind=Kind.PLAIN)


@function("hydra.compose", "hydra.experimental.compose")
def _compose(cx: Host, arguments: Arguments) -> Value:
    name, overrides = given(arguments.get(0, "config_name")), given(arguments.get(1, "overrides"))
    words = () if overrides is None else texts_in(overrides)
    if words is None and not cx.options.follows_defaults and type(overrides) is Unknown:
        words = cx.options.args  # in this run, the command line is not known
    if words is None or (name is not None and as_str(name) is None):
        return unknown(cx, "the name or the overrides of the config are not known", Kind.PLAIN)
    folder = cx.world.slots.get(_FOLDER)
    return _composed(cx, as_str(folder and present(folder)), as_str(name), words)


function(f"{_STORE}.instance")(lambda cx, _: new_instance(cx, _STORE))


@method(Instance, _STORE, "store")
def _store(cx: Host, store: Instance, arguments: Arguments) -> Value:
    name, group = as_str(arguments.get(0, "name")), as_str(arguments.get(2, "group"))
    if name is not None:
        node, package = required(arguments, 1, "node"), arguments.get(3, "package") or NONE
        path = f"{group}/{name}" if group else name
        record = new_instance(cx, _STORE, node=node, package=package)
        cx.heap.write(cx.world, (_STORED, path.removesuffix(_SUFFIX)), record)
    return NONE
