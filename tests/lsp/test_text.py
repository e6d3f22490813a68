"""Positions and incremental edits, against a reference buffer that counts in the client's own units."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol import types

from gradsight_server.lsp.text import Text

UNITS = {
    "utf-8": lambda character: len(character.encode()),
    "utf-16": lambda character: 2 if ord(character) > 0xFFFF else 1,
    "utf-32": lambda character: 1,
}
PIECES = ["a", " ", "\t", "é", "€", "🔥", "\n", "\r\n", "\r", "\f", "\v", "\x1c", "\x85", "\u2028"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def cursor_positions(buffer: str, encoding: str) -> dict[int, types.Position]:
    """Every offset where a cursor can stand, with the position that an editor gives it."""
    positions = {0: types.Position(0, 0)}
    line = units = 0
    for offset, character in enumerate(buffer, 1):
        if buffer[offset - 1 : offset + 1] == "\r\n":
            continue
        line, units = (line + 1, 0) if character in "\r\n" else (line, units + UNITS[encoding](character))
        positions[offset] = types.Position(line, units)
    return positions


@pytest.mark.parametrize("encoding", UNITS)
@seeded
@given(buffer=texts, data=st.data())
def test_random_edits_match_a_reference_buffer(encoding, buffer, data):
    text = Text(buffer, encoding)
    changes = []
    for inserted in data.draw(st.lists(texts, min_size=1, max_size=5)):
        positions = cursor_positions(buffer, encoding)
        start, end = sorted(data.draw(st.sampled_from(sorted(positions))) for _ in range(2))
        changes.append(
            types.TextDocumentContentChangePartial(types.Range(positions[start], positions[end]), inserted)
        )
        buffer = buffer[:start] + inserted + buffer[end:]
    assert text.edited(changes).content == buffer


@pytest.mark.parametrize("encoding", UNITS)
@seeded
@given(buffer=texts)
def test_positions_survive_the_round_trip(encoding, buffer):
    text = Text(buffer, encoding)
    for position in cursor_positions(buffer, encoding).values():
        assert text.position(*text.locate(position)) == position


def test_a_position_past_an_end_means_that_end():
    def insert(line, character):
        at = types.Position(line, character)
        return Text("é\r\nb", "utf-8").edited(
            [types.TextDocumentContentChangePartial(types.Range(at, at), "!")]
        )

    assert insert(0, 99).content == "é!\r\nb"
    assert insert(7, 0).content == "é\r\nb!"


def test_a_change_without_a_range_replaces_everything():
    assert (
        Text("old", "utf-16").edited([types.TextDocumentContentChangeWholeDocument("new")]).content == "new"
    )
