"""The edit that keeps in torch a computation that leaves it for numpy or a list, and comes back."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from typing import Final

from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import Edits, drop_suffix, joined, replace, unwrap
from gradsight.rules.editing.names import imported_name, spell
from gradsight.rules.editing.nodes import VARIABLES, SyntaxNode
from gradsight.rules.syntax import Code
from gradsight.trace.graph import Node
from gradsight.trace.paths import ancestry, descendants

EXITS: Final = ("numpy", "tolist")
_ENTRIES: Final = ("from_numpy", "tensor", "as_tensor", "Tensor", "FloatTensor")
# torch has these under the same name, with the same results. Its `std`, `var` and `max` differ.
_FUNCTIONS: Final = frozenset(
    "abs exp log log1p expm1 sqrt square sin cos tan tanh mean sum clip matmul where linalg.norm".split()
)
_METHODS: Final = frozenset("mean sum clip reshape flatten squeeze ravel".split())


def _exit_after(cut: SyntaxNode) -> SyntaxNode | None:
    """The `.numpy()` of `x.detach().cpu().numpy()`, for any link of it."""
    link = cut
    while not link.is_call(*EXITS):
        outer = link.parent.parent if link.parent and link.parent.is_a(ast.Attribute) else None
        if outer is None or not outer.is_call("detach", "cpu", "clone", *EXITS):
            return None
        link = outer
    return link


def leaves_torch(cut: SyntaxNode) -> bool:
    return _exit_after(cut) is not None


def _undetached(exit_call: SyntaxNode) -> Edits:
    edits: Edits = []
    link = exit_call.receiver
    while link is not None and (link.is_call("detach", "cpu", "clone") or link.name == "data"):
        edits = joined(edits, drop_suffix(link) if link.name in ("detach", "data") else [])
        link = link.receiver
    return edits


def _in_torch(step: SyntaxNode, cut_exits: Collection[SyntaxNode]) -> Edits:
    """For one operation on the way. None if torch has no operation that does the same."""
    if step.is_call(*EXITS):
        return joined(_undetached(step) if step in cut_exits else [], drop_suffix(step))
    if not step.is_a(ast.Call):
        return []
    package, _, function = imported_name(step.part("func")).partition(".")
    if package == "numpy" and function in _FUNCTIONS:
        name, imports = spell(step, f"torch.{function}")
        return joined(imports, replace(step.part("func"), name))
    return [] if not package and step.name in _METHODS else None


def _are_private(steps: Sequence[SyntaxNode], entry: SyntaxNode) -> bool:
    """Whether nothing else reads the arrays, which are about to become tensors with a graph."""
    statements = {step.statement for step in steps}
    return all(
        use.statement in statements or use.statement == entry.statement
        for statement in statements - {entry.statement}
        for array in variables.assigned(statement)
        for use in variables.read(statement.scope)
        if use.same_as(array) and statement.precedes(use)
    )


def staying_in_torch(code: Code, cut: Node, roots: Sequence[Node]) -> Edits:
    """Removes the way out and the way back in, and turns what lies between into torch's operations."""
    exit_call = _exit_after(code.at(cut.at.span))
    history = list(ancestry(roots))
    after = descendants([cut], history)
    entries = (n for n in after if n.operator in _ENTRIES and code.at(n.at.span).is_call(*_ENTRIES))
    back = min(entries, key=lambda node: node.at.time, default=None)
    if exit_call is None or back is None:
        return None
    entry = code.at(back.at.span)
    outside = ancestry(back.inputs, lambda node, *_: not code.at(node.at.span).is_call(*EXITS))
    steps = list(dict.fromkeys(code.at(node.at.span) for node in outside))
    if exit_call not in steps or not _are_private(steps, entry):
        return None
    if not entry.parts("args")[0].is_a((*VARIABLES, ast.Call, ast.BinOp, ast.UnaryOp)):
        return None  # a list of results would need a stack
    return joined(unwrap(entry), *(_in_torch(step, [exit_call]) for step in steps))
