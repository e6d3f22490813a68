"""PyYAML. Whichever loader the program names, only the safe one runs here."""

from __future__ import annotations

from gradsight.domain.values import NONE, External, Value, options_of
from gradsight.resolve.config_formats import Format
from gradsight.semantics.host import Arguments, Host, given
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.python.files import parse_source
from gradsight.semantics.registry import function, required


@function("yaml.safe_load", "yaml.load", "yaml.full_load", "yaml.unsafe_load")
def _load(cx: Host, arguments: Arguments) -> Value:
    loader = given(arguments.get(1, "Loader"))
    if any(
        type(option) is External and option.name.endswith("BaseLoader")
        for option in options_of(loader or NONE)
    ):
        return report_result(cx, "yaml.load", arguments.values())  # it leaves every value as text
    return parse_source(cx, required(arguments, 0, "stream"), Format.YAML)
