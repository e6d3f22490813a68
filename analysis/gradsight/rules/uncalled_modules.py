"""Finds parameters that a module cuts off by itself, whoever calls it."""

from __future__ import annotations

import ast

from gradsight.rules.cuts import LostParameters, cuts_feeding, diagnose_paths
from gradsight.rules.dead_paths import EXPLICIT_CUTS, KEPT_FIXED, DeadPaths
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import backwards
from gradsight.rules.evidence import depends_on_caller
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Cut, Node, Tensor
from gradsight.trace.paths import ancestry
from gradsight.trace.points import Frame
from gradsight.trace.trace import Trace, derived


@derived
def lost_in_forward(trace: Trace, code: Code) -> list[LostParameters]:
    """Parameters that the result of a `forward` is computed from, yet has no path to."""
    found = []
    for result in () if trace.partial or trace.of(Backward) else trace.of(ForwardResult):
        reached = {node.owner for node in result.reach}
        for cut in cuts_feeding(result) if result.complete else ():
            is_explicit = cut.cut in EXPLICIT_CUTS and not _is_data_assignment(code, cut)
            if not (_cuts_a_whole_method(code, cut) if is_explicit else _is_cut_unawares(trace, cut)):
                continue
            behind = (node.owner for node in ancestry(cut.inputs, lambda _, source, live: live is True))
            lost = [t for t in behind if t and t not in reached and not t.escaped]
            lost = [t for t in lost if _is_new_layer(t, cut) or not is_explicit]
            lost = [t for t in lost if not has_other_users(trace, code, t)]
            if lost and cut.at.time > result.module.at.time:
                reached.update(lost)
                paths = DeadPaths([], {}, KEPT_FIXED if is_explicit else "")
                found.append(LostParameters(result, lost, diagnose_paths(paths, cut)))
    return found


def _is_data_assignment(code: Code, cut: Node) -> bool:
    """`buffer.data = value` reads like a way to keep the value, not to detach it."""
    target = code.at(cut.at.span).node
    return cut.cut is Cut.DATA and isinstance(target, ast.Attribute) and isinstance(target.ctx, ast.Store)


def _is_cut_unawares(trace: Trace, cut: Node) -> bool:
    """Whether the cut is the side effect of a conversion."""
    is_number = cut.cut is Cut.NUMBER and cut.operator in ("item", "float")
    is_conversion = is_number or cut.cut in (Cut.COPY, Cut.ARRAY, Cut.DATA)
    return is_conversion and cut.at.mode.assumed and not depends_on_caller(trace, cut.at)


def _cuts_a_whole_method(code: Code, cut: Node) -> bool:
    """Whether it is a `@no_grad`, or detaches all that a `forward` returns. Smaller cuts are often meant."""
    if cut.cut is Cut.MODE:
        return cut.at.mode.label == "no_grad" and _decorated_frame(cut) is not None
    place = code.at(cut.at.span)
    is_returned = place.parent is not None and place.parent.is_a(ast.Return)
    return is_returned and cut.at.frame.method == "forward" and cut.at.mode.assumed


def _decorated_frame(cut: Node) -> Frame | None:
    return next((frame for frame in cut.at.frame.chain() if cut.at.mode.span in frame.decorators), None)


def _is_new_layer(parameter: Tensor, cut: Node) -> bool:
    """Whether the module that cuts has built it with random weights, which are of no use untrained."""
    frame, holders = _decorated_frame(cut) or cut.at.frame, list(parameter.holders())
    is_fixed = parameter.is_group or any(
        not holder.marks.isdisjoint(("loaded", "eval")) for holder in holders
    )
    return not is_fixed and frame.receiver in holders and parameter.created.label != "torch.nn.Parameter"


@derived
def _methods_run(trace: Trace) -> set[Span | None]:
    history = ancestry(root for result in trace.of(ForwardResult) for root in result.roots)
    return {frame.definition for inner in {node.at.frame for node in history} for frame in inner.chain()}


def has_other_users(trace: Trace, code: Code, parameter: Tensor) -> bool:
    """Whether code in its class's file that has not run could give the parameter a path to some loss."""
    names = [parameter.name, *(holder.name for holder in parameter.holders())]
    for name, holder in zip(names, parameter.holders(), strict=False):
        if name and parameter.is_parameter and (header := holder.cls.span):
            run = [code.definition(one.span) for one in holder.cls.methods if one.span in _methods_run(trace)]
            uses = (use for use in code.attributes(header, name) if _may_be_of(code.definition(header), use))
            return any(use.scope not in run and _gives_a_result(use.scope) for use in uses)
    return True


def _may_be_of(cls: SyntaxNode, use: SyntaxNode) -> bool:
    """`self.name` in an unrelated class is another attribute."""
    owner = use.inside(ast.ClassDef)
    if owner is None or owner == cls or use.receiver is None or use.receiver.text != "self":
        return True
    return any(base.name == cls.node.name for base in owner.parts("bases"))


def _gives_a_result(function: SyntaxNode) -> bool:
    returns = function.walk((ast.Return, ast.Yield))
    return any(one.node.value for one in returns) or bool(backwards(function))
