"""An explanation as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.explanations import (
    Answer,
    Explanation,
    GradPresence,
    ModuleFacts,
    NamedParameter,
    OptimizerFacts,
    TensorFacts,
)
from gradsight_server.cli.places import json_label, json_place, shown_place
from gradsight_server.cli.terminal import Style, counted, printable

_LISTED_NAMES = 8


def explanation_row(row: Explanation, facts: TensorFacts) -> dict[str, object]:
    fields = {
        "name": row.text,
        **json_place(row.span),
        "requires_grad": facts.requires_grad,
        "is_leaf": facts.is_leaf,
        "grad_fn": facts.grad_fn,
        "grad": None if facts.grad is GradPresence.UNKNOWN else facts.grad.value,
        "dtype": facts.dtype,
        "shape": facts.shape,
        "device": facts.device,
        "why": [json_label(label) for label in facts.why],
    }
    if facts.contexts:
        fields["contexts"] = [
            {
                **(json_place(context.span) if context.span else {}),
                "message": context.description,
                "requires_grad": context.requires_grad,
                "is_leaf": context.is_leaf,
            }
            for context in facts.contexts
        ]
    if facts.assumes:
        fields["assumes"] = facts.assumes
    return fields


def explanation_text(row: Explanation, in_full: bool, style: Style) -> str:
    facts = row.facts
    if isinstance(facts, TensorFacts):
        brief, more = _tensor_brief(facts), list(_tensor_details(facts))
    else:
        brief, more = _holder(facts)
    name = style(printable(" ".join(row.text.split())), "bold")
    lines = [f"{shown_place(row.span)}: {name}: {printable(brief)}"]
    lines += [f"    {style(f'{key:8}', 'dim')} {printable(value)}" for key, value in more if in_full]
    return "\n".join(lines) + "\n"


def _answer(value: Answer) -> str:
    return "unknown" if value is None else str(value)


def _tensor_brief(facts: TensorFacts) -> str:
    grad_fn = facts.grad_fn or ("None" if facts.is_leaf is True else "unknown")
    return f"requires_grad={_answer(facts.requires_grad)} is_leaf={_answer(facts.is_leaf)} grad_fn={grad_fn}"


def _tensor_details(facts: TensorFacts) -> Iterator[tuple[str, str]]:
    shape = (
        None if facts.shape is None else f"[{', '.join('?' if n is None else str(n) for n in facts.shape)}]"
    )
    if known := ", ".join(
        filter(None, ("parameter" if facts.is_parameter else None, facts.dtype, shape, facts.device))
    ):
        yield "tensor", known
    if outlook := _grad_outlook(facts):
        yield ".grad", outlook
    for index, label in enumerate(facts.why):
        yield "" if index else "why", f"{shown_place(label.span)}: {label.message}"
    for context in facts.contexts:
        place = f"{shown_place(context.span)}: " if context.span else ""
        answers = f"requires_grad={_answer(context.requires_grad)} is_leaf={_answer(context.is_leaf)}"
        yield "when", f"{place}{context.description}: {answers}"
    for assumption in facts.assumes:
        yield "assumes", assumption


def _grad_outlook(facts: TensorFacts) -> str:
    if facts.grad is GradPresence.SET:
        return "is set"
    if facts.keeps_grad:
        return "is filled by a backward that reaches it"
    if facts.keeps_grad is False and facts.requires_grad is True:
        return "is not filled by backward, unless `retain_grad()` is called first"
    return ""


def _holder(facts: ModuleFacts | OptimizerFacts) -> tuple[str, list[tuple[str, str]]]:
    groups: dict[str, tuple[NamedParameter, ...]]
    if isinstance(facts, OptimizerFacts):
        groups = {"held": facts.holds}
    else:
        groups = {
            "trainable": facts.trainable,
            "frozen": facts.frozen,
            "undecided": facts.undecided,
            "unregistered": facts.unregistered,
        }
    groups = {kind: members for kind, members in groups.items() if members}
    counts = ", ".join(counted(len(members), f"{kind} parameter") for kind, members in groups.items())
    if not facts.complete:
        counts = f"{counts} and maybe more" if counts else "unknown parameters"
    listings = [("", f"{kind}: {_names(members)}") for kind, members in groups.items()]
    return f"{facts.class_name} with {counts or 'no parameters'}", listings


def _names(parameters: tuple[NamedParameter, ...]) -> str:
    rest = len(parameters) - _LISTED_NAMES
    return ", ".join(parameter.name for parameter in parameters[:_LISTED_NAMES]) + (
        f" and {rest} more" * (rest > 0)
    )
