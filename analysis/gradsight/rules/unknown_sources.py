"""Words for the place where a value that is not followed entered the program."""

from __future__ import annotations

import ast

from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.syntax import Code
from gradsight.rules.wording import quoted
from gradsight.source.spans import Span
from gradsight.trace.graph import Node


def is_argument(code: Code, source: Span) -> bool:
    """Whether the source is an argument of a function that was analysed with no caller."""
    return code.at(source).is_a((*FUNCTIONS, ast.Lambda))


def _assigned_to(expression: SyntaxNode) -> SyntaxNode | None:
    """The `model` of `model = load(path).to(device)`, given `load(path)`."""
    while (outer := expression.parent) is not None:
        match outer.node:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                return outer.child(target) if outer.node.value is expression.node else None
            case ast.Call(func=inner) | ast.Attribute(value=inner) | ast.Subscript(value=inner):
                if inner is not expression.node:
                    return None
                expression = outer
            case _:
                return None
    return None


def source_message(code: Code, source: Span) -> str:
    """Such as "`model` comes from `torch.load`"."""
    expression = code.at(source)
    if is_argument(code, source):
        return f"{quoted(code, source, 'this')} is an argument, and no caller is known"
    origin = expression.part("func") if expression.is_a(ast.Call) else expression
    target = _assigned_to(expression)
    subject = quoted(code, target.span, "the value") if target else "the value"
    return f"{subject} comes from {quoted(code, origin.span, 'here')}"


def node_cause(code: Code, node: Node) -> tuple[Span, str]:
    """The root cause of an unknown node."""
    if node.source is not None:
        return node.source, source_message(code, node.source)
    return node.at.span, node.label or "this is not followed"


def handed_message(code: Code, place: Span, subject: str = "it") -> str:
    """Such as "it is handed to `fit`, which is not followed"."""
    call = code.at(place)
    callee = quoted(code, call.part("func").span, "") if call.is_a(ast.Call) else ""
    return f"{subject} is handed to {f'{callee}, which' if callee else 'code that'} is not followed"
