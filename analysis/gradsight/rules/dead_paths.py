"""Gathers every cut behind a value, and tells the mistaken ones from those that are meant.

A run can show that undoing a cut ends a symptom, but not that this cut was the mistake. Only the program's
structure can single one out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Final, NamedTuple

from gradsight.rules.evidence import loss_history, reached_tensors, trained_by
from gradsight.rules.stop_gradients import Constants, Role, constant_operands, scored_samples
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, OptimizerGiven
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.labels import PEFT
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.points import Frame
from gradsight.trace.trace import Trace, derived
from gradsight.trace.tri import Tri

Calls = tuple[Span, ...]

SEVERAL_CUTS: Final = "the graph is cut in several places, and some may be meant"
MAY_BE_TARGET: Final = "what is cut may be the target of the loss"
KEPT_FIXED: Final = "the cut may be there to keep these parameters fixed"
_SUMMING: Final = frozenset(
    "add radd neg stack mean sum tensor as_tensor Tensor FloatTensor Variable float to item".split()
)
GATHERS: Final = ("all_gather", "all_gather_into_tensor", "all_gather_single")
EXPLICIT_CUTS: Final = (Cut.DETACH, Cut.DATA, Cut.MODE)


class DeadPaths(NamedTuple):
    suspects: list[Node]  # the cuts that may be the mistake, the likeliest first
    meant: dict[Node, Role]
    doubt: str = ""  # why no one edit is singled out; empty if one is
    role: Role | None = None  # of the first suspect, if every cut looks meant
    mask: Node | None = None  # sets `requires_grad` again after a suspect, which hides it
    is_partial: bool = False  # the loss trains other parameters all the same

    @property
    def to_keep(self) -> list[Node]:
        """The meant cuts that a fix must leave. An `argmax` inside a model that is cut as a whole is none."""
        mended = set(map(_unit, self.suspects))
        return [cut for cut, role in self.meant.items() if role is Role.TARGET or _unit(cut) not in mended]


def call_stack(frame: Frame | None) -> Calls:
    return tuple(outer.call for outer in (frame.chain() if frame else ()) if outer.call)


def _unit(cut: Node) -> tuple[Span, Calls]:
    """A key that is equal for what an author would call one cut, such as a whole model under `no_grad`."""
    site, frame = cut.at.span, cut.at.frame
    for inner in cut.at.frame.chain() if cut.cut is Cut.MODE else ():
        if inner.method == "forward" and inner.started >= cut.at.mode.since and inner.call and inner.parent:
            site, frame = inner.call, inner.parent
    return site, call_stack(frame)


def _edited_code(cut: Node) -> tuple[Span, Calls]:
    """The code that an edit would change, and the calls through which this run came to it."""
    mode = cut.at.mode
    if cut.cut is not Cut.MODE or mode.span is None:
        return cut.at.span, call_stack(cut.at.frame)
    for frame in cut.at.frame.chain():
        if mode.span in frame.decorators or frame.started < mode.since:
            return mode.span, call_stack(frame)
    return mode.span, ()


@derived
def _callers(trace: Trace) -> dict[Span, set[Calls]]:
    """For each place that cuts something on its way to a loss, the different ways in which it is called."""
    callers: dict[Span, set[Calls]] = {}
    for site, calls in map(_edited_code, filter(_is_cut, loss_history(trace))):
        callers.setdefault(site, set()).add(calls)
    return callers


def _may_learn(node: Node) -> bool:
    """Whether it is a leaf that requires grad, or the result of code that may hide one."""
    if node.origin is Origin.UNKNOWN and node.requires_grad is not False:
        return bool(node.inputs or node.requires_grad)
    return bool(node.is_leaf and node.requires_grad)


def _is_cut(node: Node) -> bool:
    return node.cut is not None and any(
        source.requires_grad or (source.requires_grad is None and source.inputs) for source in node.inputs
    )


def _is_above_cuts(node: Node, source: Node, live: Tri) -> bool:
    """Whether the edge lies between the loss and the cuts, rather than in the graph that they cut off."""
    return source.requires_grad is False or (live is not False and not _is_cut(node))


def _roles(root: Node, constants: Constants, samples: Collection[Node]) -> dict[Node, Role | None]:
    """Each node up to the cuts, with its role if every path from it to the root treats it as a constant."""

    def is_open(node: Node, source: Node, live: Tri) -> bool:
        is_constant = (node, source) in constants.certain or source in samples
        return not is_constant and _is_above_cuts(node, source, live)

    roles: dict[Node, Role | None] = dict.fromkeys(ancestry([root], is_open))
    starts = [(source, role) for (_, source), role in constants.certain.items()]
    for start, role in [*((sample, Role.SAMPLE) for sample in samples), *starts]:
        if start not in roles:
            new = ancestry([start], lambda n, s, live: s not in roles and _is_above_cuts(n, s, live))
            roles.update(dict.fromkeys(list(new), role))
    return roles


def _are_separate_terms(root: Node, cuts: Iterable[Node], learned: Collection[Node]) -> bool:
    """Whether the loss is a weighted sum of these values, each of which is then there to be trained."""

    def is_summed(node: Node, *_: object) -> bool:
        is_scaled = node.operator in ("mul", "div", "truediv") and sum(s in learned for s in node.inputs) == 1
        is_sum = node.operator in _SUMMING or node.origin in (Origin.JOIN, Origin.FLAG)
        return not _is_cut(node) and (is_scaled or is_sum)

    return set(ancestry([root], is_summed)).issuperset(cuts)


def _is_listed_for_training(trace: Trace, lost: Collection[Tensor]) -> bool:
    """Whether the author has picked these, rather than let them ride along in `model.parameters()`.

    So it is with an adapter, with a group or an optimizer of their own, and with a second model.
    """
    trained = {holder for tensor in reached_tensors(trace) for holder in tensor.holders()}
    own_parts = {holder for tensor in lost for holder in tensor.holders()} - trained
    is_evaluated = [any("eval" in part.marks for part in parts) for parts in (own_parts, trained)]
    if is_evaluated == [True, False]:
        return False  # they alone are put in eval mode, as a fixed network is
    if all(tensor.created.at.frame.framework == PEFT for tensor in lost):
        return True
    groups = [{tensor for tensor, _, _ in given.held} for given in trace.of(OptimizerGiven)]
    own = [group for group in groups if not group.isdisjoint(lost)]
    is_apart = all(tensor.holder and trained.isdisjoint(tensor.holders()) for tensor in lost)
    return bool(own) and (is_apart or all(group.isdisjoint(reached_tensors(trace)) for group in own))


def dead_paths(trace: Trace, backward: Backward, root: Node, lost: Collection[Tensor] = ()) -> DeadPaths:
    """`root` is the loss or a term of it. With `lost`, only the cuts that keep it from those are suspects."""
    history = list(ancestry([root]))
    sources = list(filter(_may_learn, history))
    learned = descendants(sources, history)
    wanted = set(lost) or trained_by(trace, backward)
    trained = learned
    if wanted is not None:
        trained = descendants((s for s in sources if not s.is_leaf or s.owner in wanted), history)
    near = list(ancestry([root], _is_above_cuts))
    constants = constant_operands(near, learned, {node for node in near if node.requires_grad is not False})
    roles = _roles(root, constants, scored_samples(loss_history(trace)).intersection(near))
    meant = {
        cut: role or Role.UNTRAINED
        for cut, role in roles.items()
        if _is_cut(cut) and (role or cut not in trained)
    }
    suspects = {cut: None for cut in roles if _is_cut(cut) and cut not in meant}
    if meant and not suspects:
        likeliest = [cut for cut in meant if cut in trained] or list(meant)
        role = meant[likeliest[0]]
        others = {cut: why for cut, why in meant.items() if cut not in likeliest}
        return DeadPaths(likeliest, others, f"what is cut is {role.value}", role)

    def leads_to_a_rival(node: Node, source: Node, live: Tri) -> bool:
        is_open = node not in suspects and roles.get(source, True) is None
        return is_open and _is_above_cuts(node, source, live)

    # A cut behind another is a part of the same mistake.
    rivals = [cut for cut in ancestry([root], leads_to_a_rival) if cut in suspects]
    surest = set(ancestry([root], lambda n, s, live: (n, s) not in constants.doubtful and s in roles))
    ranked = sorted(
        suspects,
        key=lambda cut: (
            cut not in rivals,
            cut not in surest,
            not any(source.requires_grad for source in cut.inputs),
            cut.cut is Cut.DETACH,  # the one cut that is seldom made unawares
        ),
    )
    callers: dict[Span, set[Calls]] = {}
    for site, calls in map(_edited_code, rivals):
        callers.setdefault(site, set()).add(calls)
    is_listed = bool(lost) and _is_listed_for_training(trace, lost)
    if all(cut.cut is Cut.GRADIENT or cut.operator in GATHERS for cut in rivals):
        doubt = ""  # `autograd.grad` and `all_gather` cut by default, so no author has placed these
    elif is_listed and len(callers) == 1 and callers == {site: _callers(trace).get(site) for site in callers}:
        doubt = "" if surest.issuperset(rivals) else MAY_BE_TARGET  # only this one place can train them
    elif len(set(map(_unit, rivals))) > 1 and not _are_separate_terms(root, rivals, learned):
        doubt = SEVERAL_CUTS
    elif not surest.issuperset(rivals):
        doubt = MAY_BE_TARGET
    elif any(len(_callers(trace).get(_edited_code(cut)[0], ())) > 1 for cut in rivals):
        doubt = "the code that cuts has several callers, and some may need the cut"
    elif any(tensor.optimizers for tensor in lost) and any(cut.cut in EXPLICIT_CUTS for cut in rivals):
        doubt = KEPT_FIXED
    else:
        doubt = ""
    flags = (node for node in near if node.origin is Origin.FLAG and node.is_leaf and node.requires_grad)
    after = descendants(ranked, near)
    mask = next((flag for flag in flags if flag in after), None)
    return DeadPaths(ranked, meant, doubt, mask=mask, is_partial=bool(lost))
