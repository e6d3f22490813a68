"""Edits that switch gradients on or off for a part of the code."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import product
from typing import Final

from gradsight.results.findings import Fix
from gradsight.rules.dead_paths import DeadPaths, call_stack
from gradsight.rules.editing.configs import set_flag
from gradsight.rules.editing.expressions import Edits, joined, replace, start_of
from gradsight.rules.editing.names import spell
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.statements import enclose, hoist, insert_before, lift
from gradsight.rules.editing.variables import backwards, leading_up_to
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.source.lexing import indent_of
from gradsight.source.spans import Edit, Span
from gradsight.trace.events import Step
from gradsight.trace.graph import Cut, Node
from gradsight.trace.points import Mode, ProgramPoint
from gradsight.trace.trace import Trace

_SWITCHES: Final = ("no_grad", "inference_mode", "set_grad_enabled")
# A fix, and the statements that then run with gradients on. None stands for all that the switch governs.
_Reenabling = tuple[Fix | None, Sequence[SyntaxNode] | None]


def under(statements: Sequence[SyntaxNode], mode: str) -> Edits:
    if not statements:
        return None
    name, imports = spell(statements[0], f"torch.{mode}")
    return joined(imports, enclose(statements, f"with {name}():"))


def is_under_no_grad(node: SyntaxNode) -> bool:
    headers = (
        one for outer in node.outwards() for one in outer.parts("items") + outer.parts("decorator_list")
    )
    return any(part.name in _SWITCHES for one in headers for part in one.walk((ast.Name, ast.Attribute)))


def guard_hook(call: SyntaxNode) -> Fix | None:
    """Puts a `register_hook` or `retain_grad` under a test of `requires_grad`."""
    if call.receiver is None or call.statement.is_a((ast.Return, ast.With, ast.If, ast.For)):
        return None
    edits = enclose([call.statement], f"if {call.receiver.text}.requires_grad:")
    return fix(f"Call `{call.name}` only when {call.receiver.quoted} requires grad", edits)


def to_no_grad(trace: Trace, code: Code, switch: SyntaxNode) -> Fix | None:
    if switch.is_call("Trainer", "instantiate"):
        edits = set_flag(trace, code, switch, "inference_mode", False)
        return fix("Give the `Trainer` `inference_mode=False`", edits)
    if switch.name != "inference_mode" or switch.parts("args"):
        return None
    name, imports = spell(switch, "torch.no_grad")
    return fix("Use `no_grad` in place of `inference_mode`", imports, replace(switch, f"{name}()"))


def enter_for_the_rest(statement: SyntaxNode) -> Edits:
    """Turns a statement that is a context manager into the header of the rest of its block."""
    return joined(_without_line(statement), enclose(statement.later, f"with {statement.text}:"))


def _without_line(node: SyntaxNode) -> Edits:
    """Deletes a decorator or a statement that has its line to itself, and is not the last."""
    span, line = node.span, node.source.lines[node.node.lineno - 1]
    if line.partition("#")[0].strip().lstrip("@") != node.text:
        return None
    if "#" in line:  # the comment stays
        return [Edit(span._replace(column=len(indent_of(line)) + 1, end_column=line.index("#") + 1), "")]
    return [Edit(span._replace(column=1, end_line=span.line + 1, end_column=1), "")]


def _decorate(function: SyntaxNode, decorator: str) -> Edits:
    if not function.node.decorator_list:
        return insert_before(function, decorator)
    indent = indent_of(function.source.lines[function.node.lineno - 1])
    return [Edit(start_of(function.span), f"{decorator}\n{indent}")]


def _places(cuts: Iterable[Node], switch: Span) -> set[Span]:
    """Where this switch makes cuts, and the calls that lead there."""
    made = (cut.at for cut in cuts if cut.cut in (Cut.MODE, None) and cut.at.mode.span == switch)
    return {span for at in made for span in (at.span, *call_stack(at.frame))}


def _covers(region: Sequence[SyntaxNode] | None, places: Collection[Span]) -> bool:
    return any(region is None or any(one.span.covers(place) for one in region) for place in places)


def reenabling(trace: Trace, code: Code, paths: DeadPaths, needed: ProgramPoint) -> Fixes:
    """Fixes that turn gradients on for the suspected cuts. One that also undoes a meant cut needs intent."""
    modes = {cut.at.mode.span: cut.at.mode for cut in paths.suspects if cut.cut in (Cut.MODE, None)}
    for span, mode in modes.items():
        if span is not None and mode.label == "framework" and code.at(span).name not in _SWITCHES:
            yield from _in_a_hook(trace, code, mode, needed)
        if span is None or (switch := code.at(span)).name not in _SWITCHES:
            continue
        suspects, meant = _places(paths.suspects, span), _places(paths.to_keep, span)
        backward, is_governed = code.at(needed.span).statement, needed.mode.span == span
        if is_governed and any(inner.since > mode.since for inner in modes.values()):
            continue  # a switch inside this one would go on cutting
        ways = list(_at_the_switch(trace, switch, suspects, backward, is_governed))
        if mode.inference and mode.enabled:  # an `enable_grad` inside is waiting to take effect
            ways.insert(0, (to_no_grad(trace, code, switch), [backward.scope]))
        elif is_governed and not mode.inference:
            # A step in evaluation code may be the mistake itself, rather than the mode.
            steps_too = any(step.at.frame is needed.frame and step.at.mode == mode for step in trace.of(Step))
            ways += _at_the_backward(switch, backward, steps_too)
        elif needed.mode.span and needed.mode.records is False and needed.mode.since < mode.since:
            ways = list(_with_outer_switch(ways, code.at(needed.mode.span), backward))
        useful = [(one, region) for one, region in ways if one and _covers(region, suspects)]
        safe = [one for one, region in useful if not _covers(region, meant)]
        yield from safe or (one._replace(needs_intent=True) for one, _ in useful)


def _in_a_hook(trace: Trace, code: Code, mode: Mode, needed: ProgramPoint) -> Fixes:
    """For a backward in a hook that a framework runs with gradients off, such as one of validation."""
    leaving = to_no_grad(trace, code, code.at(mode.span)) if mode.inference and mode.span else None
    backward = code.at(needed.span).statement
    if mode.enabled:  # an `enable_grad` is waiting to take effect
        yield leaving
    elif not needed.by_framework and needed.mode.span == mode.span and (leaving or not mode.inference):
        steps_too = any(step.at.mode == mode for step in trace.of(Step))
        title = "Compute this under `enable_grad`" + ", with `inference_mode=False`" * bool(leaving)
        edits = under(_forward_and_backward(backward), "enable_grad")
        yield fix(title, edits, list(leaving.edits if leaving else ()), intent=steps_too)


def _forward_and_backward(backward: SyntaxNode, after: SyntaxNode | None = None) -> list[SyntaxNode]:
    """The statements of its block from the first that the loss is computed from."""
    block = backward.siblings
    starts = (one for one in leading_up_to(backward) if one in block and (not after or after.precedes(one)))
    return block[block.index(next(starts, backward)) : block.index(backward) + 1]


def _with_outer_switch(
    ways: Iterable[_Reenabling], outer: SyntaxNode, backward: SyntaxNode
) -> Iterator[_Reenabling]:
    """Where the backward runs under another switch, undoing the inner one is not enough."""
    for (one, region), (other, _) in product(ways, _at_the_backward(outer, backward, steps_too=False)):
        if one and other:
            title = f"{one.title}, and {other.title[0].lower()}{other.title[1:]}"
            yield fix(title, list(one.edits), list(other.edits), intent=True), region


def _at_the_switch(
    trace: Trace, switch: SyntaxNode, suspects: Collection[Span], backward: SyntaxNode, is_governed: bool
) -> Iterator[_Reenabling]:
    """Narrows or removes the switch. `is_governed` says that the backward itself runs under it."""
    holder, scope = switch.statement, switch.scope
    if holder.is_a(FUNCTIONS) and not is_governed:
        yield fix(f"Remove `@{switch.name}`", _without_line(switch), intent=bool(holder.calls("eval"))), None
    elif holder.is_a(ast.Expr) and scope.is_a(FUNCTIONS) and scope != backward.scope:
        if len(scope.calls("set_grad_enabled")) == 1:
            yield fix("Switch gradients off for this function only", enter_for_the_rest(holder)), None
    elif holder.is_a(ast.With) and len(holder.node.items) == 1 and not holder.contains(backward):
        body = holder.parts("body")
        cut = [index for index, one in enumerate(body) if _covers([one], suspects)]
        head = body[: cut[-1] + 1] if cut else body
        hoisted = fix(f"Compute {head[-1].quoted} before the `{switch.name}` block", hoist(head))
        yield from [(hoisted, head)] * (cut[:1] == [0])  # it leaves more under the switch than a removal does
        # Only an optimizer tells the probe which of several models are meant to train.
        for start in [*cut[::-1][:2], *cut[:1]] if trace.of(Step) else cut[:1]:
            what = "this block" if start == 0 else f"{body[start].quoted} and what follows"
            yield fix(f"Take {what} out of `{switch.name}`", lift(body[start:])), body[start:]
        yield hoisted, head


def _at_the_backward(switch: SyntaxNode, backward: SyntaxNode, steps_too: bool) -> Iterator[_Reenabling]:
    """Puts a backward that runs under the switch, and its forward pass, under `enable_grad`."""
    function, is_bare = backward.scope, switch.statement.is_a(ast.Expr)
    if function == switch.scope:
        region = _forward_and_backward(backward, switch)
        edits = under(region, "enable_grad")
        yield fix("Compute this under `enable_grad`", edits, intent=steps_too and not is_bare), region
    elif function.is_a(FUNCTIONS) and backwards(backward):
        name, imports = spell(backward, "torch.enable_grad")
        title = f"Run `{function.node.name}` under `enable_grad`"
        yield fix(title, imports, _decorate(function, f"@{name}()"), intent=steps_too), [function]
