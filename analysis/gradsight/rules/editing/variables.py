"""What statements assign and read, going by names alone. The probe judges what comes of a wrong guess."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Iterator

from gradsight.rules.editing.budget import cached_in_search, count_visits
from gradsight.rules.editing.names import is_imported
from gradsight.rules.editing.nodes import FUNCTIONS, VARIABLES, SyntaxNode, unparsed

ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)


def target_of(statement: SyntaxNode) -> SyntaxNode | None:
    """Of an assignment with one target."""
    if statement.is_a(ast.Assign):
        return statement.parts("targets")[0] if len(statement.node.targets) == 1 else None
    return statement.part("target") if statement.is_a(ASSIGNMENTS) and statement.node.value else None


def assigned(syntax: SyntaxNode) -> list[SyntaxNode]:
    return [part for part in syntax.walk(VARIABLES) if isinstance(part.node.ctx, ast.Store)]


def read(syntax: SyntaxNode) -> list[SyntaxNode]:
    return [
        part
        for part in syntax.walk(VARIABLES)
        if isinstance(part.node.ctx, ast.Load) or (part.parent and part.parent.is_a(ast.AugAssign))
    ]


def reads(area: SyntaxNode, variable: SyntaxNode) -> bool:
    return any(map(variable.same_as, read(area)))


def assigns(area: SyntaxNode, variable: SyntaxNode) -> bool:
    return any(map(variable.same_as, assigned(area)))


def needs_result_of(later: SyntaxNode, earlier: SyntaxNode) -> bool:
    """Not so for `model = wrap(model)`, before which the name already holds the model."""
    return any(reads(later, target) for target in assigned(earlier) if not reads(earlier, target))


def texts(nodes: Iterable[SyntaxNode]) -> set[str]:
    return {syntax.normalised for syntax in nodes}


@cached_in_search
def _assignments_in(area: SyntaxNode, everywhere: bool) -> dict[str, list[SyntaxNode]]:
    """By the target's normalised text."""
    found: dict[str, list[SyntaxNode]] = {}
    for statement in area.walk(ASSIGNMENTS, everywhere):
        for text in {unparsed(target.node) for target in assigned(statement)}:
            found.setdefault(text, []).append(statement)
    return found


def definition(variable: SyntaxNode) -> SyntaxNode | None:
    """The assignment that a name or `self.name` has most likely come from."""

    def assignments(area: SyntaxNode, everywhere: bool = False) -> list[SyntaxNode]:
        found = _assignments_in(area, everywhere).get(unparsed(variable.node), [])
        count_visits(len(found) // 2)
        return found

    statement = variable.statement
    if earlier := [one for one in assignments(variable.scope) if one.precedes(statement)]:
        return earlier[-1]
    if variable.is_a(ast.Name):
        outer = [] if variable.name in local_names(variable) else assignments(SyntaxNode.top(variable.source))
    else:
        outer = assignments(variable.inside(ast.ClassDef) or variable.scope, everywhere=True)
    return outer[0] if outer else None


def bindings(statement: SyntaxNode) -> list[tuple[SyntaxNode, SyntaxNode]]:
    """Each target of a plain assignment with its value, through `a, b = x, y` too."""
    target = None if statement.is_a(ast.AugAssign) else target_of(statement)
    if target is None:
        return []
    value = statement.part("value")
    targets, values = target.parts("elts"), value.parts("elts")
    return list(zip(targets, values, strict=True)) if len(targets) == len(values) > 0 else [(target, value)]


def value_behind(syntax: SyntaxNode) -> SyntaxNode:
    """The expression that a variable was given, else the expression itself."""
    origin = definition(syntax) if syntax.is_a(VARIABLES) else None
    return next(
        (value for target, value in (bindings(origin) if origin else ()) if target.same_as(syntax)), syntax
    )


def local_names(syntax: SyntaxNode) -> set[str]:
    scope = syntax.scope
    if not scope.is_a(FUNCTIONS):
        return set()
    return {argument.node.arg for argument in scope.walk(ast.arg)} | texts(assigned(scope))


def uses_only_self(syntax: SyntaxNode) -> bool:
    """Whether the expression would mean the same in another method of its class."""
    arguments = syntax.scope.node.args.args if syntax.scope.is_a(FUNCTIONS) else []
    names = texts(syntax.walk(ast.Name))
    return bool(arguments) and arguments[0].arg == "self" and not names & (local_names(syntax) - {"self"})


def leading_up_to(consumer: SyntaxNode) -> list[SyntaxNode]:
    """The assignments in its scope that its value is computed from, in order."""
    statement = consumer.statement
    wanted, chain = texts(read(statement)), []
    for earlier in reversed([one for one in consumer.scope.walk(ASSIGNMENTS) if one.precedes(statement)]):
        if made := texts(assigned(earlier)) & wanted:
            wanted = (wanted - made) | texts(read(earlier))
            chain.append(earlier)
    return chain[::-1]


def model_calls(syntax: SyntaxNode) -> Iterator[SyntaxNode]:
    """Calls of the program's own callables, such as `net(x)` or `self.head(x)`."""
    for call in syntax.walk(ast.Call):
        callee = call.part("func")
        is_own = callee.is_a(ast.Name) or (callee.receiver is not None and callee.receiver.text == "self")
        if (
            is_own
            and not is_imported(callee)
            and not _is_class(callee)
            and not hasattr(builtins, callee.text)
        ):
            yield call


def _is_class(callee: SyntaxNode) -> bool:
    return callee.text in _class_names(callee.source.tree)


@cached_in_search
def _class_names(tree: ast.Module) -> set[str]:
    return {statement.name for statement in tree.body if isinstance(statement, ast.ClassDef)}


@cached_in_search
def _appended_to(top: SyntaxNode) -> set[str]:
    calls = top.walk(ast.Call, into_functions=True)
    return {call.receiver.name for call in calls if call.name == "append" and call.receiver}


def is_list(syntax: SyntaxNode) -> bool:
    """It is written as one, or the file appends to something of its name."""
    grown = _appended_to(SyntaxNode.top(syntax.source))
    is_variable = syntax.is_a(VARIABLES)
    return value_behind(syntax).is_a((ast.List, ast.Tuple, ast.ListComp)) or (
        is_variable and syntax.name in grown
    )


def backwards(syntax: SyntaxNode) -> list[SyntaxNode]:
    return syntax.calls("backward", "grad", "manual_backward")


def function_behind(name: SyntaxNode) -> SyntaxNode | None:
    """The function of that name that is defined in the same scope."""
    blocks = (block for syntax in name.outwards() if syntax.is_a(ast.stmt) for block in syntax.earlier)
    return next((one for one in blocks if one.is_a(FUNCTIONS) and one.node.name == name.text), None)
