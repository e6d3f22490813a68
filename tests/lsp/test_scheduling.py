"""What the server asks of its worker, which here answers only when a test says so."""

import asyncio
import itertools
from concurrent.futures import Future

from lsprotocol import types

from gradsight.results.findings import Finding, Label, Severity
from gradsight.source.spans import Span
from gradsight_server.lsp.analyses import Analyses
from gradsight_server.lsp.documents import Documents
from gradsight_server.lsp.preferences import Preferences
from gradsight_server.lsp.requests import FileResults


class Scene:
    """Stands in for the worker and the editor's settings."""

    def __init__(self, folder):
        self.requests = asyncio.Queue()
        self.documents, self.uri = Documents(), (folder / "a.py").as_uri()
        self.path = self.write("x = 1\n")
        self.analyses = Analyses(self, self.documents, self)

    def write(self, text):
        return self.documents.open(types.TextDocumentItem(self.uri, "python", 1, text))

    def submit(self, state, request, *, urgent=False, on_early=None):
        future = Future()
        future.answer_early = on_early
        self.requests.put_nowait((request.func.__name__, future))
        return future

    async def of(self, file):
        return Preferences()

    async def next_request(self, expected):
        name, future = await asyncio.wait_for(self.requests.get(), 30)
        assert name == expected
        return future


def test_a_save_lets_the_analysis_finish_and_an_edit_stops_it(tmp_path):
    async def play():
        scene = Scene(tmp_path)
        report = asyncio.create_task(scene.analyses.report(scene.path, urgent=True))
        before_save = await scene.next_request("analyse_file")
        scene.analyses.invalidate(debounce=False, cancel=False)
        assert not before_save.done()
        before_save.set_result(FileResults(problem="from before the save"))
        after_save = await scene.next_request("analyse_file")
        scene.analyses.invalidate(debounce=True)
        assert after_save.done()
        (await scene.next_request("analyse_file")).set_result(FileResults(problem="fresh"))
        assert (await report).results.problem == "fresh"

    asyncio.run(play())


def test_a_second_hover_does_not_wait_for_a_long_analysis(tmp_path):
    async def play():
        scene = Scene(tmp_path)
        first = asyncio.create_task(scene.analyses.quick_hover(scene.path, (0, 1)))
        (await scene.next_request("quick_hover")).set_result(FileResults())
        await first
        second = asyncio.create_task(scene.analyses.quick_hover(scene.path, (0, 2)))
        whole = await scene.next_request("analyse_file")
        (await scene.next_request("quick_hover")).set_result(FileResults(problem="one line"))
        assert (await second).results.problem == "one line"
        assert not whole.done()

    asyncio.run(play())


def results(rules, has_all=True, path="closed.py"):
    """A finding for each letter, on lines of their own."""
    places = (Label(Span(path, 0, line, 1, line, 2), "") for line in itertools.count(1))
    findings = (Finding(rule, Severity.ERROR, "", next(places), "") for rule in rules)
    return FileResults(findings=tuple(findings), has_every_first_run=has_all)


async def shown_first(scene, early, whole):
    """If `whole` is None, an edit cuts the analysis short."""
    scene.analyses.invalidate(debounce=False)
    first = asyncio.create_task(scene.analyses.report(scene.path, urgent=True, even_early=True))
    request = await scene.next_request("analyse_file")
    request.answer_early(early)
    for _ in range(10):
        await asyncio.sleep(0)
    if whole is not None:
        request.set_result(whole)
        await scene.analyses.report(scene.path, urgent=True)
    return (await first).results.findings


def test_early_findings_show_only_if_they_have_changed_and_those_of_later_runs_stay(tmp_path):
    async def play():
        scene = Scene(tmp_path)
        for early, whole, expected in [
            (results("a"), results("az"), "a"),
            (results("a"), results("ay"), "ay"),
            (results("", has_all=False), results("az"), "az"),
            (results(""), None, "z"),
            (results("b"), results("bz"), "bz"),
            (results("c", has_all=False), results("bc"), "cbz"),
        ]:
            assert "".join(finding.rule for finding in await shown_first(scene, early, whole)) == expected

    asyncio.run(play())


def test_a_finding_of_a_later_run_moves_with_its_line_and_goes_if_that_changes(tmp_path):
    async def play():
        scene = Scene(tmp_path)
        scene.write("x = 1\ny = 2\n")
        await shown_first(scene, results(""), results("xy", path=scene.path))
        scene.write("new = 0\n\nx = 1\ny = 3\n")
        shown = await shown_first(scene, results("n", path=scene.path), None)
        assert [(finding.rule, finding.primary.span.line) for finding in shown] == [("n", 1), ("x", 3)]

    asyncio.run(play())
