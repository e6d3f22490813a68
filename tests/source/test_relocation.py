import pytest

from gradsight.source.relocation import relocation
from gradsight.source.spans import Span

OLD = "def f(x):\n    y = g(x, '''a\nb''') + 1\n    return y\n"


def span_of(text, part, cell=0):
    def point(offset):
        lines = text[:offset].split("\n")
        return len(lines), len(lines[-1]) + 1

    start = text.index(part)
    return Span("a.py", cell, *point(start), *point(start + len(part)))


@pytest.mark.parametrize(
    "new",
    [
        "# note\n\n" + OLD,
        OLD.replace("    ", "\t").replace("return y", "return y  # note"),
        OLD.replace("g(x, ", "g(  # note\n        x,\n        "),
        OLD.replace("\n", "\r\n").rstrip(),
    ],
)
@pytest.mark.parametrize("part", ["return y", "'''a\nb''') + 1", "y = g", "f(x)"])
def test_a_place_follows_its_code(new, part):
    assert relocation(OLD, new)(span_of(OLD, part)) == span_of(new.replace("\r", ""), part)


@pytest.mark.parametrize(
    "new",
    [OLD.replace("1", "2"), OLD.replace("    return", "return"), OLD.replace("a\n", "a # b\n"), OLD + "("],
)
def test_nothing_follows_a_change_to_the_code(new):
    assert relocation(OLD, new) is None


def test_a_place_follows_its_cell():
    old, new = ("!ls $HOME 'x", "a = 1"), (None, "!ls $HOME 'x", "# note", "\na = 1")
    assert relocation(old, new)(span_of(old[1], "a", 2)) == span_of(new[3], "a", 4)
    assert relocation(old, old[::-1]) is None
