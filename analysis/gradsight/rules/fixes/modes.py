"""Fixes for grad modes and `requires_grad` flags."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Sequence

from gradsight.results.findings import Fix
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import (
    Edits,
    append,
    between,
    drop_suffix,
    end_of,
    joined,
    name_span,
    rename,
    replace,
    set_keyword,
    wrap,
)
from gradsight.rules.editing.names import spell
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.statements import enclose, hoist, insert_before, lift
from gradsight.rules.fixes.clues import Clues, CutSpot, Proposal
from gradsight.rules.reporting import fix
from gradsight.source.spans import Edit

_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")
_WHOLE_NUMBERS = (
    "tensor",
    "arange",
    "randint",
    "full",
    "from_numpy",
    "zeros",
    "ones",
    "LongTensor",
    "as_tensor",
)


def under(statements: Sequence[SyntaxNode], mode: str) -> Edits:
    if not statements:
        return None
    name, imports = spell(statements[0], f"torch.{mode}")
    return joined(imports, enclose(statements, f"with {name}():"))


def is_under_no_grad(spot: SyntaxNode) -> bool:
    headers = [
        part
        for outer in spot.outwards()
        for name in ("items", "decorator_list")
        for part in outer.parts(name)
    ]
    return any(
        part.name in _SWITCHES for header in headers for part in header.walk((ast.Name, ast.Attribute))
    )


def guard_hook(clues: Clues) -> Iterator[Fix | None]:
    for call in clues.calls("register_hook", "retain_grad")[:1]:
        if call.receiver is not None and not call.statement.is_a((ast.Return, ast.With, ast.If, ast.For)):
            edits = enclose([call.statement], f"if {call.receiver.text}.requires_grad:")
            yield fix(f"Call `{call.name}` only when {call.receiver.quoted} requires grad", edits)


def _switch_in(spot: SyntaxNode) -> SyntaxNode | None:
    """The call or decorator that turns gradients off."""
    for header in [*spot.parts("items"), *spot.parts("decorator_list")] or [spot]:
        for part in header.walk((ast.Call, ast.Attribute, ast.Name)):
            if part.name in _SWITCHES:
                return part
    return None


def _switch(clues: Clues) -> SyntaxNode | None:
    return next(filter(None, map(_switch_in, clues.spots)), None)


def _to_no_grad(switch: SyntaxNode) -> Fix | None:
    if switch.name != "inference_mode" or getattr(switch.node, "args", None):
        return None
    name, imports = spell(switch, "torch.no_grad")
    return fix("Use `no_grad` in place of `inference_mode`", imports, replace(switch, f"{name}()"))


def reenabling(clues: Clues) -> Iterator[Fix | None]:
    """Each way turns gradients on for as little code as it can, and leaves the cuts that are meant."""
    known = clues.suspects
    switches = [_switch_in(cut.switch) for cut in known if cut.switch] if known else [_switch(clues)]
    for switch in dict.fromkeys(filter(None, switches)):
        suspects, meant = (
            [cut for cut in cuts if cut.switch and _switch_in(cut.switch) == switch]
            for cuts in (clues.suspects, clues.meant)
        )
        ways = [(one, code) for one, code in _ways_to_reenable(clues, switch, suspects) if one]
        ways = [(one, code) for one, code in ways if not suspects or _undoes(code, suspects)]
        safe = [one for one, code in ways if not _undoes(code, meant)]
        yield from safe or (one._replace(needs_intent=True) for one, _ in ways)


def _undoes(code: Sequence[SyntaxNode] | None, cuts: Sequence[CutSpot]) -> bool:
    return any(code is None or cut.runs_in(code) for cut in cuts)


def _out_of_the_block(
    holder: SyntaxNode, switch: SyntaxNode, suspects: Sequence[CutSpot], has_step: bool
) -> Iterator[tuple[Fix | None, Sequence[SyntaxNode]]]:
    body = holder.parts("body")
    cut = [index for index, one in enumerate(body) if _undoes([one], suspects)]
    starts = cut or [index for index, one in enumerate(body) if any(variables.model_calls(one))]
    # Only an optimizer tells the probe which of several models are meant to train.
    for start in dict.fromkeys([*starts[::-1][:2], *starts[:1]] if has_step and starts else cut[:1] or [0]):
        what = "this block" if start == 0 else f"{body[start].quoted} and what follows"
        yield fix(f"Take {what} out of `{switch.name}`", lift(body[start:])), body[start:]
    if cut and cut[-1] + 1 < len(body):
        head = body[: cut[-1] + 1]
        yield fix(f"Compute {head[-1].quoted} before the `{switch.name}` block", hoist(head)), head


def _ways_to_reenable(
    clues: Clues, switch: SyntaxNode, suspects: Sequence[CutSpot]
) -> Iterator[tuple[Fix | None, Sequence[SyntaxNode] | None]]:
    """Each with the code that then runs with gradients on; None for all that the switch governs."""
    holder, failing = switch.statement, clues.place.statement
    # A step in evaluation code may be the mistake itself, rather than the mode.
    doubtful = any(one.calls("step") for one in failing.later)
    is_raised_here = clues.variant in ("backward", "watch")
    is_within = is_raised_here and holder.contains(failing) and not holder.is_a(ast.Expr)
    if switch.name == "inference_mode" and failing.scope != switch.scope:
        yield _to_no_grad(switch), [failing.scope]
    leaks = holder.is_a(ast.Expr) and holder.scope.is_a(FUNCTIONS) and holder.scope != failing.scope
    if leaks and len(holder.scope.calls("set_grad_enabled")) == 1:
        rest = enclose(holder.later, f"with {switch.text}:")
        yield fix("Switch gradients off for this function only", _without_line(holder), rest), None
    if holder.is_a(ast.With) and not is_within and len(holder.node.items) == 1:
        yield from _out_of_the_block(holder, switch, suspects, bool(failing.scope.calls("step")))
    is_caller = failing.scope.is_a(FUNCTIONS) and bool(holder.calls(*_called_names(failing.scope)))
    if holder.is_a(FUNCTIONS) and not (is_within or is_caller):
        intent = bool(holder.calls("eval"))
        yield fix(f"Remove `@{switch.name}`", _without_line(switch), intent=intent), None
    if is_within or holder.is_a(ast.Expr):
        chain = [
            one for one in variables.leading_up_to(failing) if one in failing.earlier and holder.precedes(one)
        ]
        block = failing.siblings
        region = block[block.index(chain[0] if chain else failing) : block.index(failing) + 1]
        if failing.scope == switch.scope:
            title = "Compute this under `enable_grad`"
            yield fix(title, under(region, "enable_grad"), intent=doubtful and is_within), region
    if failing.scope != switch.scope and failing.scope.is_a(FUNCTIONS) and variables.backwards(failing):
        name, imports = spell(failing, "torch.enable_grad")
        decorated = _decorate(failing.scope, f"@{name}()")
        title = f"Run `{failing.scope.node.name}` under `enable_grad`"
        yield fix(title, imports, decorated, intent=doubtful), [failing.scope]


def _called_names(function: SyntaxNode) -> tuple[str, ...]:
    """What a caller would call to reach the function; an optimizer knows it only as its closure."""
    return function.node.name, "closure"


def _decorate(function: SyntaxNode, decorator: str) -> Edits:
    if not function.node.decorator_list:
        return insert_before(function, decorator)
    start = between(function.span, function.span)
    return [
        Edit(start, f"{decorator}\n{function.source.lines[function.node.lineno - 1][: start.column - 1]}")
    ]


def _without_line(spot: SyntaxNode) -> Edits:
    """For a decorator or a statement that has its line to itself, and is not the last."""
    span, line = spot.span, spot.source.lines[spot.node.lineno - 1]
    if line.strip().lstrip("@") != spot.text:
        return None
    return [Edit(type(span)(span.path, span.cell, span.line, 1, span.line + 1, 1), "")]


def inference_tensor(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        if switch := _switch(clues):
            yield _to_no_grad(switch)
        call = clues.place if clues.place.is_a(ast.Call) else None
        operands = [spot for spot in (call.parts("args") if call else []) if spot.is_a(ast.Name)]
        for operand in operands[:2]:
            yield fix(f"Clone {operand.quoted}", append(operand, ".clone()"))

    return clues.or_error(None), candidates()


def _running_now(generator: SyntaxNode) -> Proposal:
    if not generator.is_a(ast.GeneratorExp) or (generator.parent and generator.parent.is_a(ast.Call)):
        return None, ()
    listed = fix("Make it a list", wrap(generator, "list", ""))
    return ValueIs(generator.part("elt").span, Quality.UNTRACKED), [listed]


def no_grad_ineffective(clues: Clues) -> Proposal:
    if clues.variant == "deferred":
        return _running_now(clues.place)
    statement = clues.place.statement
    region, candidate = [], None
    if statement.is_a(ast.With):
        region = statement.parts("body")
        for both in (item.part("context_expr") for item in statement.parts("items")):
            if both.is_a(ast.BoolOp) and not both.text.startswith("("):
                parts = both.parts("values")
                gaps = [between(end_of(a.span), b.span) for a, b in itertools.pairwise(parts)]
                if all(both.source.text_at(gap).strip() in ("and", "or") for gap in gaps):
                    candidate = fix("Enter both contexts", [Edit(gap, ", ") for gap in gaps])
    elif statement.is_a(ast.Expr):
        region = statement.later
        is_clear = statement.scope.is_a(FUNCTIONS) and not any(map(variables.backwards, region))
        body = enclose(region, f"with {statement.text}:")
        candidate = fix(
            "Put the rest of the block under it", _without_line(statement), body, intent=not is_clear
        )
    outputs = [call for one in region for call in variables.model_calls(one)]
    return clues.or_error(ValueIs(outputs[0].span, Quality.UNTRACKED) if outputs else None), [candidate]


def _flag_assignment(statement: SyntaxNode) -> tuple[SyntaxNode, SyntaxNode, SyntaxNode] | None:
    """The owner, the attribute and the value."""
    target = variables.target_of(statement)
    if target is None or target.receiver is None or not statement.is_a(ast.Assign):
        return None
    return target.receiver, target, statement.part("value")


def freeze_ineffective(clues: Clues) -> Proposal:
    flag = _flag_assignment(clues.place.statement)
    if flag is None:
        return None, ()
    owner, attribute, value = flag
    if clues.variant == "alias":
        tensor = owner.receiver if owner.name in ("data", "detach") else None
        witness = ValueIs(tensor.span, Quality.FROZEN) if tensor else None
        return witness, [fix("Set the flag on the parameter itself", drop_suffix(owner)) if tensor else None]
    # A freeze that works must not be left with a thaw that does not.
    statements = SyntaxNode.top(owner.source).walk(ast.Assign, into_functions=True)
    alike = [
        other
        for other in filter(None, map(_flag_assignment, statements))
        if other[1].name == attribute.name and (attribute.name != "requires_grad" or other[0].same_as(owner))
    ]

    def as_call(target: SyntaxNode, value: SyntaxNode) -> Edits:
        gap = between(name_span(target), value.span)
        if not target.source.text_at(gap).rstrip().endswith("="):
            return None
        return [Edit(gap, "requires_grad_("), Edit(end_of(value.span), ")")]

    is_typo = attribute.name not in ("requires_grad", "requires_grad_")
    witness = ValueIs(owner.span, Quality.TRAINED if value.is_constant(True) else Quality.FROZEN)
    return clues.or_error(witness), [
        fix("Correct to `requires_grad`", *(rename(one[1], "requires_grad") for one in alike))
        if is_typo
        else None,
        fix("Call `requires_grad_`", *(as_call(*one[1:]) for one in alike)),
    ]


def _floating(value: SyntaxNode) -> Edits:
    """Only for numbers that the program writes down; a computed integer has lost its gradient anyway."""
    if not value.is_call(*_WHOLE_NUMBERS):
        return None
    if value.name in ("from_numpy", "LongTensor", "randint") and not value.keyword("requires_grad"):
        return append(value, ".float()")
    name, imports = spell(value, "torch.float32")
    return joined(imports, set_keyword(value, "dtype", name))


def invalid_requires_grad(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        place, flag = clues.place, _flag_assignment(clues.place.statement)
        owner, switched_off = (flag[0], flag[2].is_constant(False)) if flag else (None, False)
        if place.is_call("requires_grad_"):
            owner = place.receiver
            switched_off = any(argument.is_constant(False) for argument in place.parts("args"))
        elif place.is_call("Variable", "Parameter") and place.node.args:
            owner = place.parts("args")[0]
        elif place.is_call(*_WHOLE_NUMBERS):
            owner = place
        if owner is not None and not switched_off:
            yield fix("Use a floating-point dtype", _floating(variables.value_behind(owner)))
        elif owner is not None and owner.is_a(ast.Name) and (flag or place.statement.text == place.text):
            detached = replace(place.statement, f"{owner.text} = {owner.text}.detach()")
            yield fix(f"Detach {owner.quoted}", detached)

    return clues.or_error(None), candidates()
