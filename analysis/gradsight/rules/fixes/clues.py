"""What a proposer starts from and what it gives."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gradsight.results.findings import Finding, Fix
from gradsight.results.witness import NoError, Witness
from gradsight.rules.editing.nodes import Kind, SyntaxNode


@dataclass(frozen=True, slots=True)
class Clues:
    """A finding, with the syntax at its places."""

    finding: Finding
    place: SyntaxNode
    related: tuple[SyntaxNode, ...]  # the root cause first

    @property
    def cause(self) -> SyntaxNode:
        return self.related[0] if self.related else self.place

    @property
    def spots(self) -> tuple[SyntaxNode, ...]:
        return (*self.related, self.place)

    @property
    def raises(self) -> bool:
        return bool(self.finding.phrase)

    @property
    def variant(self) -> str:
        return self.finding.variant

    @property
    def no_error(self) -> NoError:
        return NoError(self.place.span)

    def statements(self, kind: Kind = ast.stmt) -> list[SyntaxNode]:
        return [one for one in dict.fromkeys(spot.statement for spot in self.spots) if one.is_a(kind)]

    def calls(self, *names: str) -> list[SyntaxNode]:
        """In the simple statements and block headers that the finding points at, its own place first."""
        found = []
        for spot in (self.place, *self.related):
            found += [call for call in spot.statement.calls(*names) if call.statement == spot.statement]
        return list(dict.fromkeys(found))

    def or_error(self, silent: Witness | None) -> Witness | None:
        """The witness of an error is that it is gone."""
        return self.no_error if self.raises else silent


Candidates = Iterable[Fix | None]
Proposal = tuple[Witness | None, Candidates]
Proposer = Callable[[Clues], Proposal]
