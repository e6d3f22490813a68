"""Fixes for reading gradients and values."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Fix
from gradsight.results.witness import Quality, ValueIs, Witness
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import append, replace, set_keyword
from gradsight.rules.editing.modes import guard_hook
from gradsight.rules.editing.names import fresh_name
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import enclose, insert_after, insert_before, move
from gradsight.rules.editing.totals import detaching_what_is_kept
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.fixes.leaves import make_leaf, track
from gradsight.rules.fixes.parameters import updating_in_place
from gradsight.rules.reporting import fix

_VARIABLES = (ast.Name, ast.Attribute)


def _grad_read(clues: Clues) -> SyntaxNode | None:
    for spot in (clues.place, *clues.related):
        for part in spot.walk(ast.Attribute) if spot.is_a(ast.expr) else ():
            if part.name == "grad":
                return part
    return None


def _is_present(clues: Clues, read: SyntaxNode | None) -> Witness | None:
    return ValueIs(read.span, Quality.PRESENT) if read else clues.or_error(None)


def grad_of_non_leaf(clues: Clues) -> Proposal:
    read = _grad_read(clues)

    def candidates() -> Iterator[Fix | None]:
        tensor = read and read.receiver
        own = variables.definition(tensor) if tensor and tensor.is_a(_VARIABLES) else None
        origins = [
            one for one in dict.fromkeys([own, clues.cause.statement]) if one and variables.target_of(one)
        ]
        if updates := [one for origin in origins for one in updating_in_place(origin)]:
            yield from updates  # retaining the gradient would hide a graph that grows with every step
            return
        for origin in origins:
            direct = list(make_leaf(origin))
            yield from direct[:2]
            target = variables.target_of(origin)
            unpacked = tensor if origin == own else None
            variable = target if target and target.is_a(_VARIABLES) else unpacked
            if variable is not None:
                call = f"{variable.text}.retain_grad()"
                yield fix(f"Call `{call}`", insert_after(origin, call))
                guarded = insert_after(origin, f"if {variable.text}.requires_grad:", f"\t{call}")
                if origin.inside(ast.FunctionDef):  # it may run in evaluation too
                    yield fix(f"Call `{call}` when it requires grad", guarded)
            yield from direct[2:]

    return _is_present(clues, read), candidates()


def grad_never_computed(clues: Clues) -> Proposal:
    read = _grad_read(clues)

    def candidates() -> Iterator[Fix | None]:
        if read is None or read.receiver is None:
            return
        next_backward = next(
            (one for one in read.later if one.is_a(ast.Expr) and one.calls("backward")), None
        )
        if next_backward and not any(map(variables.backwards, read.earlier)):
            yield fix("Read the gradient after `backward`", move(read, after=next_backward))
            yield fix("Run `backward` first", move(next_backward, before=read))
        for clearing in clues.calls("zero_grad"):
            if clearing.statement in read.earlier:
                yield fix("Read the gradient before `zero_grad`", move(read, before=clearing))
        loops = [loop for loop in read.loops if loop.is_a(ast.For) and loop.part("iter").calls("parameters")]
        if loops and loops[0].part("target").same_as(read.receiver):
            guarded = enclose(loops[0].parts("body"), f"if {read.text} is not None:")
            yield fix("Skip the parameters that have no gradient", guarded, intent=clues.variant != "frozen")
        elif clues.variant == "untracked":
            yield track(read.receiver)
        elif clues.variant == "unreached":
            yield from _flagging_earlier(read.receiver)

    return _is_present(clues, read), candidates()


def retain_or_hook_misuse(clues: Clues) -> Proposal:
    calls = clues.calls("retain_grad", "register_hook")
    tensor = calls[0].receiver if calls else None
    if tensor is None:
        return clues.or_error(None), ()
    call = calls[0]

    def candidates() -> Iterator[Fix | None]:
        if clues.raises:
            if tensor.is_a(_VARIABLES) and not any("False" in spot.statement.text for spot in clues.related):
                yield track(tensor)
            yield guard_hook(call)
            return
        if not tensor.is_a(_VARIABLES):
            name = fresh_name(call, "watched")
            uses = [use for one in call.later for use in one.walk(type(tensor.node)) if use.same_as(tensor)]
            renamed = [replace(use, name) for use in (tensor, *uses)]
            if uses and all(isinstance(getattr(use.node, "ctx", ast.Load()), ast.Load) for use in uses):
                yield fix(
                    f"Give {tensor.quoted} a name", insert_before(call, f"{name} = {tensor.text}"), *renamed
                )
        for backward in [one for one in call.earlier if variables.backwards(one)][-1:]:
            yield fix(f"Call `{call.name}` before `backward`", move(call, before=backward))

    return clues.or_error(ValueIs(tensor.span, Quality.REACHED)), candidates()


def grad_wrt_bad_input(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        for call in clues.calls("grad")[:1]:
            keyword = call.keyword("inputs")
            for inputs in [keyword.part("value")] if keyword else call.parts("args")[1:2]:
                yield from _mending_inputs(inputs, clues.variant == "unused")
            yield fix("Pass `allow_unused=True`", set_keyword(call, "allow_unused", "True"), intent=True)

    return clues.or_error(None), candidates()


def _mending_inputs(inputs: SyntaxNode, is_unused: bool) -> Iterator[Fix | None]:
    value = variables.value_behind(inputs)
    everything = value.parts("args")[0] if value.is_call("list", "tuple") and value.node.args else value
    if everything.is_call("parameters"):
        name = (
            "p" if "p" not in variables.texts(variables.read(everything)) else fresh_name(value, "parameter")
        )
        chosen = f"[{name} for {name} in {everything.text} if {name}.requires_grad]"
        yield fix("Leave out the frozen parameters", replace(value, chosen))
        return
    for tensor in value.parts("elts") or [inputs]:
        if tensor.is_a(_VARIABLES):
            yield from _flagging_earlier(tensor) if is_unused else [track(tensor)]


def _flagging_earlier(tensor: SyntaxNode) -> Iterator[Fix | None]:
    flags = [one for one in tensor.earlier if one.text.startswith(f"{tensor.text}.requires_grad")]
    users = [
        one for one in tensor.earlier if any(variables.model_calls(one)) or one.is_a(variables.ASSIGNMENTS)
    ]
    users = [
        one
        for one in users
        if tensor.text in variables.texts(variables.read(one)) - variables.texts(variables.assigned(one))
    ]
    if flags and users and users[0].precedes(flags[-1]):
        yield fix("Set `requires_grad` before the forward pass", move(flags[-1], before=users[0]))


def _keepers(made: SyntaxNode) -> list[SyntaxNode]:
    """The statement that makes a value, and those in its scope that pass it on."""
    names = variables.texts(variables.assigned(made.statement))
    statements = made.scope.walk((*variables.ASSIGNMENTS, ast.Expr))
    passing = [
        one for one in statements if made.precedes(one) and names & variables.texts(variables.read(one))
    ]
    return [made.statement, *passing]


def _feeds_a_loss(array: SyntaxNode) -> bool:
    """Then a detach ends the error, and may leave a part of the loss that trains nothing."""
    statement, scope = array.statement, array.scope
    if statement.calls("step"):
        return False  # an action for an environment
    is_forward = getattr(scope.node, "name", "") == "forward"
    ends = [
        *variables.backwards(scope),
        *(scope.walk(ast.Return) if is_forward or scope.calls("from_numpy") else ()),
    ]
    return any(statement in (end.statement, *variables.leading_up_to(end)) for end in ends)


def needs_detach(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        place = clues.place
        if place.is_call("numpy") and (tensor := place.receiver):
            tensor = (tensor.receiver if tensor.is_call("cpu") else None) or tensor
            yield fix("Detach it first", append(tensor, ".detach()"), intent=_feeds_a_loss(place))
            return
        arguments = [spot for spot in place.parts("args") if not spot.is_a((ast.Constant, ast.Starred))]
        is_direct = clues.variant == "numpy" and not any(map(variables.is_list, arguments))
        for argument in arguments[:2] if is_direct or clues.cause.scope == place.scope else ():
            if not variables.is_list(argument):
                yield fix(
                    f"Detach {argument.quoted}", append(argument, ".detach()"), intent=_feeds_a_loss(place)
                )
        for statement in dict.fromkeys(one for spot in clues.related for one in _keepers(spot)):
            yield from detaching_what_is_kept(statement)

    return clues.no_error, candidates() if clues.variant != "out" else ()
