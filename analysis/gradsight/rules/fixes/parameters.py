"""Fixes for parameters that never train."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradsight.results.findings import Fix
from gradsight.results.witness import Fault, FreeOf, Quality, ValueIs
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import (
    Edits,
    append,
    as_operand,
    between,
    end_of,
    joined,
    replace,
    wrap,
    wrap_in_call,
)
from gradsight.rules.editing.modes import is_under_no_grad, under
from gradsight.rules.editing.names import fresh_name, is_imported, spell
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.statements import insert_after, lines_of, move, remove
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.fixes.leaves import is_flagged, make_leaf, parameter_outside, without_flag
from gradsight.rules.reporting import fix
from gradsight.source.spans import Edit

_DICTS = (ast.Dict, ast.DictComp)
_CONTAINERS = (ast.List, ast.ListComp, ast.Tuple, *_DICTS)


def _attribute_store(clues: Clues) -> tuple[SyntaxNode, SyntaxNode] | None:
    """The target and the value."""
    for statement in (clues.place.statement, *clues.statements()):
        target = variables.target_of(statement)
        if target is not None and target.is_a(ast.Attribute) and not statement.is_a(ast.AugAssign):
            return target, statement.part("value")
    return None


def unregistered_parameter(clues: Clues) -> Proposal:
    store = _attribute_store(clues)
    if store is None:
        return clues.or_error(None), (one for s in clues.statements() for one in make_leaf(s))
    target, value = store
    if clues.variant == "overwritten":
        name, imports = spell(value, "torch.nn.Parameter")
        # A new parameter would escape an optimizer that exists by then, and would cut a computed value off.
        intent = getattr(value.scope.node, "name", "") != "__init__"
        return clues.no_error, [
            fix("Wrap it in `Parameter`", imports, wrap_in_call(value, name), intent=intent)
        ]

    def candidates() -> Iterator[Fix | None]:
        yield fix("Convert first, then wrap in `Parameter`", parameter_outside(value))
        if value.is_a(_CONTAINERS):
            yield from _registering(target, value)
        elif not value.calls("Parameter") and target.text not in variables.texts(variables.read(value)):
            name, imports = spell(value, "torch.nn.Parameter")
            if value.is_call("Variable") and is_flagged(value):
                edits = joined(replace(value.part("func"), name))
            else:
                opening, closing = wrap_in_call(value, name)
                edits = joined([opening], without_flag(value) or [], [closing])
            yield fix("Wrap it in `Parameter`", imports, edits)

    return ValueIs(target.span, Quality.REGISTERED), candidates()


def _members(target: SyntaxNode, value: SyntaxNode) -> list[SyntaxNode]:
    """The expressions that go into a container, now or later in its scope."""
    members = [*value.parts("elts"), *value.parts("values")]
    members += [
        value.part(name)
        for name in ("elt", "value")
        if value.is_a((ast.ListComp, ast.DictComp)) and hasattr(value.node, name)
    ]
    for spot in target.scope.walk((ast.Call, ast.Assign)):
        item = variables.target_of(spot)
        if spot.is_call("append") and spot.receiver and spot.receiver.same_as(target):
            members += spot.parts("args")
        elif item and item.is_a(ast.Subscript) and item.part("value").same_as(target):
            members.append(spot.part("value"))
    return members


def _as_container(spot: SyntaxNode, shape: SyntaxNode, members: list[SyntaxNode]) -> Edits:
    """Wraps `spot`, whose value is written at `shape`, in the container of torch that suits its members."""
    values = [variables.value_behind(member) for member in members]
    holds = "Parameter" if values and all(value.is_call("Parameter") for value in values) else "Module"
    is_dict = shape.is_a(_DICTS) or shape.is_call("dict", "OrderedDict")
    name, imports = spell(spot, f"torch.nn.{holds}{'Dict' if is_dict else 'List'}")
    nested = [
        _as_container(member, value, _members(member, value))
        for member, value in zip(members, values, strict=True)
        if value.is_a(_CONTAINERS) and value != shape
    ]
    if spot.text in ("[]", "{}", "list()", "dict()"):
        return joined(imports, replace(spot, f"{name}()"), *nested)
    opening, closing = wrap_in_call(spot, name)
    return joined(imports, [opening], *nested, [closing])


def _registering(target: SyntaxNode, value: SyntaxNode) -> Iterator[Fix | None]:
    shape = variables.value_behind(value)
    members = _members(target, shape) + (
        _members(value, shape)[len(shape.parts("elts")) :] if shape != value else []
    )
    edits = _as_container(value, shape, members)
    names = [found[0] for edit in edits or () if (found := re.search(r"\w+(List|Dict)", edit.text))]
    yield fix(f"Keep them in a `{names[0]}`", edits) if names else None


def unregistered_submodule(clues: Clues) -> Proposal:
    store = _attribute_store(clues)
    if store is None:
        return clues.or_error(None), ()
    return ValueIs(store[0].span, Quality.REGISTERED), _registering(*store)


def layer_built_in_forward(clues: Clues) -> Proposal:
    spots = (clues.place, *clues.related)
    layers = [call for spot in spots for call in spot.walk(ast.Call) if call.name[:1].isupper()]
    layer = next(
        (call for call in layers if call.scope.is_a(FUNCTIONS) and call.scope.node.name != "__init__"), None
    )
    if layer is None:
        return clues.or_error(None), ()
    is_stored = any(target.is_a(ast.Attribute) for target, _ in variables.bindings(layer.statement))
    return FreeOf(Fault.IDLE) if is_stored else ValueIs(layer.span, Quality.LASTING), [_hoisted(layer)]


def _hoisted(layer: SyntaxNode) -> Fix | None:
    owner = layer.inside(ast.ClassDef)
    starts = (
        [one for one in owner.parts("body") if getattr(one.node, "name", "") == "__init__"] if owner else []
    )
    if (
        not starts
        or layer.loops
        or layer.inside((ast.ListComp, ast.Lambda))
        or not variables.uses_only_self(layer)
    ):
        return None
    target = variables.target_of(layer.statement) if layer.parent == layer.statement else None
    if target is not None and target.is_a(ast.Attribute):
        moved = lines_of(layer.statement)
        built = insert_after(starts[0].parts("body")[-1], *moved) if moved else None
        return fix("Build it in `__init__`", built, remove(layer, keep_comment=False))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", layer.name).lower()
    attribute = f"self.{fresh_name(layer, f'{target.name}_layer' if target else words)}"
    lines = [f"{attribute} = {' '.join(layer.text.split())}"]
    branch = layer.statement.parent
    if branch and branch.is_a(ast.If) and layer.statement in branch.parts("body"):
        test = branch.part("test")
        if variables.uses_only_self(test) and "training" not in test.text:
            lines = [f"if {test.text}:", f"\t{lines[0]}"]
    built = insert_after(starts[0].parts("body")[-1], *lines) if "#" not in layer.text else None
    return fix("Build it once, in `__init__`", built, replace(layer, attribute))


def _is_optimizer(call: SyntaxNode) -> bool:
    """Going by its shape: an imported class that takes parameters and a rate."""
    is_class = call.is_a(ast.Call) and call.name[:1].isupper() and is_imported(call.part("func"))
    return (
        is_class
        and bool(call.node.args)
        and bool(call.keyword("lr") or "optim" in call.text or call.calls("parameters"))
    )


def _optimizers(area: SyntaxNode) -> list[SyntaxNode]:
    return [call for call in area.walk(ast.Call, into_functions=True) if _is_optimizer(call)]


def _named_optimizer(clues: Clues) -> SyntaxNode | None:
    simple = clues.statements((*variables.ASSIGNMENTS, ast.Return))
    return next((call for statement in simple for call in _optimizers(statement)), None)


def _for_the_trained_model(optimizer: SyntaxNode, made: SyntaxNode) -> Fix | None:
    given, target = optimizer.parts("args")[0], variables.target_of(made.statement)
    lines = lines_of(optimizer.statement)
    if (
        not (lines and target and given.is_call("parameters") and given.receiver)
        or made.scope != optimizer.scope
    ):
        return None
    if given.receiver.same_as(target):
        return None
    title = f"Give the optimizer {target.quoted}"
    intent = len(_optimizers(SyntaxNode.top(optimizer.source))) > 1
    if made.precedes(optimizer):
        return fix(title, replace(given.receiver, target.text), intent=intent)
    lines = [line.replace(given.text, f"{target.text}.parameters()") for line in lines]
    return fix(title, remove(optimizer, keep_comment=False), insert_after(made, *lines), intent=intent)


def stale_optimizer(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        optimizer = _named_optimizer(clues)
        if optimizer and clues.variant == "other model":
            yield _for_the_trained_model(optimizer, clues.cause)
        for statement in clues.statements(ast.Assign):
            target, value = variables.target_of(statement), statement.part("value")
            if target is None or (optimizer and optimizer.statement == statement):
                continue
            beside = statement.beside(optimizer) if optimizer else None
            if optimizer and beside and optimizer.precedes(beside) and not beside.is_a((ast.For, ast.While)):
                yield fix("Build the optimizer afterwards", move(optimizer, after=beside))
            in_forward = getattr(statement.scope.node, "name", "") in ("forward", "__init__")
            data = next(iter(value.parts("args")), None) if value.is_call("Parameter") else None
            data = value.receiver if value.is_call("requires_grad_") else data
            if data is not None and not in_forward:
                opening = Edit(between(end_of(target.span), data.span), ".copy_(")
                closing = Edit(between(end_of(data.span), end_of(value.span)), ")")
                mode = [] if is_under_no_grad(statement) else under([statement], "no_grad")
                yield fix(f"Copy the new values into {target.quoted}", mode, [opening, closing])
            elif (
                optimizer
                and beside is None
                and target.text in optimizer.text
                and variables.uses_only_self(optimizer.statement)
            ):
                again = lines_of(optimizer.statement)
                yield fix("Build the optimizer again", insert_after(statement, *again)) if again else None

    return clues.or_error(FreeOf(Fault.IDLE)), candidates()


def _left_out(clues: Clues, optimizer: SyntaxNode) -> Iterator[tuple[SyntaxNode, bool]]:
    """The variables in the optimizer's scope that hold what it lacks, and whether each is a tensor."""
    classes = {owner.node.name for spot in clues.spots if (owner := spot.inside(ast.ClassDef))}
    given = variables.texts(variables.read(optimizer))
    for statement in optimizer.scope.walk(ast.Assign):
        for target, value in variables.bindings(statement):
            is_named = any(map(value.contains, clues.related)) or bool(value.calls(*classes))
            is_made = value.is_a(ast.Call) and not (value.contains(optimizer) or variables.backwards(value))
            if is_named and is_made and f"{target.text}.parameters" not in given:
                yield target, bool(value.calls("Parameter", "requires_grad_")) or is_flagged(value)


def missing_from_optimizer(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        optimizer = _named_optimizer(clues)
        if optimizer is None:
            return
        # With several optimizers, only the author knows whose they are.
        intent = len(_optimizers(SyntaxNode.top(optimizer.source))) > 1
        late = clues.cause.beside(optimizer) if clues.variant == "late" else None
        if (
            late
            and optimizer.precedes(late)
            and late.is_a(ast.Assign)
            and not any(one.is_a(ast.Name) for one in variables.assigned(late))
        ):
            yield fix("Build the optimizer afterwards", move(optimizer, after=late))
        given, variable = optimizer.parts("args")[0], variables.target_of(optimizer.statement)
        for target, is_tensor in _left_out(clues, optimizer):
            title = f"Give {target.quoted} to the optimizer"
            item = target.text if is_tensor else f"*{target.text}.parameters()"
            if optimizer.precedes(target) and variable is not None:
                group = f'{variable.text}.add_param_group({{"params": [{item}]}})'
                yield fix(title, insert_after(target, group), intent=intent)
            elif given.is_a(ast.List) and given.node.elts:
                last = given.parts("elts")[-1]
                item = f'{{"params": [{item}]}}' if last.is_a(ast.Dict) else item
                yield fix(title, wrap(last, "", f", {item}"), intent=intent)
            else:
                yield fix(title, replace(given, f"[*{as_operand(given)}, {item}]"), intent=intent)

    return clues.or_error(FreeOf(Fault.IDLE)), candidates()


def non_leaf_to_optimizer(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        optimizer = _named_optimizer(clues)
        given = variables.value_behind(optimizer.parts("args")[0]) if optimizer else None
        if given and given.is_call("chain"):
            for tensor in (part for part in given.parts("args") if part.is_a((ast.Name, ast.Attribute))):
                yield fix(f"Pass {tensor.quoted} in a list", wrap(tensor, "[", "]"))
        if optimizer and given and (is_flagged(given) or given.is_call("Parameter", "requires_grad_")):
            yield fix("Pass the tensor in a list", wrap(optimizer.parts("args")[0], "[", "]"))
        for statement in clues.statements(ast.Assign):
            target, value = variables.target_of(statement), statement.part("value")
            if target is None or (optimizer and statement.contains(optimizer)) or value == given:
                continue
            yield from make_leaf(statement)
            if value.is_call("requires_grad_") and value.receiver:
                yield fix(f"Detach {target.quoted} first", append(value.receiver, ".detach()"))
            elif not is_flagged(value):
                flagged = any(one.text.startswith(f"{target.text}.requires_grad") for one in statement.later)
                suffix = ".detach()" if flagged else ".detach().requires_grad_()"
                # Without a copy of its own, it would be trained apart from what it was computed from.
                is_copy = flagged or value.is_call("clone", "to", "cuda", "double", "float", "half")
                yield fix(f"Make {target.quoted} a new leaf", append(value, suffix), intent=not is_copy)

    return clues.no_error, candidates()


def _as_update(statement: SyntaxNode) -> Edits:
    """`w = w - step` to `w -= step`."""
    target = variables.target_of(statement)
    value = statement.part("value") if statement.is_a(ast.Assign) else None
    if target is None or value is None or not value.is_a(ast.BinOp) or not value.part("left").same_as(target):
        return None
    sign = {ast.Sub: "-", ast.Add: "+"}.get(type(value.node.op))
    gap = between(end_of(target.span), value.part("right").span)
    opened = statement.source.text_at(gap).rpartition(sign or "=")
    if sign is None or "(" in opened[0].replace(target.text, ""):
        return None
    return [Edit(gap, f" {sign}= {opened[2].lstrip()}")]


def updating_in_place(statement: SyntaxNode) -> Iterator[Fix | None]:
    """For the statement and the updates next to it."""
    if _as_update(statement) is None:
        return
    run = [statement]
    for neighbours, place in ((statement.later, len), (statement.earlier[::-1], lambda _: 0)):
        for other in neighbours:
            if _as_update(other) is None or ".grad" not in other.text:
                break
            run.insert(place(run), other)
    mode = [] if is_under_no_grad(statement) else under(run, "no_grad")
    yield fix("Update it in place", mode, *map(_as_update, run))
    if not statement.scope.calls("zero_", "zero_grad"):
        clearing = [f"{target.text}.grad = None" for target in map(variables.target_of, run) if target]
        yield fix(
            "Update it in place and clear its gradient",
            mode,
            *map(_as_update, run),
            insert_after(run[-1], *clearing),
        )


def leaf_rebound(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        statement = clues.cause.statement
        yield from updating_in_place(statement)
        for target, value in variables.bindings(statement) if not is_under_no_grad(statement) else ():
            is_last = not any(
                target.text in variables.texts(variables.assigned(one)) for one in statement.later
            )
            if is_last and not statement.scope.calls("step"):  # an optimizer would keep the old leaf
                yield fix(f"Make {target.quoted} a new leaf", append(value, ".detach().requires_grad_()"))

    is_read = clues.place.is_a(ast.Attribute)
    return ValueIs(clues.place.span, Quality.PRESENT) if is_read else clues.no_error, candidates()
