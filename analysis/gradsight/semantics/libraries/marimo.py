"""What marimo's cells call. The cells themselves are put in order before the run: see `source/marimo.py`."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import Value
from gradsight.semantics.host import Arguments, Host, unknown
from gradsight.semantics.libraries.progress import BAR
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.registry import function, new_instance, package

# They show what they are given. A control among them has a number, a flag or text as its value.
_DISPLAYS: Final = """
    md plain plain_text as_html Html hstack vstack accordion callout center left right stat tree json inspect
    image audio video mermaid sidebar stop output mpl status.spinner status.toast
    ui.slider ui.range_slider ui.number ui.checkbox ui.switch ui.run_button ui.text ui.text_area
""".split()


@package(*(f"marimo.{name}" for name in _DISPLAYS))
def _display(cx: Host, name: str, arguments: Arguments) -> Value:
    return report_result(cx, name, arguments.values())


@function("marimo.status.progress_bar")
def _bar(cx: Host, arguments: Arguments) -> Value:
    return new_instance(cx, BAR, iterable=arguments.get(0, "collection") or unknown(cx))
