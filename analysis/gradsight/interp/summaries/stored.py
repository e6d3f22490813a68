"""Summaries of calls into installed code, such as a model's constructor, that outlast the run.

Such a call is followed apart, by an interpreter that has seen nothing else, and the program always gets
a copy of what it made. So the result is the same whether or not the summary was stored before.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

from gradsight.domain.events import Event
from gradsight.domain.graph import Node
from gradsight.domain.points import LoopPass, Mode, PathCondition, Site
from gradsight.domain.sizes import is_too_large
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import TRUTH, Class, Function, Value
from gradsight.interp.context import Context
from gradsight.interp.scopes import module_attribute
from gradsight.interp.summaries.duplication import NotReusable
from gradsight.interp.summaries.effects import changes_since
from gradsight.interp.summaries.encoding import FIRST_TIME, Definition, Encoded, encode
from gradsight.interp.summaries.plain_arguments import NotPlain, PlainArguments
from gradsight.interp.summaries.recording import note_unknown_calls
from gradsight.resolve.installed import InstalledTypes
from gradsight.semantics.host import DEFAULT_DEVICE, DEFAULT_DTYPE, MODE, Arguments, Module, mode_of
from gradsight.trace.options import Option

Follow = Callable[[Context, Arguments], Value | None]  # gives None if the call had to be undone

_LEAST_STEPS: Final = 150  # a shorter call is as quick to follow as to copy
_DEFAULTS: Final = (DEFAULT_DTYPE, DEFAULT_DEVICE)


class Effects(NamedTuple):
    result: Value | None = None  # None if the call was undone
    duration: int = 0
    events: tuple[Event, ...] = ()
    parameters: tuple[Tensor, ...] = ()
    escaped: tuple[Node, ...] = ()
    unknown_calls: tuple[tuple[str, Site], ...] = ()
    options_tested: tuple[Option, ...] = ()
    selectors: tuple[Option, ...] = ()


def _surroundings(cx: Context) -> list[object]:
    return [cx.site, cx.activation.frame, mode_of(cx), cx.path_condition or object(), cx.loop or object()]


def _name_of(cx: Context, definition: Definition) -> tuple[str, str]:
    scope = cx.program.modules.get(definition.site.file.path) if definition.site else None
    if scope is None or not scope.file.is_installed or scope.slots.get(definition.name) is not definition:
        raise NotReusable
    return scope.slots["__name__"].value, definition.name


class _Call:
    """With all that decides how it is followed. Raises `NotPlain`."""

    def __init__(self, cx: Context, name: str, arguments: Arguments) -> None:
        self.cx, self.plain, mode = cx, PlainArguments(), mode_of(cx)
        is_in_forward = any(frame.method == "forward" for frame in cx.activation.frame.chain())
        if arguments.open or is_in_forward or not mode.records or is_too_large(cx, arguments.values()):
            raise NotPlain
        copy = self.plain.copy
        keywords = {keyword: copy(value) for keyword, value in arguments.keywords.items()}
        self.arguments = Arguments(list(map(copy, arguments.positional)), keywords)
        self.cuda, self.defaults = copy(cx.cuda), {key: copy(cx.world.slots[key]) for key in _DEFAULTS}
        self.mode = Mode(autocast=mode.autocast, assumed=mode.assumed)
        blocks = cx.catching, cx.handlers, cx.loop is None, cx.path_condition is None
        circumstances = mode.autocast, mode.assumed, blocks, cx.program.policy.is_program
        self.key = repr((name, list(keywords), self.plain.description, circumstances))

    def _interpreter(self, installed: InstalledTypes) -> Context:
        cx, apart = self.cx, self.cx.apart(installed)
        apart.clock, apart.cuda, apart.catching, apart.handlers = (
            FIRST_TIME,
            self.cuda,
            cx.catching,
            cx.handlers,
        )
        apart.world.slots.update({MODE: self.mode, **self.defaults})
        site, frame = apart.site, apart.activation.frame
        apart.path_condition = cx.path_condition and PathCondition(site, frame, 0, None)
        apart.loop = cx.loop and LoopPass(site, frame, 0, 0, 0, None)
        return apart

    def summarise(self, follow: Follow, installed: InstalledTypes) -> str:
        """Empty if the call is short, changes its package or arguments, or leaves more than plain objects."""
        apart = self._interpreter(installed)
        given, start = [*_surroundings(apart), *self.plain.copies.values()], apart.heap.checkpoint()
        result, log, effects = follow(apart, self.arguments), apart.log, Effects()
        if result is not None:
            has_changed = any(key is not TRUTH for _, key in changes_since(apart, start))
            if installed.steps < _LEAST_STEPS or has_changed:
                return ""
            if log.dead_ends or log.interruption or log.unlisted or log.torch_version:
                return ""
            effects = Effects(
                result,
                apart.clock - FIRST_TIME,
                tuple(log.since({})),
                tuple(log.parameters),
                tuple(log.escaped_nodes),
                tuple(log.unknown_calls.items()),
                tuple(log.options_tested),
                tuple(apart.options.selectors),
            )
        with suppress(NotReusable):
            return f"{installed.steps} {encode(tuple(effects), given, partial(_name_of, apart))}"
        return ""

    def _definition(self, home: str, name: str) -> Value | None:
        module = self.cx.installed.module(home)
        found = module and module_attribute(self.cx, Module(module), name)
        return found if isinstance(found, Class | Function) else None

    def repeat(self, summary: str) -> Effects | None:
        """None if this run cannot have a class that the summary refers to."""
        cx, (steps, _, text) = self.cx, summary.partition(" ")
        encoded, given = Encoded(text), [*_surroundings(self.cx), *self.plain.copies]
        wanted = encoded.definitions()
        definitions = {place: found for place in wanted if (found := self._definition(*place))}
        if len(definitions) < len(wanted):
            return None
        effects = Effects(*encoded.decode(given, definitions, cx.clock, cx.heap.epoch))
        cx.installed.steps += int(steps)
        cx.clock += effects.duration
        for event in effects.events:
            cx.log.add(event)
        cx.log.parameters += effects.parameters
        cx.log.mark_escaped(effects.escaped)
        note_unknown_calls(cx, dict(effects.unknown_calls))
        cx.log.options_tested.update(effects.options_tested)
        cx.options.selectors.update(effects.selectors)
        return effects


def call_from_summary(cx: Context, name: str, arguments: Arguments, follow: Follow) -> Effects | None:
    """None if the call has to be followed in place."""
    if cx.program.has_called_installed:  # that may have changed the package's settings
        return None
    try:
        call = _Call(cx, name, arguments)
    except NotPlain:
        return None
    summary = cx.installed.summary(call.key, partial(call.summarise, follow))
    return call.repeat(summary) if summary else None
