"""Backward runs through a part of the graph that an earlier backward has freed.

Usually something tracked is computed before the loop, or carried from one step to the next: a hidden state,
a buffer that is written in place, or a cached value. `retain_graph=True` is right only when two losses
share one forward pass.

## Wrong

```python
import torch

raw = torch.zeros(3, requires_grad=True)
rate = raw.exp()
for _ in range(3):
    (rate - 2).square().sum().backward()
```

## Right

```python
import torch

raw = torch.zeros(3, requires_grad=True)
for _ in range(3):
    rate = raw.exp()
    (rate - 2).square().sum().backward()
```

## Limits

Operators that save nothing, such as `+` and views, allow a second backward and are silent. A loop of
unknown length is taken to run at least twice. In a module with no caller in sight, only a graph from the
constructor is reported, as a warning: a caller may reset the state that `forward` carries.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from itertools import takewhile
from typing import Final, NamedTuple

from gradsight.results.findings import Fix, Severity
from gradsight.results.witness import NoError
from gradsight.rules.editing.calls import is_optional, own_frames
from gradsight.rules.editing.expressions import Edits, append, joined, set_keyword
from gradsight.rules.editing.leaves import parameter_outside
from gradsight.rules.editing.nodes import LOOPS, SyntaxNode
from gradsight.rules.editing.statements import insert_after, insert_before, lines_of, remove
from gradsight.rules.editing.training import BACKWARDS
from gradsight.rules.editing.variables import (
    ASSIGNMENTS,
    assigned,
    bindings,
    definition,
    leading_up_to,
    read,
    reads,
    target_of,
    texts,
    uses_only_self,
)
from gradsight.rules.evidence import has_step_between, next_steps, read_tensors, stepped_tensors, trained_by
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.stop_gradients import constant_operands
from gradsight.rules.syntax import Code
from gradsight.rules.wording import maker
from gradsight.source.spans import Span
from gradsight.trace.events import Accumulation, Backward, Event, ForwardResult, Step, Store
from gradsight.trace.graph import Node, Origin, Tensor
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.points import Frame, LoopPass
from gradsight.trace.trace import Trace

_VARIABLES: Final = (ast.Name, ast.Attribute)


class _Owner(Enum):
    """Which backward needs the shared graph. To the other one its result is a constant."""

    FIRST = "first"
    SECOND = "second"
    BOTH = "both"
    NEITHER = "neither"


class _Reuse(NamedTuple):
    """Two backward passes, and the part of the graph that both run through."""

    first: Backward
    second: Backward
    shared: set[Node]
    last: Node  # the latest shared value that leads to the freed node


@rule(Family.LIFETIME, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    by_point = {backward.at: backward for backward in trace.of(Backward)}
    for second in trace.of(Backward):
        if second.freed is None or (first := by_point.get(second.freed.stamp.at)) is None:
            continue
        shared = {node for node in second.reach if node.is_leaf is False and node in first.reach}
        leading = descendants([second.freed.node], second.reach) & shared
        values = (node for node in leading if node.origin is not Origin.JOIN)
        last = maker(max(values, key=lambda node: node.at.time, default=second.freed.node))
        yield _violation(trace, code, _Reuse(first, second, shared, last))
    for result in trace.of(ForwardResult):
        # What a method computes, even if a constructor calls it, may be computed again before each step.
        if result.built_once is not None and _is_made_by_constructor(result.built_once):
            yield _in_every_result(code, result, result.built_once)


def _is_made_by_constructor(node: Node) -> bool:
    frames = takewhile(lambda frame: frame.method != "__init__", node.at.frame.chain())
    return all(frame.receiver is None or frame.method == "forward" for frame in frames)


def _in_every_result(code: Code, result: ForwardResult, freed: Node) -> Violation:
    """No training loop is in sight, but any would fail in its second step."""
    built = (node for node in descendants([freed], result.reach) if node.at.frame is freed.at.frame)
    last = maker(max(built, key=lambda node: node.at.time, default=freed))
    return Violation(
        last.at,
        "this is computed once, so a second training step would run backward through its freed graph",
        "compute it in `forward`, or detach it if it is a constant",
        [(last.at.span, ""), (result.at.span, "the result of each call depends on it")],
        fixes=_from_constructor(code.at(last.at.span).statement),
    )


def _violation(trace: Trace, code: Code, reuse: _Reuse) -> Violation:
    first, second, _, last = reuse
    loop = next((one for one in second.at.passes() if one.loop_started < first.at.time < one.started), None)
    doubt, owner = "the shared value may be meant as a constant, or to be trained", None
    if loop is None and _counts_twice(first, second):
        note, advice = "both backward passes start from this", "run backward once for each loss"
        doubt = "keeping the graph would count this loss twice"
        is_plain = all(
            step.at.by_framework for step in (*next_steps(trace, first), *next_steps(trace, second))
        )
        owner, fixes = _Owner.SECOND if is_plain else None, _dropping(code, first)
    elif loop is None:
        note = "both backward passes run through this"
        advice = "add the losses and call backward once, or recompute or detach this"
        owner = _owner_within_a_pass(trace, reuse)
        fixes = _sharing(trace, code, reuse, owner)
        if owner in (_Owner.FIRST, _Owner.SECOND):
            advice = "detach the shared value for the loss whose step does not train it"
    elif last.at.time < loop.loop_started:
        note = "this is computed once, outside the loop"
        owner = _owner_across_passes(trace, reuse)
        advice = {
            _Owner.BOTH: "compute it inside the loop",
            _Owner.NEITHER: "nothing is trained through it, so compute it under `no_grad`, or detach it",
            None: "compute it inside the loop, or detach it if it is a constant",
        }[owner]
        fixes = _computed_once(trace, code, reuse, loop, owner)
    else:
        note, advice = (
            "this is carried over from the previous step, with its graph",
            "detach it between steps",
        )
        owner = _Owner.FIRST if has_step_between(trace, first, second) or not trace.of(Step) else None
        doubt = "no step lies between the passes, so the gradient may be meant to flow through them"
        fixes = _carried_over(trace, code, reuse, loop)
    freed = "the previous step frees it here" if first.at.span == second.at.span else "it is freed here"
    carriers = descendants([last], second.reach) - first.reach.keys()
    stores = [
        *_stores_elsewhere(trace, last),
        *(s for s in trace.of(Store) if s.node in carriers and s.at.time < first.at.time),
    ]
    kept = [(store.at.span, "it is kept here") for store in stores]
    return Violation(
        second.at,
        "this backward runs through a graph that has already been freed",
        advice,
        [(last.at.span, note), (first.at.span, freed), *kept[-1:], *_ways_in(reuse, loop, owner)],
        raises="Trying to backward through the graph a second time",
        doubt="" if owner else doubt,
        fixes=fixes,
        witness=NoError(second.at.span, keeps_gradients=owner in (_Owner.FIRST, _Owner.BOTH)),
    )


def _counts_twice(first: Backward, second: Backward) -> bool:
    """Whether a framework runs backward on a loss that the program has already run it on."""
    is_own = first.accumulates and not first.at.by_framework
    return is_own and second.at.by_framework and all(root in second.reach for root in first.roots)


def _dropping(code: Code, backward: Backward) -> Fixes:
    call = code.at(backward.at.span)
    if call.is_call("backward") and call.parent == call.statement and not is_optional(call):
        yield fix("Leave the backward to the trainer", remove(call))


def _ways_in(reuse: _Reuse, loop: LoopPass | None, owner: _Owner | None) -> Iterator[Cause]:
    """The places to edit, where they are not the one that computes the shared value."""
    frame = loop.frame if loop else reuse.first.at.frame
    is_carried = loop is not None and reuse.last.at.time > loop.loop_started
    if not is_carried and (call := _span_in(frame, reuse.last)):
        yield from [(call, "it is computed in this call")] * (call != reuse.last.at.span)
    if loop is None and owner in (_Owner.FIRST, _Owner.SECOND):
        other, which = (reuse.first, "first") if owner is _Owner.SECOND else (reuse.second, "second")
        uses = filter(None, (_span_in(frame, node) for node in _users(other, reuse.shared)))
        yield from [(use, f"the {which} backward reaches it through this") for use in uses][:1]


def _span_in(frame: Frame, made: Node | Event) -> Span | None:
    """Where this call of a function computed it, or called what did."""
    return made.at.span_in(frame) if frame in made.at.frame.chain() else None


def _stores_elsewhere(trace: Trace, node: Node) -> list[Store]:
    return [one for one in trace.of(Store) if one.node is node and one.at.frame is not node.at.frame]


def _leaves(nodes: Iterable[Node]) -> set[Tensor]:
    return {node.owner for node in nodes if node.is_leaf and node.owner}


def _behind(shared: Collection[Node]) -> set[Tensor]:
    return _leaves(ancestry(shared, lambda _, source, live: live is not False))


def _own_graph(backward: Backward, shared: Collection[Node]) -> list[Node]:
    roots = [root for root in backward.roots if root not in shared]
    return list(ancestry(roots, lambda _, source, live: live is not False and source not in shared))


def _is_constant_to(backward: Backward, shared: set[Node]) -> bool:
    """Whether the loss uses the shared values only where a constant belongs, as a target or a baseline."""
    own = _own_graph(backward, shared)
    constants = constant_operands(
        own, backward.reach, descendants((n for n in own if n.is_leaf), own)
    ).certain
    used = ancestry(
        backward.roots, lambda node, source, live: live is not False and (node, source) not in constants
    )
    return shared.isdisjoint(used)


def _owner_across_passes(trace: Trace, reuse: _Reuse) -> _Owner | None:
    """For a graph that is built before a loop. None if it may be meant either way."""
    _, second, shared, _ = reuse
    trained = trained_by(trace, second)
    if trained is None and trace.of(Step) and not trace.partial:  # as with updates by hand
        used = read_tensors(trace).union(stepped_tensors(trace))
        trained = {t for t in _behind(shared) if t in used or t.optimizers or t.is_parameter or t.escaped}
    wanted = _behind(shared) if trained is None else _behind(shared) & trained
    if wanted - _leaves(_own_graph(second, shared)):
        return _Owner.BOTH  # nothing else trains them
    return _Owner.NEITHER if not wanted or _is_constant_to(second, shared) else None


def _owner_within_a_pass(trace: Trace, reuse: _Reuse) -> _Owner | None:
    """For two losses that share a forward pass. None if it may be meant either way."""
    first, second, shared, _ = reuse
    if has_step_between(trace, first, second):
        one, other, behind = trained_by(trace, first), trained_by(trace, second), _behind(shared)
        if one is None or other is None or behind.isdisjoint(one) == behind.isdisjoint(other):
            return None
        return _Owner.SECOND if behind.isdisjoint(one) else _Owner.FIRST
    if not (first.accumulates and second.accumulates):
        return _Owner.BOTH
    has_rivals = len({step.optimizer for step in next_steps(trace, second)}) > 1
    is_constant = _is_constant_to(first, shared) or _is_constant_to(second, shared)
    is_repeated = all(root in second.reach for root in first.roots)  # its gradient would count twice
    return None if has_rivals or is_constant or is_repeated else _Owner.BOTH


def _statements(code: Code, nodes: Iterable[Node | Event], frame: Frame) -> list[SyntaxNode]:
    """The statements of this call that computed the nodes, or called what did, in order."""
    spans = {_span_in(frame, node) for node in nodes}
    return list(dict.fromkeys(code.at(span).statement for span in sorted(filter(None, spans))))


def _users(backward: Backward, shared: set[Node]) -> list[Node]:
    return [node for node in _own_graph(backward, shared) if not shared.isdisjoint(node.inputs)]


def _retaining(code: Code, backward: Backward, title: str) -> Fix | None:
    call = code.at(backward.at.span)
    return fix(title, set_keyword(call, "retain_graph", "True")) if call.is_call("grad", *BACKWARDS) else None


def _shared_uses(trace: Trace, code: Code, reuse: _Reuse, backward: Backward) -> list[SyntaxNode]:
    """Where the shared values are read for this backward, in the innermost function that names them."""
    kept = {store.name for store in trace.of(Store) if store.node in reuse.shared}

    def is_kept(use: SyntaxNode) -> bool:
        return use.receiver is not None and use.name in kept

    users = _users(backward, reuse.shared)
    frames = [*own_frames(backward.at), *(frame for node in users for frame in own_frames(node.at))]
    for frame in dict.fromkeys(frames):
        made = _statements(code, reuse.shared, frame)
        using = _statements(code, users, frame)
        uses = [use for one in using for use in read(one) if definition(use) in made or is_kept(use)]
        # The attribute may pass through a local name first, or through a pool of earlier values.
        sources = (earlier for one in using for earlier in leading_up_to(one) if earlier not in made)
        uses = uses or [use for one in dict.fromkeys(sources) for use in read(one) if is_kept(use)]
        if uses := [use for use in uses if use.parent and use.parent.name not in ("detach", "size", "shape")]:
            return uses
    return []


def _sharing(trace: Trace, code: Code, reuse: _Reuse, owner: _Owner | None) -> Fixes:
    """Detaches the shared value for the backward that does not own it, as a fake is for a discriminator."""
    first, second = reuse.first, reuse.second
    for backward, which, other in ((first, "first", _Owner.SECOND), (second, "second", _Owner.FIRST)):
        if owner in (other, None) and (uses := _shared_uses(trace, code, reuse, backward)):
            yield fix(
                f"Detach {uses[0].quoted} for the {which} backward",
                *(append(use, ".detach()") for use in uses),
            )
    if owner in (_Owner.BOTH, None):
        yield _retaining(code, first, "Keep the graph for the second backward")


def _computed_once(trace: Trace, code: Code, reuse: _Reuse, loop: LoopPass, owner: _Owner | None) -> Fixes:
    """What is computed before the loop is either a constant, or is to be computed in each pass."""
    is_constant, made = owner is _Owner.NEITHER, code.at(reuse.last.at.span).statement
    if not trace.of(Step) and (not reuse.second.accumulates or reuse.second.roots[0].operator == "getitem"):
        yield _retaining(code, reuse.second, "Keep the graph for the next pass")  # the rows of a Jacobian
    if reuse.last.at.frame.method == "__init__" and made.is_a(ast.Assign):
        yield from _from_constructor(made)
        return
    chain = _statements(code, reuse.shared, loop.frame)
    users = _statements(code, _users(reuse.second, reuse.shared), loop.frame)
    value, frame = code.at(reuse.last.at.span), reuse.last.at.frame
    while frame is not loop.frame and frame.call and frame.parent:  # out to where the result is kept
        if not (_is_whole_result(value) or frame.method == "forward"):
            break
        value, frame = code.at(frame.call), frame.parent
    target = next((target for target, bound in bindings(value.statement) if bound == value), value)
    edits = append(value, ".detach()") if value.is_a(ast.expr) and not target.is_a(ast.Tuple) else None
    detached = fix(f"Detach {target.quoted}", edits, intent=not is_constant)
    recomputed = (
        _recomputing(chain, users[0], is_constant) if chain and users and frame is loop.frame else None
    )
    yield from (detached, recomputed) if is_constant else (recomputed, detached)


def _is_whole_result(value: SyntaxNode) -> bool:
    """Whether its function returns it, or an attribute of it, and nothing beside it."""
    outers = (one for one in value.outwards() if one != value and not one.is_a(ast.Attribute))
    return next(outers, value).is_a(ast.Return)


def _from_constructor(made: SyntaxNode) -> Fixes:
    if made.is_a(ast.Assign):
        yield fix("Compute first, then wrap in `Parameter`", parameter_outside(made.part("value")))
        yield fix("Compute it on each use, as a property", _as_property(made))


def _recomputing(chain: list[SyntaxNode], user: SyntaxNode, intent: bool) -> Fix | None:
    """Moves assignments into the loop. They stay as well if code before the loop reads their results."""
    loop = next((loop for loop in user.loops if all(one in loop.earlier for one in chain)), None)
    made = {text for statement in chain for text in texts(assigned(statement))}
    copies = [lines_of(one) for one in chain if one.is_a((ast.Assign, ast.AnnAssign))]
    if loop is None or len(copies) < len(chain) or None in copies:
        return None
    if made & (texts(read(chain[0])) | texts(assigned(loop))):
        return None  # it would be applied to its own result again and again
    first = next((one for one in user.loops[0].parts("body") if made & texts(read(one))), user)
    uses = [use for use in read(user.scope) if use.normalised in made and use.statement not in chain]
    is_needed = any(chain[0].precedes(use) and use.precedes(first) for use in uses)
    removals = [] if is_needed else [remove(statement, keep_comment=False) for statement in chain]
    inserted = insert_before(first, *(line for copy in copies for line in copy or ()))
    return fix(f"Compute {assigned(chain[-1])[0].quoted} inside the loop", *removals, inserted, intent=intent)


def _as_property(statement: SyntaxNode) -> Edits:
    target, value, method = target_of(statement), statement.part("value"), statement.scope
    owner = statement.inside(ast.ClassDef)
    if owner is None or target is None or statement.parent != method or "\n" in value.text:
        return None
    stores = [one for one in owner.walk(ast.Attribute, True) if isinstance(one.node.ctx, ast.Store)]
    is_random = any(call.name.startswith(("rand", "normal", "uniform")) for call in value.walk(ast.Call))
    if (
        sum(map(target.same_as, stores)) > 1
        or is_random
        or value.calls("Parameter")
        or not uses_only_self(value)
    ):
        return None
    lines = ("", "@property", f"def {target.name}(self):", f"\treturn {value.text}")
    return joined(remove(statement), insert_after(method, *lines))


def _carried_over(trace: Trace, code: Code, reuse: _Reuse, loop: LoopPass) -> Fixes:
    """Cuts what one pass hands to the next: variables, lists, and attributes that a method keeps."""
    backward = _statements(code, [reuse.second], loop.frame)[0]
    is_pair = any(node.operator in ("LSTM", "LSTMCell") for node in reuse.shared)
    end = backward.siblings[-1]
    anchor = backward if end.is_a((ast.Break, ast.Continue, ast.Return)) else end
    made = _statements(code, reuse.shared, loop.frame)
    if state := _carried_variables(code.at(loop.span).statement, made):
        title = f"Detach {', '.join(one.quoted for one in state)} between steps"
        for lines, how in _detachments(state, is_pair):
            yield fix(title + how, insert_after(anchor, *lines))
    filled = (
        one for one in trace.of(Accumulation) if one.item in reuse.shared and one.list_created is not None
    )
    calls = [code.at(one.at.span) for one in filled]
    if lists := sorted(
        {call.receiver.normalised for call in calls if call.receiver and call.scope == anchor.scope}
    ):
        if not any(one.part("value").normalised in lists for one in anchor.scope.walk(ast.Subscript)):
            title = f"Empty `{'`, `'.join(lists)}` after each step"
            yield fix(title, insert_after(anchor, *(f"{name}.clear()" for name in lists)))
    inner = takewhile(lambda frame: frame is not loop.frame, own_frames(reuse.last.at))
    for frame in (frame for frame in inner if frame.receiver):
        method, made = code.at(reuse.last.at.span_in(frame)).scope, _statements(code, reuse.shared, frame)
        yield from _detaching_attributes(method, _carried_variables(method, made), is_pair)
    yield from _detaching_what_is_stored(trace, code, reuse)


def _detaching_what_is_stored(trace: Trace, code: Code, reuse: _Reuse) -> Fixes:
    """For an attribute that only takes the value to the next pass."""
    carriers = descendants([reuse.last], reuse.second.reach)
    stores = (one for one in trace.of(Store) if one.node in carriers and one.at.time < reuse.first.at.time)
    for place in dict.fromkeys(code.at(store.at.span) for store in stores):
        values = [value for target, value in bindings(place.statement) if target == place]
        if values and not any(reads(one, place) for one in place.later):
            yield fix(f"Detach what {place.quoted} keeps for the next step", append(values[0], ".detach()"))


def _carried_variables(area: SyntaxNode, made: list[SyntaxNode]) -> list[SyntaxNode]:
    """The variables that get a value of these statements, and that the area reads before it assigns them."""
    needed: set[str] = set()
    fresh: set[str] = set()
    tracked: dict[str, SyntaxNode] = {}
    for statement in area.walk((*ASSIGNMENTS, ast.Expr, ast.Return, ast.For)):
        if statement.is_a(ast.For):
            fresh |= texts(assigned(statement.part("target")))
            continue
        used, target = texts(read(statement)), target_of(statement)
        needed |= used - fresh
        items = [target.part("value")] if target and target.is_a(ast.Subscript) else []
        if statement in made or not used.isdisjoint(tracked):
            tracked |= {one.normalised: one for one in (*assigned(statement), *items) if one.is_a(_VARIABLES)}
        if statement.parent == area or area.is_a(LOOPS):
            fresh |= texts(assigned(statement))
    return [variable for text, variable in tracked.items() if text in needed]


def _detachments(state: list[SyntaxNode], is_pair: bool) -> Iterator[tuple[list[str], str]]:
    """The lines that detach the variables, with a suffix for the title. An LSTM's state may be a pair."""
    if is_pair:
        yield [f"{one.text} = tuple(part.detach() for part in {one.text})" for one in state], " (each part)"
    yield [f"{one.text} = {one.text}.detach()" for one in state], ""


def _detaching_attributes(method: SyntaxNode, carried: list[SyntaxNode], is_pair: bool) -> Fixes:
    state, owner = [one for one in carried if one.receiver], method.inside(ast.ClassDef)
    user = next((one for one in method.parts("body") if texts(state) & texts(read(one))), None)
    if user is None or owner is None:
        return
    values = (pair for one in owner.walk(ast.Assign, into_functions=True) for pair in bindings(one))
    may_be_none = any(target.same_as(state[0]) and value.is_constant(None) for target, value in values)
    title = f"Detach {', '.join(one.quoted for one in state)} at the start of each call"
    for lines, how in _detachments(state, is_pair):
        guarded = [f"if {state[0].text} is not None:", *(f"\t{line}" for line in lines)]
        yield fix(title + how, insert_before(user, *(guarded if may_be_none else lines)))
