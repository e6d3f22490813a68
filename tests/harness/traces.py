"""The traces that rules are given for a program."""

from unittest.mock import patch

from gradsight.engine import entry
from gradsight.engine.reports import Detail
from tests.harness.program import analyse


def top_level_trace(source):
    traces, freeze = [], entry.freeze
    with patch.object(entry, "freeze", lambda *log: traces.append(freeze(*log)) or traces[-1]):
        analyse(source, Detail.ASSIGNMENTS)
    return traces[0]
