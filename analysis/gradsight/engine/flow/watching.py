"""Notes, while the program runs, what each value is called and which places hold tensors."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gradsight.domain.graph import Node
from gradsight.domain.points import Frame, Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Instance, Kind, Union, Unknown, Value
from gradsight.semantics.host import Host
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.tensors.state import provenance
from gradsight.source.file import Located, SourceFile


class Binding(NamedTuple):
    """An assignment, or an argument of a function."""

    site: Site
    frame: Frame
    time: int

    @property
    def is_argument(self) -> bool:
        return isinstance(self.site.node, ast.arg)

    @property
    def name(self) -> str:
        match self.site.node:
            case ast.arg(arg=name) | ast.Name(id=name):
                return name
        return self.site.text

    @property
    def depth(self) -> int:
        return sum(1 for _ in self.frame.chain())


@dataclass(slots=True)
class Seen:
    """Of one entry point. An unknown value is kept as it is: it gets a node only once it is used."""

    bindings: list[tuple[Node | Unknown | Instance, Binding]] = field(default_factory=list)
    values: dict[tuple[Site, bool], list[Node | Unknown]] = field(default_factory=dict)

    def named(self) -> Iterator[tuple[Node | Instance, Binding]]:
        for value, binding in self.bindings:
            if known := (_node_at_last(value) if isinstance(value, Unknown) else value):
                yield known, binding

    def tensors(self) -> Iterator[tuple[Site, bool, Node]]:
        """Each place, whether it is assigned, and its value: from training rather than from evaluation."""
        for (site, is_target), values in self.values.items():
            nodes = [n for v in values if (n := _node_at_last(v) if isinstance(v, Unknown) else v)]
            if nodes:
                yield site, is_target, next((node for node in nodes if node.requires_grad), nodes[0])


def _node_at_last(value: Unknown) -> Node | None:
    return value.tensor.created if isinstance(value.tensor, Tensor) else None


class Watcher:
    """An observer for the interpreter. Names count in every file, and places only in `path`."""

    sees_expressions = needs_every_pass = True

    def __init__(self, path: str) -> None:
        self._path = path
        self._seen = Seen()

    def watches(self, file: SourceFile, part: Located | None = None) -> bool:
        return True

    def see(self, cx: Host, site: Site, value: Value, is_target: bool) -> None:
        binds, is_asked = is_target or type(site.node) is ast.arg, site.file.path == self._path
        if not (binds or is_asked):
            return
        if type(value) is Union:
            for option in value.options:
                self.see(cx, site, option, is_target)
        elif type(value) is Instance:
            if binds and is_module(value) and (at := cx.now()).frame.receiver is not value:
                self._seen.bindings.append((value, Binding(site, at.frame, at.time)))
        elif held := _held(cx, value):
            if binds:
                at = cx.now()
                self._seen.bindings.append((held, Binding(site, at.frame, at.time)))
            if is_asked:
                self._seen.values.setdefault((site, is_target), []).append(held)

    def take(self) -> Seen:
        seen, self._seen = self._seen, Seen()
        return seen


def _held(cx: Host, value: Value) -> Node | Unknown | None:
    may_become_tensor = type(value) is Unknown and value.kind in (Kind.ANY, Kind.BATCH)
    return provenance(cx, value) or (value if isinstance(value, Unknown) and may_become_tensor else None)
