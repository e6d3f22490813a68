"""Edits of the calls that set up a model of transformers or PEFT."""

from __future__ import annotations

import ast

from gradsight.rules.editing import variables
from gradsight.rules.editing.configs import add_name, set_flag, set_value, unpacked_option
from gradsight.rules.editing.expressions import set_keyword
from gradsight.rules.editing.names import imported_name
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.trace.trace import Trace


def _is_from(call: SyntaxNode, package: str) -> bool:
    return call.is_a(ast.Call) and imported_name(call.part("func")).startswith(f"{package}.")


def non_reentrant(trace: Trace, code: Code, call: SyntaxNode) -> Fixes:
    """`call` switches a model's checkpointing on, or makes the arguments of a trainer that does."""
    title = "Pass `use_reentrant=False`"
    options = [variables.value_behind(one) for one in call.parts("args")]
    options += [variables.value_behind(keyword.part("value")) for keyword in call.parts("keywords")]
    for table in options:
        keys = table.node.keys if table.is_a(ast.Dict) else []
        for key, value in zip(keys, table.parts("values"), strict=False):
            if getattr(key, "value", None) == "use_reentrant":
                yield fix(title, set_value(trace, code, value, False))
                return
        if table.is_call("dict") and table.keyword("use_reentrant"):
            yield fix(title, set_flag(trace, code, table, "use_reentrant", False))
            return
    is_bare = call.is_call("gradient_checkpointing_enable") and not options
    name = "gradient_checkpointing_kwargs"
    if is_bare or (call.keyword("gradient_checkpointing") and not call.keyword(name)):
        yield fix(title, set_keyword(call, name, '{"use_reentrant": False}'))


def _sets_inference_mode(trace: Trace, call: SyntaxNode) -> bool:
    is_given = call.keyword("inference_mode") or unpacked_option(trace, call, "inference_mode")
    return bool(is_given) and (_is_from(call, "peft") or call.is_call("instantiate"))


def adapter_advice(trace: Trace, freeze: SyntaxNode) -> str:
    """For a call that has frozen an adapter; empty for any other."""
    if freeze.is_call("load_adapter") or (freeze.is_call("from_pretrained") and _is_from(freeze, "peft")):
        return "pass `is_trainable=True`: an adapter is loaded for inference otherwise"
    if _sets_inference_mode(trace, freeze):
        return "pass `inference_mode=False`"
    if _is_from(freeze, "peft") and freeze.is_call("prepare_model_for_kbit_training"):
        return "prepare the model first, and add the adapter afterwards"
    if freeze.is_call("merge_and_unload"):
        return "merging leaves the weights frozen: unfreeze what should be trained, or add a new adapter"
    return ""


def trainable_adapter(trace: Trace, code: Code, freeze: SyntaxNode) -> Fixes:
    if not adapter_advice(trace, freeze):
        return
    if _sets_inference_mode(trace, freeze):
        yield fix("Pass `inference_mode=False`", set_flag(trace, code, freeze, "inference_mode", False))
    elif freeze.is_call("load_adapter", "from_pretrained") and len(freeze.parts("args")) < 3:
        yield fix("Pass `is_trainable=True`", set_flag(trace, code, freeze, "is_trainable", True))


def saving_module(trace: Trace, code: Code, wrapping: SyntaxNode, name: str) -> Fixes:
    """Adds the name to `modules_to_save` in the config that `wrapping` is given."""
    given = [*wrapping.parts("args"), *(keyword.part("value") for keyword in wrapping.parts("keywords"))]
    for config in map(variables.value_behind, given):
        if (_is_from(config, "peft") and config.name.endswith("Config")) or config.is_call("instantiate"):
            edits = add_name(trace, code, config, "modules_to_save", name)
            yield fix(f"Add `{name}` to `modules_to_save`", edits)
