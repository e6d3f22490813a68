"""Parameters get gradients in a training loop, and no optimizer holds them.

This happens to a loss module with weights of its own, to the second of two networks, and to a layer that is
added or unfrozen after the optimizer was built.

## Wrong

```python
import torch
from torch import nn

encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
before = decoder.bias.clone()
for _ in range(3):
    optimizer.zero_grad()
    decoder(encoder(torch.ones(4))).sum().backward()
    optimizer.step()
assert not decoder.bias.equal(before)
```

## Right

```python
import torch
from torch import nn

encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
before = decoder.bias.clone()
for _ in range(3):
    optimizer.zero_grad()
    decoder(encoder(torch.ones(4))).sum().backward()
    optimizer.step()
assert not decoder.bias.equal(before)
```

## Limits

It is a hint where leaving them out may be meant: the start or the larger part of one model, a network that
runs before or beside the trained one, a perceptual metric, and modules that are loaded, copied, averaged or
put in eval mode.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.absence import never_updated
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import Edits, as_operand, end_of, replace, wrap
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.optimizers import building_afterwards, optimizers_after, switching_model
from gradsight.rules.editing.statements import insert_after
from gradsight.rules.editing.training import call_at
from gradsight.rules.evidence import reached_nodes, reached_tensors
from gradsight.rules.fixed_networks import is_kept_fixed
from gradsight.rules.optimizer_coverage import (
    Idle,
    idle_optimizers,
    late_thaws,
    replacements,
    trained_by_nobody,
)
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    allocation_site,
    named,
)
from gradsight.trace.events import Backward, ModuleBuilt, OptimizerGiven, Step, Store
from gradsight.trace.graph import Node, Object, Tensor
from gradsight.trace.labels import PEFT
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace, derived


def _root(tensor: Tensor) -> Object | None:
    return next(reversed(list(tensor.holders())), None)


def _uses(trace: Trace, tensors: set[Tensor]) -> set[Node]:
    """The operations on the way to a loss that join one of these tensors with more."""
    reach = reached_nodes(trace)
    own = {node for node in reach if node.owner in tensors}
    for node in sorted(reach, key=lambda node: node.at.time):
        if node.inputs and own.issuperset(node.inputs):  # such as `weight.T` or `scale.exp()`
            own.add(node)
    return {node for node in reach if not own.isdisjoint(node.inputs)}


def _feeds(trace: Trace, first: set[Tensor], second: set[Tensor]) -> bool:
    before = ancestry(_uses(trace, second), lambda _, source, live: live is not False)
    return any(node.owner in first for node in before)


@derived
def _first_given(trace: Trace) -> dict[Object | None, OptimizerGiven]:
    """For each model, the first optimizer that gets some of its tensors."""
    given = reversed(trace.of(OptimizerGiven))
    return {_root(tensor): event for event in given for tensor, _, _ in event.held}


def _groups_by_part(trace: Trace, optimizers: set[Object]) -> list[set[Object | None]]:
    """The layers in each group, where several groups list a model part by part and split no layer."""
    given = [event for event in trace.of(OptimizerGiven) if event.optimizer in optimizers]
    groups = [{tensor.holder for tensor, _, _ in event.held} for event in given]
    is_split = sum(map(len, groups)) > len(set().union(*groups))
    return [] if is_split or len(groups) == len(optimizers) else groups


def _given_parts_of(trace: Trace, member: Tensor) -> list[OptimizerGiven]:
    """Each time that an optimizer gets a part of the same model."""
    root = _root(member)
    return [event for event in trace.of(OptimizerGiven) if any(_root(t) is root for t, _, _ in event.held)]


def _is_new_stage(trace: Trace, missing: list[Tensor], held: set[Tensor]) -> bool:
    """Whether they are untrained layers of the trained model, between its trained layers and the loss.

    A part that is meant to stay fixed is pretrained, copied, in eval mode, updated by hand, or a reference.
    """
    start = min((backward.at.time for backward in trace.of(Backward)), default=0)
    is_new = all(
        not tensor.is_group
        and tensor.node.at.time < start
        and not any(holder.marks & {"loaded", "eval"} for holder in tensor.holders())
        for tensor in missing
    )
    trained = {tensor for tensor in held if tensor.holder and _root(tensor) is _root(missing[0])}
    return is_new and _feeds(trace, trained, set(missing)) and not is_kept_fixed(trace, missing)


def _is_all_but(trace: Trace, missing: list[Tensor], held: set[Tensor]) -> bool:
    """Whether the whole model trains, apart from a few tensors that it declares beside its layers."""
    rest = {tensor for tensor in trace.parameters if _root(tensor) is _root(missing[0])}.difference(missing)
    is_declared = all(tensor.created.label == "torch.nn.Parameter" for tensor in missing)
    return is_declared and len(missing) < len(rest) and all(t in held and t.node.requires_grad for t in rest)


def _looks_forgotten(
    trace: Trace, missing: list[Tensor], held: set[Tensor], models: set[Object | None]
) -> bool:
    first = missing[0]
    loaded = any("loaded" in holder.marks for holder in first.holders())
    if first.holder is not None and _root(first) in models:
        # Training only a head, or only adapters, leaves out the start or most of the model.
        held = {tensor for tensor in held if _root(tensor) is _root(first)}
        groups = _groups_by_part(trace, {optimizer for tensor in held for optimizer in tensor.optimizers})
        # PEFT has frozen all that its adapters are meant to leave out.
        is_whole = any(tensor.is_group or tensor.created.at.frame.framework == PEFT for tensor in held)
        is_smaller = len(missing) < len(held) or is_whole
        is_inner = (bool(groups) or is_smaller) and _feeds(trace, held, set(missing))
        has_gap = not all(groups) and len(missing) <= len(held)  # a filter for one group has matched nothing
        is_slip = is_inner or has_gap or _is_all_but(trace, missing, held)
        return is_slip and not loaded and not is_kept_fixed(trace, missing)
    if loaded or any("eval" in holder.marks for holder in first.holders()):
        return False
    if first.created.label == "torch.nn.Parameter":
        return True
    # A network before the trained one may give fixed features, and one beside it gives targets.
    return _feeds(trace, held, set(missing)) and not is_kept_fixed(trace, missing)


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    given = trace.of(OptimizerGiven)
    held = {tensor for event in given for tensor, _, _ in event.held if tensor.is_parameter}
    if not held or any(why is Idle.OTHER_MODEL for _, why in idle_optimizers(trace)):
        return
    # Other rules tell why these are missing.
    explained = {tensor for _, _, orphans in replacements(trace) for tensor in orphans}
    explained |= {
        tensor
        for built in trace.of(ModuleBuilt)
        for entry in built.unregistered
        for tensor in entry.parameters
    }
    explained |= {
        owner
        for store in trace.of(Store)
        if store.node and not store.node.is_leaf
        for node in store.node.inputs
        if (owner := node.owner) and not owner.holder
    }
    models = set(map(_root, held))
    groups: dict[object, list[Tensor]] = {}
    for tensor in trained_by_nobody(trace):
        in_forward = any(frame.method == "forward" for frame in tensor.created.at.frame.chain())
        if tensor not in explained and not (in_forward and _root(tensor) not in models):
            groups.setdefault(_root(tensor) or tensor, []).append(tensor)
    for tensors in groups.values():
        first, one = tensors[0], len(tensors) == 1
        own = _given_parts_of(trace, first)
        late = bool(own) and first.created.at.time > own[-1].at.time
        event = _first_given(trace).get(_root(first), given[0])
        is_declared = all(tensor.created.label == "torch.nn.Parameter" for tensor in tensors)
        idle = _idle_step(trace, first)
        causes = [(allocation_site(first), "created after the optimizer" if late else "created here")]
        if thaw := late_thaws(trace).get(first):
            causes.insert(0, (thaw.at.span, "this unfreezes them, which does not add them to the optimizer"))
        yield Violation(
            event.at,
            f"{named(tensors)} get{'s' * one} gradients, but no optimizer holds {'it' if one else 'them'}",
            "give them to the optimizer, or freeze them with `requires_grad_(False)` if they are meant to "
            "stay fixed",
            causes,
            is_hint=not (late or thaw or _looks_forgotten(trace, tensors, held, models)),
            claims_absence=True,
            absence=never_updated(tensors),
            doubt=""
            if late or thaw or idle or is_declared or _is_new_stage(trace, tensors, held)
            else "the network may be meant to stay fixed",
            fixes=switching_model(trace, code, idle)
            if idle
            else _giving(trace, code, event, first, late, bool(thaw)),
            witness=FreeOf(Fault.IDLE),
        )


def _idle_step(trace: Trace, missing: Tensor) -> Step | None:
    """A step that follows its backward, of an optimizer that no backward ever serves."""
    optimizers = optimizers_after(trace, missing) if missing.holder else set()
    steps = (step for step in trace.of(Step) if step.optimizer in optimizers and step.complete and step.grads)
    return next((one for one in steps if reached_tensors(trace).isdisjoint(t for t, _, _ in one.grads)), None)


def _giving(
    trace: Trace, code: Code, given: OptimizerGiven, missing: Tensor, is_late: bool, is_thawed: bool
) -> Fixes:
    unfiltered = list(_unfiltering(code.at(given.at.span))) if is_thawed else []
    yield from unfiltered or _fixes(trace, code, given, missing, is_late)


def _unfiltering(optimizer: SyntaxNode) -> Fixes:
    """`filter(lambda p: p.requires_grad, model.parameters())` and its kin to `model.parameters()`."""
    for argument in optimizer.parts("args")[:1]:
        listings = argument.calls("parameters")
        is_filter = argument.is_call("filter") or argument.is_a((ast.ListComp, ast.GeneratorExp))
        tests = [
            part for part in argument.walk(ast.Attribute) if not any(one.contains(part) for one in listings)
        ]
        is_simple = not any(argument.walk((ast.BoolOp, ast.UnaryOp, ast.Compare)))
        if (
            is_filter
            and is_simple
            and len(listings) == 1
            and [test.name for test in tests] == ["requires_grad"]
        ):
            shares_parentheses = end_of(argument.span) == end_of(optimizer.span)
            text = f"({listings[0].text})" if shares_parentheses else listings[0].text
            yield fix("Give the optimizer the frozen parameters too", replace(argument, text))


def _listing(optimizer: SyntaxNode) -> SyntaxNode | None:
    """The argument with the parameters. A factory such as `instantiate` takes its config first."""
    if keyword := optimizer.keyword("params"):
        return keyword.part("value")
    operands = optimizer.parts("args")
    listings = (
        one for one in operands if variables.value_behind(one).calls("parameters", "named_parameters")
    )
    return next(listings, next(iter(operands), None))


def _where_it_is_stored(
    trace: Trace, code: Code, given: OptimizerGiven, part: Object | Tensor, intent: bool
) -> Fixes:
    """For a trainer that is handed its optimizer, and then builds a part of its own."""
    for store in (store for store in trace.of(Store) if store.value is part):
        steps = (s for s in trace.of(Step) if s.optimizer is given.optimizer and not s.by_scaler)
        calls = (call_at(code, step.at, "step") for step in steps if step.at.frame.receiver is store.owner)
        optimizer = next((call.receiver for call in calls if call), None)
        target = variables.target_of(code.at(store.at.span).statement)
        if target and optimizer and variables.uses_only_self(optimizer):
            item = f"*{target.text}.parameters()" if isinstance(part, Object) else target.text
            line = f'{optimizer.text}.add_param_group({{"params": [{item}]}})'
            yield fix(f"Give {target.quoted} to the optimizer", insert_after(target, line), intent=intent)


def _with_item(argument: SyntaxNode, item: str) -> Edits:
    """Adds to what an optimizer is given, as a group of its own if the others are groups."""
    if argument.is_a(ast.List) and argument.node.elts:
        last = argument.parts("elts")[-1]
        return wrap(last, "", f', {{"params": [{item}]}}' if last.is_a(ast.Dict) else f", {item}")
    if any(group.is_a(ast.Dict) for group in variables.value_behind(argument).parts("elts")):
        item = f'{{"params": [{item}]}}'
    return replace(argument, f"[*{as_operand(argument)}, {item}]")


def _member_text(given: OptimizerGiven, listing: SyntaxNode, part: Object | Tensor) -> str | None:
    """Such as `self.loss.head`. The listing names the modules whose parts it takes, and `self`."""
    selves = listing.scope.part("args").parts("args") if listing.scope.is_a(FUNCTIONS) else []
    texts = {given.at.frame.receiver: selves[0].node.arg} if selves else {}
    held = {holder for tensor, _, _ in given.held for holder in tensor.holders()}
    for call in variables.value_behind(listing).calls("parameters"):
        named_alike = [one for one in held if call.receiver and one.name == call.receiver.name]
        if len(named_alike) == 1 and call.receiver and call.receiver.receiver:
            texts.setdefault(named_alike[0].holder, call.receiver.receiver.text)
    names, member = [], part
    while member.holder and member.name and member.name.isidentifier():
        names.append(member.name)
        if (member := member.holder) in texts:
            return ".".join([texts[member], *reversed(names)])
    return None


def _owner(trace: Trace, missing: Tensor) -> Object | None:
    """Of several optimizers, the one that steps for its gradients, or holds the layers on both its sides."""
    optimizers = optimizers_after(trace, missing)
    if len(optimizers) > 1:
        held = {one: {t for t in trace.parameters if one in t.optimizers} for one in optimizers}
        around = (
            one
            for one, own in held.items()
            if _feeds(trace, own, {missing}) and _feeds(trace, {missing}, own)
        )
        optimizers = set(around)
    return optimizers.pop() if len(optimizers) == 1 else None


def _fixes(trace: Trace, code: Code, given: OptimizerGiven, missing: Tensor, is_late: bool) -> Fixes:
    rivals = _given_parts_of(trace, missing) or trace.of(OptimizerGiven)
    intent = len({event.optimizer.at.span for event in rivals}) > 1
    if intent and (owner := _owner(trace, missing)):
        given, intent = next(event for event in trace.of(OptimizerGiven) if event.optimizer is owner), False
    optimizer = code.at(given.at.span)
    # The largest part that no optimizer knows, which may be the tensor alone.
    known = {part for event in trace.of(OptimizerGiven) for t, _, _ in event.held for part in t.holders()}
    parts = list(takewhile(lambda holder: holder not in known, missing.holders()))
    at = parts[-1].at if parts else missing.created.at
    made = code.in_scope(at, optimizer.scope)
    argument = _listing(optimizer)
    if argument is None or not (parts or missing.created.label == "torch.nn.Parameter"):
        return
    variable = variables.target_of(optimizer.statement)
    if is_late:
        yield from building_afterwards(code, given.at, at)
    if at.time > given.at.time and at.frame is not given.at.frame:
        yield from _where_it_is_stored(trace, code, given, parts[-1] if parts else missing, intent)
    member = _member_text(given, argument, parts[-1] if parts else missing)
    if member and at.time < given.at.time:
        edits = _with_item(argument, f"*{member}.parameters()" if parts else member)
        yield fix(f"Give `{member}` to the optimizer", edits, intent=intent)
        return
    for target, value in variables.bindings(made.statement) if made else ():
        is_returned = _root(missing) not in known and target.name == (parts[-1] if parts else missing).name
        if not (made and value.contains(made) and (made.span == at.span or is_returned)):
            continue
        item = f"*{target.text}.parameters()" if parts else target.text
        edits = _with_item(argument, item)
        if optimizer.precedes(target):
            group = f'{{"params": [{item}]}}'
            edits = insert_after(target, f"{variable.text}.add_param_group({group})") if variable else None
        yield fix(f"Give {target.quoted} to the optimizer", edits, intent=intent)
