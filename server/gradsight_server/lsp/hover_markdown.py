"""The Markdown of a hover on a tensor, a module or an optimizer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradsight.results.explanations import (
    Answer,
    Explanation,
    GradPresence,
    ModuleFacts,
    NamedParameter,
    OptimizerFacts,
    TensorFacts,
)
from gradsight.source.spans import Span
from gradsight_server.lsp.markup import code, counted, escaped, listed, prose, shortened

Linker = Callable[[Span], str]  # a Markdown link that names the place: "line 3", "model.py:3"

_MOST_REASONS = 6
_MOST_PLACES = 8
_WIDTH_OF_NAMES = 48


def hover_markdown(row: Explanation, link: Linker, observed: str = "") -> str:
    name = code(shortened(row.text))
    match row.facts:
        case TensorFacts() as tensor:
            sections = _tensor(name, tensor, link)
        case ModuleFacts() as module:
            sections = _module(name, module, link)
        case OptimizerFacts() as optimizer:
            sections = _optimizer(name, optimizer, link)
    sections.insert(1, observed)
    return "\n\n".join(section for section in sections if section)


def kind(facts: TensorFacts) -> str:
    """The state in a word or two, as the card's heading and the inlay hints give it."""
    if facts.requires_grad is False:
        return "frozen parameter" if facts.is_parameter else "untracked"
    if facts.requires_grad == "varies":
        return "varies"
    if facts.is_leaf is False:
        return "non-leaf"
    if facts.requires_grad is True:
        if facts.is_leaf is True:
            return "trainable parameter" if facts.is_parameter else "leaf"
        return "requires grad"
    return ""


def _tensor(name: str, facts: TensorFacts, link: Linker) -> list[str]:
    answers = [
        f"`requires_grad` {_answer(facts.requires_grad)}",
        f"`is_leaf` {_answer(facts.is_leaf)}{_why_leaf(facts)}",
        f"`grad_fn` {_grad_fn(facts)}",
        f"`.grad` {_grad(facts)}",
        f"`.numpy()` {_numpy(facts)}",
    ]
    reasons = [f"{link(label.span)} · {prose(label.message)}" for label in facts.why]
    if len(reasons) > _MOST_REASONS:  # the nearest steps and the origin say the most
        left_out = len(reasons) - _MOST_REASONS + 1
        reasons[_MOST_REASONS - 3 : -2] = [f"… {left_out} more steps"]
    contexts = [
        f"{link(context.span) + ' · ' if context.span else ''}{prose(context.description)}: "
        f"`requires_grad` {_answer(context.requires_grad)}, `is_leaf` {_answer(context.is_leaf)}"
        for context in facts.contexts
    ]
    return [
        " · ".join([name, *_description(facts)]),
        "  \n".join(answers),
        _list("Depends on how the line is reached", contexts),
        # VS Code cuts a card off at about twelve lines, so the heading is spared where the list is alone.
        _list("Why", reasons) if contexts else _bullets(reasons),
        _list("Assumes", [prose(assumption) for assumption in facts.assumes]),
    ]


def _description(facts: TensorFacts) -> list[str]:
    state = kind(facts)
    if state in ("untracked", "leaf", "non-leaf"):
        state += " tensor"
    elif not state.endswith("parameter"):
        state = "parameter" if facts.is_parameter else "tensor"
    shape = None
    if facts.shape is not None:
        sizes = " × ".join("?" if size is None else str(size) for size in facts.shape)  # noqa: RUF001
        shape = f"shape {sizes}" if sizes else "scalar"
    return [f"**{state}**", *(escaped(part) for part in (facts.dtype, shape, facts.device) if part)]


def _answer(answer: Answer) -> str:
    return "*unknown*" if answer is None else f"**{answer}**"


def _why_leaf(facts: TensorFacts) -> str:
    if facts.is_leaf is False:
        return ": it is computed from a tensor that requires grad"
    if facts.is_leaf is not True:
        return ""
    if facts.requires_grad is False:
        return ": a tensor that does not require grad always is"
    return ": no tracked operation made it"


def _grad_fn(facts: TensorFacts) -> str:
    if facts.grad_fn:
        return f"**{escaped(facts.grad_fn)}**"
    if facts.is_leaf is True:
        return "**None**"
    return "**is set**; its name is not certain" if facts.is_leaf is False else _answer(facts.is_leaf)


def _grad(facts: TensorFacts) -> str:
    if facts.grad is GradPresence.SET:
        if facts.keeps_grad is None:
            return "**is set** here"
        return f"**is set** here, and backward {'adds to it' if facts.keeps_grad else 'leaves it alone'}"
    if facts.requires_grad is False:
        return "**is not filled** by backward: it does not require grad"
    if facts.keeps_grad is False:
        advice = ", unless `retain_grad()` is called" if facts.is_leaf is False else ""
        return f"**is not filled** by backward{advice}"
    if facts.reached is False:
        return "**is not filled**: no `backward()` in the program reaches it"
    if facts.keeps_grad is None:
        return "is filled by backward only for a leaf that requires grad, or after `retain_grad()`"
    now = "; it is still `None` here" if facts.grad is GradPresence.NONE else ""
    return f"**is filled** by {'backward' if facts.reached else 'a backward that reaches it'}{now}"


def _numpy(facts: TensorFacts) -> str:
    on_gpu = (facts.device or "").startswith("cuda")
    if facts.requires_grad is False:
        return "**needs no** `.detach()`" + (", but `.cpu()` first" if on_gpu else "")
    calls = "`.detach().cpu()`" if on_gpu else "`.detach()`"
    if facts.requires_grad is True:
        return f"**needs** {calls} first, unless grad mode is off"
    return f"needs {calls} first whenever it requires grad"


def _module(name: str, facts: ModuleFacts, link: Linker) -> list[str]:
    registered = len(facts.trainable) + len(facts.frozen) + len(facts.undecided)
    return [
        f"{name} · **{escaped(facts.class_name)}** · {_amount(registered, facts.complete)}",
        _parameters("unregistered, so missing from `parameters()`", facts.unregistered, link),
        _parameters("trainable", facts.trainable, link),
        _parameters("frozen", facts.frozen, link),
        _parameters("that may be trainable or frozen", facts.undecided, link),
    ]


def _optimizer(name: str, facts: OptimizerFacts, link: Linker) -> list[str]:
    return [
        f"{name} · **{escaped(facts.class_name)}** · holds {_amount(len(facts.holds), facts.complete)}",
        _bullets(_by_place(facts.holds, link)),
    ]


def _amount(known: int, complete: bool) -> str:
    if complete:
        return counted(known, "parameter") if known else "no parameters"
    return f"at least {counted(known, 'parameter')}" if known else "parameters that gradsight cannot see"


def _parameters(state: str, parameters: Sequence[NamedParameter], link: Linker) -> str:
    return _list(f"{len(parameters)} {state}", _by_place(parameters, link))


def _by_place(parameters: Sequence[NamedParameter], link: Linker) -> list[str]:
    lines: dict[tuple[str, int, int], list[NamedParameter]] = {}
    for parameter in sorted(parameters, key=lambda parameter: parameter.span):
        lines.setdefault((parameter.span.path, parameter.span.cell, parameter.span.line), []).append(
            parameter
        )
    groups = list(lines.values())
    rows = [
        f"{link(made[0].span)} · {listed([code(parameter.name) for parameter in made], _WIDTH_OF_NAMES)}"
        for made in groups[:_MOST_PLACES]
    ]
    if rest := sum(map(len, groups[_MOST_PLACES:])):
        rows.append(f"and {rest} more")
    return rows


def _list(heading: str, items: Sequence[str]) -> str:
    return f"**{heading}**\n{_bullets(items)}" if items else ""


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
