"""Every rule, by name."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from gradsight.results.findings import Severity
from gradsight.rules import checks

if TYPE_CHECKING:
    from gradsight.rules.reporting import Checker


class Rule(NamedTuple):
    name: str
    severity: Severity  # the highest that it reports
    family: str
    doc: str  # Markdown; the first line is the summary
    needs_run: bool = False  # `check` never reports it


@cache
def _modules() -> dict[str, ModuleType]:
    names = (found.name for found in pkgutil.iter_modules(checks.__path__))
    return {name.replace("_", "-"): importlib.import_module(f"{checks.__name__}.{name}") for name in names}


@cache
def all_checkers() -> dict[str, Checker]:
    return {name: module.check for name, module in _modules().items()}


@cache
def all_rules() -> dict[str, Rule]:
    docs = {name: inspect.getdoc(module) or "" for name, module in _modules().items()}
    return {
        name: Rule(name, checker.severity, checker.family.value, docs[name], checker.needs_run)
        for name, checker in all_checkers().items()
    }
