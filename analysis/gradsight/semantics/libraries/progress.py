"""Progress bars, which give the items of what they wrap."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import NONE, Instance, Kind, Value, external
from gradsight.semantics.host import Arguments, Host, counter, invoke, unknown
from gradsight.semantics.registry import declare_class, function, method, new_instance

BAR: Final = declare_class("tqdm.tqdm")


@function("tqdm.tqdm", "tqdm.tqdm.tqdm", "tqdm.tqdm_notebook", "rich.progress.track")
def _bar(cx: Host, arguments: Arguments) -> Value:
    iterable = arguments.get(0, "iterable") or arguments.get(None, "sequence")
    return new_instance(cx, BAR, iterable=iterable or unknown(cx))


@function("tqdm.trange")
def _counting_bar(cx: Host, arguments: Arguments) -> Value:
    return new_instance(cx, BAR, iterable=invoke(cx, external("range"), *arguments.positional))


method(Instance, BAR, "__iter__")(lambda cx, bar, _: bar.slots["iterable"])
method(Instance, BAR, "__enter__")(lambda cx, bar, _: bar)
method(Instance, BAR, "__exit__")(lambda *_: NONE)
method(Instance, BAR, "__len__")(lambda cx, *_: counter(cx, 0))
method(Instance, BAR, "__getattr__")(lambda cx, *_: unknown(cx, kind=Kind.PLAIN))
function("tqdm.write", "tqdm.tqdm.write")(lambda *_: NONE)
