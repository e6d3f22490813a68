"""Fixes for graphs that are cut."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Fix
from gradsight.results.witness import Fault, FreeOf, Quality, ValueIs, Witness
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import (
    Edits,
    append,
    as_operand,
    between,
    drop_suffix,
    end_of,
    joined,
    rename,
    replace,
    set_keyword,
    unwrap,
    wrap_in_call,
)
from gradsight.rules.editing.names import spell
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import remove
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.fixes.leaves import is_flagged
from gradsight.rules.fixes.modes import guard_hook, reenabling
from gradsight.rules.reporting import fix
from gradsight.source.spans import Edit

_SUFFIXES = ("detach", "item", "data")
_COPIES = ("tensor", "as_tensor", "Tensor", "FloatTensor", "DoubleTensor", "Variable")
_SEQUENCES = (ast.List, ast.Tuple, ast.ListComp)


def _is_suffix_cut(spot: SyntaxNode) -> bool:
    if spot.is_a(ast.Call):
        return spot.name in ("detach", "item") and spot.receiver is not None and not spot.node.args
    return spot.is_a(ast.Attribute) and spot.name == "data" and isinstance(spot.node.ctx, ast.Load)


def _chain_around(cut: SyntaxNode) -> list[SyntaxNode]:
    """The cuts in `x.detach().cpu().item()`, outermost first."""
    outer = cut
    for spot in cut.outwards():
        if spot.is_a(ast.Call) and spot.receiver == outer and spot.name in (*_SUFFIXES, "cpu", "clone"):
            outer = spot
    chain = []
    link: SyntaxNode | None = outer
    while link is not None and (_is_suffix_cut(link) or link.is_call("cpu", "clone")):
        chain.append(link)
        link = link.receiver
    return chain


def _is_idle_without(outer: SyntaxNode, inner: SyntaxNode | None) -> bool:
    """Whether the statement would become `x = x`."""
    target = variables.target_of(outer.statement)
    is_whole = outer.parent is not None and outer.parent.is_a(ast.Assign)
    return is_whole and target is not None and inner is not None and inner.same_as(target)


def _drop_suffixes(cut: SyntaxNode) -> Edits:
    chain = _chain_around(cut)
    if not chain:
        return None
    if _is_idle_without(chain[0], chain[-1].receiver):
        edits = remove(cut)
    else:
        edits = joined(*(drop_suffix(link) for link in chain if _is_suffix_cut(link)))
    return joined(edits, _keep_logging(chain[0]) if chain[0].name == "item" else [])


def _keep_logging(number: SyntaxNode) -> Edits:
    """A list that was given the number still gets a number."""
    target = (
        variables.target_of(number.statement) if number.parent and number.parent.is_a(ast.Assign) else None
    )
    calls = [call for later in number.later for call in later.calls("append") if call.statement == later]
    items = [item for call in calls for item in call.parts("args") if target and item.same_as(target)]
    return joined(*(append(item, ".item()") for item in items))


def _stack(call: SyntaxNode) -> Edits:
    items = call.parts("args")[0]
    name, imports = spell(call, "torch.stack")
    numbers = [spot for spot in items.walk(ast.Call) if spot.name == "item" and _is_suffix_cut(spot)]
    rows = [row for row in items.parts("elts") if row.is_a(_SEQUENCES)]
    tail = between(end_of(items.span), end_of(call.span))
    if "#" in call.source.text_at(tail) or any(
        part.is_a(_SEQUENCES) for row in rows for part in row.parts("elts")
    ):
        return None
    options = [Edit(tail, ")")] if call.node.keywords else []
    stacked = (wrap_in_call(row, name) for row in rows)
    return joined(imports, replace(call.part("func"), name), options, *stacked, *map(drop_suffix, numbers))


def _uncopy(call: SyntaxNode) -> Edits:
    inner: SyntaxNode | None = call.parts("args")[0]
    while inner is not None and _is_suffix_cut(inner):
        inner = inner.receiver
    return remove(call) if _is_idle_without(call, inner) else unwrap(call)


def create_graph(call: SyntaxNode) -> Edits:
    retained = call.keyword("retain_graph")
    if retained and not call.keyword("create_graph"):
        return replace(retained, "create_graph=True")  # which implies it
    return set_keyword(call, "create_graph", "True")


def mendings(cut: SyntaxNode) -> Iterator[tuple[str, Edits]]:
    """The ways to undo what the expression does to the graph."""
    if _is_suffix_cut(cut):
        yield f"Remove `.{cut.name}{'()' * cut.is_a(ast.Call)}`", _drop_suffixes(cut)
    elif cut.is_call("float") and cut.receiver is None:
        yield "Remove `float()`", unwrap(cut)
    elif cut.is_call("sample") and cut.receiver is not None:
        yield "Use `rsample`", rename(cut, "rsample")
    elif cut.is_call("grad") or (cut.is_call("backward") and not cut.node.args):
        yield "Pass `create_graph=True`", create_graph(cut)
    elif cut.is_call("checkpoint", "checkpoint_sequential"):
        yield "Pass `use_reentrant=False`", set_keyword(cut, "use_reentrant", "False")
    elif cut.is_call(*_COPIES) and cut.node.args:
        argument = cut.parts("args")[0]
        if not variables.is_list(argument):
            yield f"Remove the `{cut.name}` around {argument.quoted}", _uncopy(cut)
        if cut.name != "Variable" and not (
            argument.is_a((ast.BinOp, ast.Constant)) or _is_suffix_cut(argument)
        ):
            yield "Use `torch.stack`", _stack(cut)


def _unmaskings(clues: Clues) -> list[Edits]:
    """Ways to remove what makes a cut value require grad again; one empty way if nothing does."""
    for statement in clues.statements((ast.Assign, ast.Expr, ast.Return)):
        if statement.node.value is None:
            continue
        value, target = statement.part("value"), variables.target_of(statement)
        if target and target.name == "requires_grad" and value.is_constant(True):
            return [remove(statement)]
        for call in statement.walk(ast.Call):
            if call.name == "requires_grad_" and call.receiver is not None:
                is_all = statement.is_a(ast.Expr) and call == value and call.receiver.is_a(ast.Name)
                return [
                    remove(call) if is_all or _is_idle_without(call, call.receiver) else drop_suffix(call)
                ]
            if call.name in _COPIES and is_flagged(call):
                return [edits for _, edits in mendings(call)]
    return [[]]


def _overlaid(*parts: Edits) -> Edits:
    """Without the edits that lie within what an earlier part replaces."""
    result: list[Edit] = []
    for part in parts:
        if part is None:
            return None
        result += [edit for edit in part if not any(_covers(other, edit) for other in result)]
    return result


def _covers(outer: Edit, inner: Edit) -> bool:
    here = (outer.span.path, outer.span.cell) == (inner.span.path, inner.span.cell)
    return here and outer.span.contains(inner.span.line, inner.span.column)


def _cuts(clues: Clues) -> list[SyntaxNode]:
    """The expressions that may be the mistake."""
    spots = [cut.spot for cut in clues.suspects if cut.switch is None] if clues.suspects else clues.spots
    values = (spot.part("value") if spot.is_a(ast.Assign) else spot for spot in spots)
    return [spot for spot in dict.fromkeys(values) if not spot.is_call("backward") and any(mendings(spot))]


def _may_be_another_result(cut: SyntaxNode) -> bool:
    """Among several numbers and a tensor that go out together, the wrong one may have been picked."""
    results = cut.parent.parts("elts") if cut.parent and cut.parent.is_a(ast.Tuple) else []
    numbers = [result for result in results if result.is_call("item")]
    return 1 < len(numbers) < len(results)


def _mending_cuts(clues: Clues, cuts: list[SyntaxNode], unmasking: Edits) -> Iterator[Fix | None]:
    first, *rest = cuts
    intent = _may_be_another_result(first)
    others = [next(mendings(cut))[1] for cut in rest]
    for title, edits in mendings(first):
        if not rest:
            yield fix(title, _overlaid(unmasking, edits), intent=intent)
        elif not clues.finding.doubt:  # each is a term of the loss
            yield fix(f"{title}, and the cuts beside it", _overlaid(unmasking, edits, *others), intent=intent)
    for cut in cuts if rest and clues.finding.doubt else ():
        for title, edits in mendings(cut):
            subject = f" from {cut.receiver.quoted}" if _is_suffix_cut(cut) and cut.receiver else ""
            yield fix(title + subject, _overlaid(unmasking, edits))


def rejoining(clues: Clues, masked: bool = False) -> Iterator[Fix | None]:
    cuts = _cuts(clues)
    for unmasking in _unmaskings(clues) if masked or clues.calls("requires_grad_", *_COPIES) else [[]]:
        yield from _mending_cuts(clues, cuts, unmasking) if cuts else ()
        for candidate in filter(None, reenabling(clues)):
            edits = _overlaid(unmasking, list(candidate.edits))
            yield fix(candidate.title, edits, intent=candidate.needs_intent)


def grad_mode_off(clues: Clues) -> Proposal:
    witness = FreeOf(Fault.IDLE) if clues.variant == "part" else clues.no_error
    return witness, (*guard_hook(clues), *(rejoining(clues) if clues.suspects else reenabling(clues)))


def _term_is_tracked(clues: Clues) -> Witness:
    """Of the cut, or where a fix may remove that, of the next use of its result."""
    cuts = _cuts(clues)
    if clues.variant == "mode":  # the first cause is the switch, the second what runs under it
        return ValueIs(clues.spots[min(1, len(clues.related))].span, Quality.TRACKED)
    if not cuts:
        return FreeOf(Fault.IDLE)
    outer = (_chain_around(cuts[0]) or cuts)[0]
    target = variables.target_of(outer.statement)
    if (
        target is not None
        and target.text in variables.texts(variables.read(outer))
        and outer.parent == outer.statement
    ):
        uses = [use for use in variables.read(outer.scope) if use.same_as(target) and outer.precedes(use)]
        later = [use for use in uses if use.statement != outer.statement]
        if later:
            return ValueIs(later[-1].span, Quality.TRACKED)
    return ValueIs(outer.span, Quality.TRACKED)


def graph_cut(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        if clues.variant != "never tracked":
            yield from rejoining(clues)
        flags = [flag for spot in clues.related if (flag := spot.keyword("requires_grad"))]
        for flag in flags:
            if flag.part("value").is_constant(False) and not (
                flag.parent and flag.parent.is_call("Parameter")
            ):
                edits = replace(flag.part("value"), "True")
                yield fix("Pass `requires_grad=True`", edits, intent=len(flags) > 1)

    return clues.or_error(FreeOf(Fault.IDLE)), candidates()


def graph_cut_masked(clues: Clues) -> Proposal:
    return clues.or_error(FreeOf(Fault.IDLE)), rejoining(clues, masked=True)


def dead_loss_term(clues: Clues) -> Proposal:
    return clues.or_error(_term_is_tracked(clues)), rejoining(clues)


def missing_create_graph(clues: Clues) -> Proposal:
    calls = [call for spot in clues.spots for call in spot.statement.calls("grad")][:1]
    if not calls:  # the gradient was read from `.grad`
        calls = [call for call in clues.related if call.is_call("backward")][:1]
        return clues.or_error(None), (fix("Pass `create_graph=True`", create_graph(call)) for call in calls)
    chain = [call for one in variables.leading_up_to(clues.place) for call in one.calls("grad")]
    lacking = [call for call in dict.fromkeys([*calls, *chain]) if not call.keyword("create_graph")]
    return clues.or_error(ValueIs(calls[0].span, Quality.TRACKED)), [
        fix("Pass `create_graph=True`", create_graph(calls[0])),
        fix("Pass `create_graph=True` to each", *map(create_graph, lacking)) if len(lacking) > 1 else None,
    ]


def checkpoint_no_grad_input(clues: Clues) -> Proposal:
    calls = clues.calls("checkpoint", "checkpoint_sequential")[:1]
    witness = ValueIs(calls[0].span, Quality.TRACKED) if calls else None
    return clues.or_error(witness), (fix(*mending) for call in calls for mending in mendings(call))


def zero_gradient_op(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        for call in clues.calls("round", "floor", "ceil", "trunc", "sign")[:1]:
            operand = call.parts("args")[0] if call.node.args else call.receiver
            if operand is not None and not operand.calls("rand", "randn", "rand_like", "randn_like"):
                text = as_operand(operand)
                edits = replace(call, f"({text} + ({call.text} - {text}).detach())")
                yield fix("Pass the gradient straight through", edits, intent=True)

    return clues.or_error(FreeOf(Fault.IDLE)), candidates()
