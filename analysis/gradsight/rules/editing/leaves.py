"""Edits that make a tensor a leaf that requires grad, shared by several rules."""

from __future__ import annotations

import ast

from gradsight.results.findings import Fix
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import (
    Edits,
    append,
    between,
    drop_keyword,
    drop_suffix,
    end_of,
    joined,
    replace,
    unwrap,
    wrap_in_call,
)
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.statements import insert_before, move
from gradsight.rules.reporting import Fixes, fix
from gradsight.source.spans import Edit


def is_flagged(call: SyntaxNode) -> bool:
    keyword = call.keyword("requires_grad")
    return keyword is not None and keyword.part("value").is_constant(True)


def without_flag(value: SyntaxNode) -> Edits:
    """Takes away the one thing within the expression that makes a leaf require grad."""
    flags = [call for call in value.walk(ast.Call) if is_flagged(call) or call.name == "requires_grad_"]
    if len(flags) != 1:
        return None
    if flags[0].name == "requires_grad_":
        return drop_suffix(flags[0])
    return unwrap(flags[0]) if flags[0].name == "Variable" else drop_keyword(flags[0], "requires_grad")


def parameter_outside(value: SyntaxNode) -> Edits:
    """`nn.Parameter(x).to(d)` to `nn.Parameter(x.to(d))`."""
    inner = value.calls("Parameter")
    if len(inner) != 1 or inner[0] == value or not inner[0].node.args:
        return None
    call, data = inner[0], inner[0].parts("args")[0]
    options = [keyword.text for keyword in call.parts("keywords")] + [
        arg.text for arg in call.parts("args")[1:]
    ]
    closing = "".join(f", {option}" for option in options) + ")"
    tail = between(end_of(data.span), end_of(call.span))
    starts_alike = (call.span.line, call.span.column) == (value.span.line, value.span.column)
    is_plain = "#" not in call.source.text_at(tail) and not call.source.text_at(tail).startswith("))")
    if starts_alike and is_plain and data.is_a((ast.Call, ast.Name, ast.Attribute, ast.Subscript)):
        return [Edit(tail, ""), Edit(end_of(value.span), closing)]
    opening, _ = wrap_in_call(value, call.part("func").text)
    return joined([opening], unwrap(call), [Edit(end_of(value.span), closing)])


def make_leaf(statement: SyntaxNode) -> Fixes:
    """For an assignment whose value is computed from a leaf that nothing else can reach."""
    target = variables.target_of(statement)
    if target is None or statement.is_a(ast.AugAssign):
        return
    value = statement.part("value")
    yield fix("Convert first, then wrap in `Parameter`", parameter_outside(value))
    if not (is_flagged(value) or value.calls("Parameter") or value.is_call("requires_grad_")):
        yield fix(f"Make {target.quoted} the leaf", without_flag(value), append(value, ".requires_grad_()"))


def flag_earlier(flag: SyntaxNode, variable: SyntaxNode) -> Fix | None:
    """Moves a statement that sets `requires_grad` to before the first computation with the variable."""
    users = [
        one
        for one in flag.earlier
        if one.is_a(variables.ASSIGNMENTS) or any(variables.model_calls(one))
        if variables.reads(one, variable) and not variables.assigns(one, variable)
    ]
    return fix("Set `requires_grad` before the forward pass", move(flag, before=users[0])) if users else None


def track(variable: SyntaxNode, made: SyntaxNode | None = None) -> Fix | None:
    """Makes a plain tensor require grad from where it is made, which may be an earlier pass of its loop."""
    title = f"Make {variable.quoted} require grad"
    origin = variables.definition(variable)
    own = variables.bindings(made.statement) if made and made.scope == variable.scope else []
    values = (value for target, value in own if target.same_as(variable) and value == made)
    if (value := next(values, None) or variables.value_behind(variable)) != variable:
        if value.calls("Parameter"):
            return None  # it is frozen on purpose
        if keyword := value.keyword("requires_grad"):
            return fix(title, replace(keyword.part("value"), "True"))
        return fix(title, append(value, ".requires_grad_()"))
    if not variable.is_a(ast.Name):
        return None
    for owner in (*variable.loops, variable.scope):
        if owner.is_a(ast.For) and variables.assigns(owner.part("target"), variable):
            if owner.part("iter").calls("parameters", "named_parameters"):
                return None
        elif not (owner.is_a(FUNCTIONS) and variable.text in variables.local_names(variable)):
            continue
        body = [one for one in owner.parts("body") if variables.reads(one, variable)]
        users = [one for one in body if origin is None or origin.precedes(one)]
        return fix(title, insert_before(users[0], f"{variable.text}.requires_grad_()")) if users else None
    return None
