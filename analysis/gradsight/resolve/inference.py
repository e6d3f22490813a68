"""Asks jedi about one installed name. Slow to import, so import it only when there is a question."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final

import jedi
from jedi.api.helpers import higher_recursion_limit
from jedi.inference.arguments import ValuesArguments

from gradsight.resolve import torch_outline
from gradsight.resolve.cache import is_in_checkout
from gradsight.resolve.confinement import ConfinedEnvironment
from gradsight.resolve.description import Installed
from gradsight.resolve.stamps import Stamps

_log = logging.getLogger(__name__)
_one_at_a_time = threading.Lock()  # jedi is not thread-safe

_NO_GRAD: Final = frozenset(
    f"{prefix}{name}{call}"
    for prefix in ("", "torch.")
    for name in ("no_grad", "inference_mode")
    for call in ("", "()")
)
_NO_RECORDS: Final = ("builtins.", "typing.", "collections.", "torch.")

jedi.settings.fast_parser = False  # it would edit shared syntax trees in place
jedi.settings.dynamic_params = False  # it would search other files for a function's callers
jedi.settings.dynamic_array_additions = False


def infer(dotted: str, folders: Sequence[str], source_folder: str) -> tuple[Installed | None, Stamps]:
    """The answer, and the files that it rests on."""
    unpickles = not is_in_checkout(jedi.settings.cache_directory, source_folder)  # a pickle can run code
    environment = ConfinedEnvironment(folders, dotted.partition("(")[0].split(".")[1:] or [dotted], unpickles)
    # On a stack of its own, so that the answer does not depend on how deep the caller is.
    with _one_at_a_time, ThreadPoolExecutor(max_workers=1) as thread:
        try:
            return thread.submit(_describe, dotted, environment).result(), environment.stamps
        except Exception:  # jedi fails in many ways on unusual code, and the analysis goes on with less
            _log.debug("jedi failed on %s", dotted, exc_info=True)
            return None, environment.stamps


def _describe(dotted: str, environment: ConfinedEnvironment) -> Installed | None:
    folders = environment.get_sys_path()
    project = jedi.Project(folders[0], sys_path=folders, smart_sys_path=False)
    script = jedi.Script(
        f"import {dotted.partition('.')[0]}\n{dotted}", project=project, environment=environment
    )
    with higher_recursion_limit():
        answers = {_describe_definition(script, name, dotted) for name in script.goto(follow_imports=True)}
    return answers.pop() if len(answers) == 1 else None


def _describe_definition(script: Any, definition: Any, dotted: str) -> Installed | None:
    # jedi's public results tell neither bases nor a call's type, so this takes the values behind them.
    name = definition._name
    node = name.tree_name.parent if name.tree_name else None
    if node and node.type in ("classdef", "funcdef"):
        # As written: what jedi infers for a decorated definition is the decorator's own annotation.
        written = name.parent_context.create_value(node)
        if node.type == "classdef":
            return _describe_class(written)
        return _describe_function(_qualified(written), _values(script), node)
    if "()." in dotted:
        return Installed("instance", dotted, _common_lineage(_values(script)))
    match list(name.infer()):
        case [value] if value.is_module() or value.is_namespace():
            return Installed("module", value.py__name__())
        case [value] if value.is_class():
            return _describe_class(value)
        case [value] if value.api_type == "function":
            return _describe_function(dotted, [value], None)
    return None if definition.type == "module" else Installed("other", dotted)


def _describe_class(value: Any) -> Installed:
    name, *ancestors = _lineage(value)
    return Installed("class", name, tuple(ancestors))


def _values(script: Any) -> list[Any]:
    """Of the script's last line. Unlike its definition, a class method is bound to its class here."""
    context = script._get_module_context()
    return list(context.infer_node(context.tree_node.children[-2]))


def _describe_function(name: str, functions: Sequence[Any], node: Any) -> Installed:
    results = [result for function in functions for result in function.execute(ValuesArguments([]))]
    records = {fields for result in results if (fields := _fields(result))}
    decorators = [each.children[1].get_code().strip() for each in node.get_decorators()] if node else []
    return Installed(
        "function",
        name,
        returns=_common_lineage(results),
        fields=records.pop() if len(records) == 1 else (),
        is_under_no_grad=not _NO_GRAD.isdisjoint(decorators),
    )


def _fields(result: Any) -> tuple[str, ...]:
    """The names that the body of a result's class annotates."""
    cls = getattr(result.py__class__(), "tree_node", None) if result.is_instance() else None
    if cls is None or cls.type != "classdef" or _qualified(result.py__class__()).startswith(_NO_RECORDS):
        return ()
    lines = (line.children[0] for line in cls.get_suite().children if line.type == "simple_stmt")
    declared = (line.children for line in lines if line.type == "expr_stmt")
    return tuple(
        name.value for name, rest, *_ in declared if name.type == "name" and rest.type == "annassign"
    )


def _common_lineage(results: Sequence[Any]) -> tuple[str, ...]:
    """The classes that all the possible values are instances of."""
    lineages = sorted(_lineage(result.py__class__()) if result.is_instance() else [] for result in results)
    if not lineages:
        return ()
    return tuple(name for name in lineages[0] if all(name in other for other in lineages))


def _lineage(class_value: Any) -> list[str]:
    names = dict.fromkeys(_qualified(base) for base in class_value.py__mro__())
    first, *rest = names
    return [first, *(name for name in rest if name != "builtins.object")]


def _qualified(value: Any) -> str:
    module = value.get_root_context().py__name__()
    name = ".".join(value.get_qualified_names() or [value.name.string_name])
    return torch_outline.PUBLIC_NAMES[name] if module == torch_outline.MODULE else f"{module}.{name}"
