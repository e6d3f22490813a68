"""Divides a file's definitions without a caller among jobs, so that an edit reruns only those that read it.

Each part starts afresh from the file's top level and plain data, so it gives the same whatever is cached.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from typing import Final

from gradsight.domain.values import Class, Function
from gradsight.engine.reports import Progress
from gradsight.interp.context import Context
from gradsight.source.outline import DEFINITIONS, has_run, own_statements

_LEAST_STEPS: Final = 1000  # a shorter job is mostly overhead
_SETUP_SHARE: Final = 1 / 6  # of a part's steps, at most, for the top level and imports that the next repeats
_MOST_PARTS: Final = 32  # each is looked up through all before it

Place = tuple[int, ...]  # among the file's definitions, and then among those of each function around it


def _places(
    owner: ast.AST, executed: Container[ast.AST], outer: Place = ()
) -> Iterator[tuple[ast.AST, Place]]:
    for number, node in enumerate(one for one in own_statements(owner) if type(one) in DEFINITIONS):
        yield node, (*outer, number)
        if has_run(node, executed):
            yield from _places(node, executed, (*outer, number))


def _family(definition: Function | Class) -> list[Class]:
    """A class and its bases in the file. Relatives stay in one part, where they share their summaries."""
    if not isinstance(definition, Class) or definition.site is None:
        return []
    file = definition.site.file
    return [base for base in definition.mro if type(base) is Class and base.site and base.site.file is file]


class Part:
    """Made before the top level runs."""

    def __init__(self, cx: Context, earlier: Progress) -> None:
        self._cx, self._earlier, self._installed_steps = cx, earlier, earlier.installed_steps
        self._classes: set[Class] = set()  # that it has run
        self._has_left_some = False

    def _places(self) -> dict[ast.AST, Place]:
        program = self._cx.program
        return dict(_places(program.policy.entry.tree, program.executed))

    def _is_full(self) -> bool:
        policy = self._cx.program.policy
        steps = policy.definition_steps + self._cx.installed.steps - self._installed_steps
        is_last = self._earlier.parts + 1 >= _MOST_PARTS
        return not is_last and steps >= max(
            _LEAST_STEPS, (policy.top_level_steps + policy.import_steps) / _SETUP_SHARE
        )

    def resume(self) -> None:
        """After the top level."""
        policy, earlier = self._cx.program.policy, self._earlier
        policy.long_runs = earlier.long_runs
        policy.exceeded.update({(path, number): steps for path, number, steps in earlier.exceeded})
        self._installed_steps = self._cx.installed.steps = max(
            self._cx.installed.steps, earlier.installed_steps
        )

    def selected(self, waiting: list[Function | Class]) -> Iterator[Function | Class]:
        """A function's inner definitions go with it, since no other part need make them."""
        reached, done = self._cx.program.reached, set(self._earlier.reached)
        if done:
            reached.update({node: None for node, place in self._places().items() if place in done})
        places = self._places() if self._has_left_some else {}
        for definition in waiting:
            if definition.site is None or definition.site.node in reached:
                continue
            if not places and self._is_full() and self._classes.isdisjoint(_family(definition)):
                places = self._places()
            if len(places.get(definition.site.node, ())) == 1:
                self._has_left_some = True
            else:
                self._classes.update(_family(definition))
                yield definition

    def progress(self) -> Progress | None:
        """None if no definition is left."""
        if not self._has_left_some:
            return None
        program, earlier = self._cx.program, self._earlier
        reached = {place for node, place in self._places().items() if node in program.reached}
        exceeded = ((*key, steps) for key, steps in program.policy.exceeded.items() if isinstance(key, tuple))
        return Progress(
            earlier.follows_defaults,
            earlier.parts + 1,
            tuple(sorted(reached.union(earlier.reached))),
            tuple(sorted(exceeded)),
            program.policy.long_runs,
            self._cx.installed.steps,
        )
