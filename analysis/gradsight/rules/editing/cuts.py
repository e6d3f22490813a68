"""Edits that undo a cut in the graph, shared by the rules that find one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import product
from typing import Final

from gradsight.rules.cuts import Diagnosis
from gradsight.rules.dead_paths import EXPLICIT_CUTS, GATHERS, DeadPaths
from gradsight.rules.editing.arrays import leaves_torch, staying_in_torch
from gradsight.rules.editing.calls import is_optional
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
from gradsight.rules.editing.modes import reenabling
from gradsight.rules.editing.names import imported_name, spell
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_after, remove
from gradsight.rules.editing.variables import is_list, target_of
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.source.spans import Edit
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Cut
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_COPIES: Final = ("tensor", "as_tensor", "Tensor", "FloatTensor", "DoubleTensor", "Variable")
_SEQUENCES: Final = (ast.List, ast.Tuple, ast.ListComp)


def _is_suffix_cut(node: SyntaxNode) -> bool:
    if node.is_a(ast.Call):
        return node.name in ("detach", "item") and node.receiver is not None and not node.node.args
    return node.is_a(ast.Attribute) and node.name == "data" and isinstance(node.node.ctx, ast.Load)


def suffix_chain(cut: SyntaxNode) -> list[SyntaxNode]:
    """The links of `x.detach().cpu().item()` that the cut is one of, outermost first."""
    outer = cut
    for node in cut.outwards():
        if node.is_call("detach", "item", "cpu", "clone") and node.receiver == outer:
            outer = node
    chain = []
    link: SyntaxNode | None = outer
    while link is not None and (_is_suffix_cut(link) or link.is_call("cpu", "clone")):
        chain.append(link)
        link = link.receiver
    return chain


def _assignee(value: SyntaxNode) -> SyntaxNode | None:
    return target_of(value.parent) if value.parent and value.parent.is_a(ast.Assign) else None


def _is_reassignment(outer: SyntaxNode, inner: SyntaxNode | None) -> bool:
    """Whether the statement would be `x = x` with `inner` in place of `outer`."""
    target = _assignee(outer)
    return target is not None and inner is not None and inner.same_as(target)


def _drop_suffixes(cut: SyntaxNode) -> Edits:
    chain = suffix_chain(cut)
    dropped = joined(*map(drop_suffix, filter(_is_suffix_cut, chain)))
    edits = remove(cut) if _is_reassignment(chain[0], chain[-1].receiver) else dropped
    number = _assignee(chain[0]) if chain[0].name == "item" else None
    # A list that logged the number still gets a number.
    logs = [call for later in cut.later for call in later.calls("append") if call.statement == later]
    logged = [item for call in logs for item in call.parts("args") if number and item.same_as(number)]
    return joined(edits, *(append(item, ".item()") for item in logged))


def _stack(call: SyntaxNode) -> Edits:
    items = call.parts("args")[0]
    name, imports = spell(call, "torch.stack")
    rows = [row for row in items.parts("elts") if row.is_a(_SEQUENCES)]
    tail = between(end_of(items.span), end_of(call.span))
    is_deeper = any(part.is_a(_SEQUENCES) for row in rows for part in row.parts("elts"))
    if is_deeper or "#" in call.source.text_at(tail):  # the edit would delete that comment
        return None
    options = [Edit(tail, ")")] if call.node.keywords else []
    stacked = (wrap_in_call(row, name) for row in rows)
    numbers = map(drop_suffix, filter(_is_suffix_cut, items.calls("item")))
    return joined(imports, replace(call.part("func"), name), options, *stacked, *numbers)


def _uncopyings(call: SyntaxNode) -> Iterator[tuple[str, Edits]]:
    inner = argument = call.parts("args")[0]
    while _is_suffix_cut(inner) and inner.receiver:
        inner = inner.receiver
    if not is_list(argument):
        edits = remove(call) if _is_reassignment(call, inner) else unwrap(call)
        yield f"Remove the `{call.name}` around {argument.quoted}", edits
    if call.name != "Variable" and inner == argument and not argument.is_a((ast.BinOp, ast.Constant)):
        yield "Use `torch.stack`", _stack(call)


def _create_graph(call: SyntaxNode) -> Edits:
    retained = call.keyword("retain_graph")
    if retained and not call.keyword("create_graph"):
        return replace(retained, "create_graph=True")  # which implies it
    return set_keyword(call, "create_graph", "True")


def _gathering(call: SyntaxNode) -> Iterator[tuple[str, Edits]]:
    """`all_gather(parts, x)` fills the parts with copies, and Lightning's `all_gather(x)` returns copies."""
    operands = call.parts("args")
    if not imported_name(call.part("func")).startswith("torch.distributed."):
        if call.receiver and len(operands) == 1:
            yield "Pass `sync_grads=True`", set_keyword(call, "sync_grads", "True")
    elif len(operands) >= 2 and call.parent == call.statement and not call.keyword("async_op"):
        parts, local, *rest = operands
        group = keyword.part("value") if (keyword := call.keyword("group")) else next(iter(rest), None)
        rank, imports = spell(call, "torch.distributed.get_rank")
        # One tensor has the parts stacked or end to end, and this view suits both.
        rows = (
            parts.text if call.name == "all_gather" else f"{parts.text}.view(-1, *{as_operand(local)}.shape)"
        )
        line = f"{rows}[{rank}({group.text if group else ''})] = {local.text}"
        sent = [] if call.name == "all_gather" else append(local, ".detach()")  # gloo refuses a tracked one
        if parts.is_a((ast.Name, ast.Attribute)) and len(rest) < 2:
            yield (
                f"Put {local.quoted} back among the gathered tensors",
                joined(imports, sent, insert_after(call, line)),
            )


def mendings(cut: SyntaxNode) -> Iterator[tuple[str, Edits]]:
    """The ways to make an expression keep the graph that it cuts, each with its title."""
    if leaves_torch(cut):
        return  # `.numpy()` refuses a tracked tensor, and `.tolist()` cuts it again
    if _is_suffix_cut(cut):
        yield f"Remove `.{cut.name}{'()' * cut.is_a(ast.Call)}`", _drop_suffixes(cut)
    elif cut.is_call("float") and cut.receiver is None:
        yield "Remove `float()`", unwrap(cut)
    elif cut.is_call("sample") and cut.receiver is not None:
        yield "Use `rsample`", rename(cut, "rsample")
    elif cut.is_call("state_dict") and cut.receiver is not None and not cut.node.args:
        yield "Pass `keep_vars=True`", set_keyword(cut, "keep_vars", "True")
    elif cut.is_call("grad", "backward", "jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"):
        yield "Pass `create_graph=True`", _create_graph(cut)
    elif cut.is_call("checkpoint", "checkpoint_sequential"):
        yield "Pass `use_reentrant=False`", set_keyword(cut, "use_reentrant", "False")
    elif cut.is_call(*GATHERS):
        yield from _gathering(cut)
    elif cut.is_call(*_COPIES) and cut.node.args:
        yield from _uncopyings(cut)


def _unmaskings(flag: SyntaxNode) -> list[Edits]:
    """The ways to remove what makes a cut value require grad again."""
    if not flag.is_a(ast.Call):  # `loss.requires_grad = True`
        return [remove(flag)]
    if flag.name != "requires_grad_" or flag.receiver is None:
        return [edits for _, edits in mendings(flag)]
    stands_alone = flag.parent == flag.statement and flag.statement.is_a(ast.Expr)
    is_all = (stands_alone and flag.receiver.is_a(ast.Name)) or _is_reassignment(flag, flag.receiver)
    return [remove(flag) if is_all else drop_suffix(flag)]


def _overlaid(*parts: Edits) -> Edits:
    """Joins the parts, without the edits that lie within what an earlier part replaces."""
    result: list[Edit] = []
    for part in parts:
        if part is None:
            return None
        result += [edit for edit in part if not any(other.span.covers(edit.span) for other in result)]
    return result


def _mending_each(cuts: list[SyntaxNode], unmasking: Edits, are_rivals: bool) -> Fixes:
    """Rivals are mended one at a time. Other cuts are terms of one loss, and are mended together."""
    others = [] if are_rivals else [next(mendings(cut))[1] for cut in cuts[1:]]
    for cut in cuts if are_rivals else cuts[:1]:
        # Where several numbers are returned beside a tensor, the caller may have picked the wrong result.
        results = cut.parent.parts("elts") if cut.parent and cut.parent.is_a(ast.Tuple) else []
        intent = 1 < sum(result.is_call("item") for result in results) < len(results)
        for title, edits in mendings(cut):
            if others:
                title += ", and the cuts beside it"
            elif len(cuts) > 1 and _is_suffix_cut(cut) and cut.receiver:
                title += f" from {cut.receiver.quoted}"
            yield fix(title, _overlaid(unmasking, edits, *others), intent=intent)


def rejoining(trace: Trace, code: Code, diagnosis: Diagnosis, backward: ProgramPoint) -> Fixes:
    """Fixes that undo the suspected cuts before a backward, and the `requires_grad` that hides them."""
    paths = diagnosis.paths
    # An option may switch the cut on to keep a part fixed, while the optimizer lists that part either way.
    places = (
        cut.at.mode.span if cut.cut is Cut.MODE else cut.at.span
        for cut in paths.suspects
        if cut.cut in EXPLICIT_CUTS
    )
    is_chosen = paths.is_partial and any(_is_chosen(code.at(span)) for span in places if span)
    for one in filter(None, _rejoinings(trace, code, paths, backward)):
        yield one._replace(needs_intent=one.needs_intent or is_chosen)


def _is_chosen(cut: SyntaxNode) -> bool:
    is_set = cut.is_call("set_grad_enabled") and not any(one.is_a(ast.Constant) for one in cut.parts("args"))
    return is_set or is_optional(cut)


def _rejoinings(trace: Trace, code: Code, paths: DeadPaths, backward: ProgramPoint) -> Fixes:
    spans = dict.fromkeys(cut.at.span for cut in paths.suspects if cut.cut is not Cut.MODE)
    exits = {cut.at.span: cut for cut in paths.suspects if leaves_torch(code.at(cut.at.span))}
    ends: list[Backward | ForwardResult] = [*trace.of(Backward), *trace.of(ForwardResult)]
    roots = [root for end in ends if end.at.time == backward.time for root in end.roots]
    # The copy that brings an array back is no cut of its own.
    returns = {node.at.span for node in descendants(exits.values(), ancestry(roots))}
    cuts = [cut for cut in map(code.at, spans) if cut.span not in returns and any(mendings(cut))]
    unmaskings = _unmaskings(code.at(paths.mask.at.span)) if paths.mask else [[]]
    for unmasking, cut in product(unmaskings[:1], exits.values()):
        yield fix("Keep this computation in torch", _overlaid(unmasking, staying_in_torch(code, cut, roots)))
    for unmasking in unmaskings:
        yield from _mending_each(cuts, unmasking, are_rivals=bool(paths.doubt))
        for one in filter(None, reenabling(trace, code, paths, backward)):
            yield fix(one.title, _overlaid(unmasking, list(one.edits)), intent=one.needs_intent)
