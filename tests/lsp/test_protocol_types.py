"""The server's quicker ways with lsprotocol must give what the libraries' own ways give."""

import json
import subprocess
import sys

import pytest
from lsprotocol import types
from pygls.capabilities import get_capability
from pygls.protocol import default_converter

from gradsight_server.lsp.conversion import create_converter
from tests.lsp.editor import CAPABILITIES

DESCRIBE = """
import attrs, json, sys
if sys.argv[1] == "deferred":
    from gradsight_server.lsp.deferred_types import import_lsprotocol
    import_lsprotocol()
from lsprotocol import converters, types
converters.get_converter()
classes = [c for c in types.ALL_TYPES_MAP.values() if "__attrs_attrs__" in getattr(c, "__dict__", ())]
built = sum(isinstance(vars(each)["__attrs_attrs__"], tuple) for each in classes)
assert types.Position(1, 2) < types.Position(2, 1)
assert types.Command("a", "b") == types.Command(title="a", command="b") != types.Command("a", "c")
fields = {
    each.__name__: [(f.name, str(f.type), repr(f.default), f.validator is None) for f in attrs.fields(each)]
    for each in classes
}
print(json.dumps([built, fields]))
"""
HERE = types.Range(types.Position(0, 0), types.Position(1, 2))
MESSAGES = [
    types.HoverResponse(1, None),
    types.HoverResponse(1, types.Hover(types.MarkupContent(types.MarkupKind.Markdown, ""), HERE)),
    types.PublishDiagnosticsNotification(
        types.PublishDiagnosticsParams("a", [types.Diagnostic(HERE, "", types.DiagnosticSeverity.Hint)], 0)
    ),
    types.RelatedFullDocumentDiagnosticReport([]),
    types.TextDocumentEdit(
        types.OptionalVersionedTextDocumentIdentifier("a", None), [types.TextEdit(HERE, "")]
    ),
    types.CodeAction("a", is_preferred=False, command=types.Command("a", "b", arguments=[{"at": HERE}])),
    types.WorkDoneProgressEnd(),
    types.ResponseErrorMessage(1, types.ResponseError(-1, "no")),
    types.CallHierarchyOutgoingCallsResponse(1, []),
]


def test_few_classes_are_built_at_first_and_each_comes_out_as_usual():
    (all_built, usual), (few_built, deferred) = (
        json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE, way]))
        for way in ("usual", "deferred")
    )
    assert deferred == usual
    assert few_built < 10 < 500 < all_built


@pytest.mark.parametrize("message", MESSAGES, ids=lambda message: type(message).__name__)
def test_messages_are_written_as_pygls_writes_them(message):
    def written(converter):
        return json.dumps(message, default=converter.unstructure, sort_keys=True)

    assert written(create_converter()) == written(default_converter())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("workspace.did_change_watched_files.dynamic_registration", True),
        ("workspace.diagnostics.refresh_support", None),
        ("general.position_encodings", ["utf-8", "utf-16"]),
        ("text_document.synchronization.will_save", False),
        ("text_document.rename", None),
    ],
)
def test_capabilities_are_read_as_pygls_reads_them(name, value):
    declared = CAPABILITIES | {
        "general": {"positionEncodings": ["utf-8", "utf-16"]},
        "textDocument": {"synchronization": {"willSave": False}, "diagnostic": {}},
    }
    for converter in (create_converter(), default_converter()):
        capabilities = converter.structure(declared, types.ClientCapabilities)
        assert json.dumps(get_capability(capabilities, name)) == json.dumps(value)
        assert capabilities.text_document.diagnostic  # declared, although it is empty
