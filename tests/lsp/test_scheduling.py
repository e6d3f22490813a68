"""What the server asks of its worker, which here answers only when a test says so."""

import asyncio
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
        documents = Documents()
        self.path = documents.open(types.TextDocumentItem((folder / "a.py").as_uri(), "python", 1, "x = 1\n"))
        self.analyses = Analyses(self, documents, self)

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


def test_early_findings_show_only_if_they_have_changed(tmp_path):
    def results(rules, has_all=True):
        place = Label(Span("a.py", 0, 1, 1, 1, 2), "")
        findings = tuple(Finding(rule, Severity.ERROR, "", place, "") for rule in rules)
        return FileResults(findings=findings, has_every_first_run=has_all)

    async def shown_first(scene, early, whole):
        scene.analyses.invalidate(debounce=False)
        first = asyncio.create_task(scene.analyses.report(scene.path, urgent=True, even_early=True))
        request = await scene.next_request("analyse_file")
        request.answer_early(early)
        for _ in range(10):
            await asyncio.sleep(0)
        request.set_result(whole)
        await scene.analyses.report(scene.path, urgent=True)
        return "".join(finding.rule for finding in (await first).results.findings)

    async def play():
        scene = Scene(tmp_path)
        assert await shown_first(scene, results("a"), results("az")) == "a"
        assert await shown_first(scene, results("a"), results("az")) == "az"
        assert await shown_first(scene, results("", has_all=False), results("az")) == "az"
        assert await shown_first(scene, results(""), results("z")) == ""

    asyncio.run(play())
