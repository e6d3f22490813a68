"""Rewrites a program as another author might have written it, without changing what it does."""

import ast
import builtins
import io
import random
import re
import tokenize

from tests.harness.program import ENTRY, Files

Trees = dict[str, ast.Module]

_REMARKS = (
    "loss.backward()",
    "see __main__",
    "optimizer.zero_grad()",
    "optimizer.step()",
    "scaler.unscale_(optimizer); scaler.update()",
    "self.weight.grad is None, optim",
    "nn.Linear(1, 1), requires_grad=False, detach()",
    "eval, training, teacher, assert",
)
_NAMES = ("info_{}", "log_{}", "{}_running", "{}_loss", "optimizer_{}", "teacher_{}", "eval_{}", "v{}")
# torch looks these up on a module, so they are not the author's to choose.
_PROTOCOL = set(
    "forward backward train eval training parameters named_parameters modules children apply to weight bias "
    "zero_grad state_dict load_state_dict requires_grad requires_grad_ "
    "register_buffer register_parameter _ddp_params_and_buffers_to_ignore".split()
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def parsed(files: Files) -> Trees:
    """Each statement remembers its first place, as `origin`."""
    trees = {name: ast.parse(text) for name, text in files.items()}
    for name, tree in trees.items():
        for statement in _nodes([tree], ast.stmt):
            statement.origin = name, statement.lineno
    return trees


def origins(tree: ast.Module, text: str) -> dict[int, tuple[str, int]]:
    """For each statement's line in the text of a rewritten tree, where it was at first."""
    pairs = zip(_nodes([ast.parse(text)], ast.stmt), _nodes([tree], ast.stmt), strict=True)
    return {new.lineno: getattr(old, "origin", None) for new, old in pairs}


def _nodes(trees, kind):
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kind)]


def _bound(node: ast.AST) -> set[str]:
    names = {name.id for name in _nodes([node], ast.Name) if not isinstance(name.ctx, ast.Load)}
    return (
        names | {one.arg for one in _nodes([node], ast.arg)} | {d.name for d in _nodes([node], _DEFINITIONS)}
    )


def _own_attributes(trees: Trees) -> set[str]:
    """The attributes and methods that are only ever looked up on objects of the program's own classes."""
    classes = _nodes(trees.values(), ast.ClassDef)
    own = {cls.name for cls in classes}
    foreign = [
        cls
        for cls in classes
        if any(ast.unparse(base).rpartition(".")[2] not in {*own, "Module"} for base in cls.bases)
    ]
    instances = {"self"} | {
        ast.unparse(assignment.targets[0])
        for assignment in _nodes(trees.values(), ast.Assign)
        if isinstance(assignment.value, ast.Call) and ast.unparse(assignment.value.func) in own
    }
    uses = _nodes(trees.values(), ast.Attribute)
    defined = {use.attr for use in uses if isinstance(use.ctx, ast.Store)}
    defined |= {method.name for method in _nodes(classes, ast.FunctionDef)}
    shared = {use.attr for use in uses if ast.unparse(use.value) not in instances}
    shared |= {use.attr for use in _nodes(foreign, ast.Attribute)}
    return defined - shared - {method.name for method in _nodes(foreign, ast.FunctionDef)} - _PROTOCOL


def rename(trees: Trees, chance: random.Random) -> None:
    """Gives variables, functions, attributes and methods misleading names."""
    nodes = _nodes(trees.values(), ast.AST)
    attributes = _own_attributes(trees)
    members = [one for cls in _nodes(trees.values(), ast.ClassDef) for one in cls.body]
    fixed = {"self", "cls", *dir(builtins)}
    fixed |= {node.attr for node in nodes if isinstance(node, ast.Attribute)} - attributes
    fixed |= {one.name for one in members if isinstance(one, _DEFINITIONS)} - attributes
    fixed |= {name for one in members if not isinstance(one, _DEFINITIONS) for name in _bound(one)}
    for node in nodes:
        if isinstance(
            node, ast.Constant | ast.keyword | ast.alias | ast.Global | ast.Nonlocal | ast.ExceptHandler
        ):
            words = (value for _, value in ast.iter_fields(node) if isinstance(value, str | list))
            fixed.update(re.findall(r"\w+", str(list(words))))
    # A string may pick parameters by a part of their names.
    strings = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str) and n.value]
    fixed |= {name for name in attributes if any(text in name for text in strings)}
    free = (attributes.union(*map(_bound, trees.values()))) - fixed
    names = {
        name: chance.choice(_NAMES).format(f"n{number}")
        for number, name in enumerate(sorted(free))
        if not name.startswith("__")
    }
    for node in nodes:
        for field in ("id", "arg", "attr", "name"):
            if getattr(node, field, None) in names:
                setattr(node, field, names[getattr(node, field)])


def move_into_package(trees: Trees) -> bool:
    """Moves the script's definitions that need none of its variables. False if there are none."""
    body = trees[ENTRY].body
    imports = [one for one in body if isinstance(one, ast.Import | ast.ImportFrom)]
    moving = [one for one in body if isinstance(one, _DEFINITIONS) and not _nodes([one], ast.Global)]
    while True:
        staying = {name for one in body if one not in moving for name in _top_level_names(one)}
        tied = [
            one
            for one in moving
            if ({n.id for n in _nodes([one], ast.Name)} - _bound(one) | {one.name}) & staying
        ]
        if not tied:
            break
        moving = [one for one in moving if one not in tied]
    if moving:
        trees["catalog/__init__.py"] = ast.parse("")
        trees["catalog/parts.py"] = ast.Module([*imports, *moving], [])
        link = ast.parse(f"from catalog.parts import {', '.join(one.name for one in moving)}").body[0]
        trees[ENTRY].body = [link if one is moving[0] else one for one in body if one not in moving[1:]]
    return bool(moving)


def _top_level_names(statement: ast.stmt) -> set[str]:
    return {statement.name} if isinstance(statement, _DEFINITIONS) else _bound(statement)


def with_comments(text: str, chance: random.Random) -> str:
    """Ends each statement with a misleading comment, and some with blank lines and one more."""
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.NEWLINE and token.start[0] <= len(lines):
            gap = chance.choice(["", "\n\n", f"\n# {chance.choice(_REMARKS)}\n\n\n"])
            lines[token.start[0] - 1] += f"  # {chance.choice(_REMARKS)}{gap}"
    return "\n".join(lines) + "\n"
