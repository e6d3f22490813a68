"""Runs ahead of a program on real torch, and logs the leaves that each `backward()` call gives a `.grad`.

A leaf goes by every name that has led to it, with the line after which it did: `model.0.bias@main.py:7`.
"""

import json
import os
import sys

import torch
from torch.utils.weak import WeakIdKeyDictionary

LOG = os.environ["FLOW_LOG"]
ROOT = os.getcwd() + os.sep
ARGUMENT = 0  # in place of a line
real_backward = torch.autograd.backward
aliases = WeakIdKeyDictionary()  # of each module and each leaf that still exists
running = []


def variables(frame, with_attributes):
    for name, value in list(frame.f_locals.items()):
        yield name, value
        if with_attributes and not isinstance(value, type) and type(value).__module__ != "builtins":
            attributes = getattr(value, "__dict__", {})
            for key, held in {**attributes, **attributes.get("_modules", {})}.items():
                yield f"{name}.{key}", held


def follow(frame, *_):
    file, line = frame.f_code.co_filename, ARGUMENT

    def step(frame, *_):
        nonlocal line
        for name, value in variables(frame, line != ARGUMENT):
            if isinstance(value, torch.nn.Module) or (isinstance(value, torch.Tensor) and value.is_leaf):
                aliases.setdefault(value, set()).add((name, f"{os.path.basename(file)}:{line}"))
        line = frame.f_lineno
        return step

    return step if file.startswith(ROOT) else None


def named_leaves():
    for value, names in list(aliases.items()):
        if isinstance(value, torch.nn.Module):
            for key, leaf in value.named_parameters(remove_duplicate=False):
                yield leaf, {f"{name}.{key}@{place}" for name, place in names}
        elif value.is_leaf and (value.requires_grad or isinstance(value, torch.nn.Parameter)):
            yield value, {f"{name}@{place}" for name, place in names}


def graph_leaves(roots):
    pending, seen = [root.grad_fn for root in roots], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def backward(tensors, *args, **kwargs):
    if running:  # a checkpoint's own
        return real_backward(tensors, *args, **kwargs)
    caller = sys._getframe()
    while not caller.f_code.co_filename.startswith(ROOT):
        caller = caller.f_back
    leaves = {leaf: set() for leaf in graph_leaves([tensors] if torch.is_tensor(tensors) else tensors)}
    for leaf, names in named_leaves():
        leaves.setdefault(leaf, set()).update(names)
    filled = set()

    def note(leaf):
        if leaf.grad is not None:
            filled.add(leaf)

    hooks = [leaf.register_post_accumulate_grad_hook(note) for leaf in leaves if leaf.requires_grad]
    running.append(None)
    try:
        real_backward(tensors, *args, **kwargs)
    finally:
        running.pop()
        for hook in hooks:
            hook.remove()
    rows = [[sorted(names), leaf in filled] for leaf, names in leaves.items()]
    with open(LOG, "a", encoding="utf-8") as log:
        print(json.dumps([caller.f_code.co_filename.removeprefix(ROOT), caller.f_lineno, rows]), file=log)


torch.autograd.backward = backward
sys.settrace(follow)
