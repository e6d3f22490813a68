"""However a result was come by, it is the same."""

import json
import random
from pathlib import Path

import pytest

from gradsight.engine.reports import Detail, EngineOptions, EntryReport
from gradsight.project.settings import Options
from gradsight.results.cancellation import Cancelled
from gradsight.workspace.jobs import Job, Result, run_job
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.serialisation import from_json, to_json
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import BUG, CALLER, CLEAN, HELPER, RULE, Project, notebook

SAME = HELPER.replace(".clone()", "")
VERSIONS = {  # None: the file is absent
    "helper.py": [HELPER, SAME, "from deep import prepare\n", "\n" + HELPER, HELPER + "(\n", None],
    "helper/__init__.py": [HELPER, SAME, None, None, None],
    "deep.py": [HELPER, SAME, HELPER.rstrip() + "  # gradsight: ignore\n", b"\0", None],
    "train.py": [CALLER, CALLER + BUG, CLEAN],
    "run/train.py": [CALLER, None],
    "run/helper.py": [HELPER, SAME, None],
    "n.ipynb": [notebook(CALLER), notebook("", CALLER), "{", None],
    "gradsight.toml": ["", 'devices = ["cpu"]', 'source-roots = ["."]', f'severity.{RULE} = "error"'],
}


def put(project, name, version):
    if version is None:
        (project.root / name).unlink(missing_ok=True)
    else:
        project.write({name: version})


@pytest.mark.parametrize("seed", range(3))
def test_cached_uncached_serial_and_parallel_agree_after_random_edits(tmp_path, seed):
    chance, project, memory = random.Random(seed), Project(tmp_path), MemoryCache()
    for name, versions in VERSIONS.items():
        put(project, name, versions[0])
    seen = set()
    for step in range(16):
        name = chance.choice(list(VERSIONS))
        put(project, name, chance.choice(VERSIONS[name]))
        paths = [chance.choice([tmp_path, tmp_path, *sorted(tmp_path.rglob("*.py"))])]
        expected = Workspace(Options(raise_crashes=True)).analyse(paths)
        assert Workspace(Options(cache=True, jobs=2 if step % 8 == 0 else 1)).analyse(paths) == expected
        assert Workspace(Options(cache=True)).analyse(paths) == expected
        assert Workspace(memory=memory).analyse(paths) == expected
        if step % 8 == 7:
            assert Workspace(Options(jobs=2)).analyse(paths) == expected
        seen.add(expected.findings)
    assert len(seen) > 3


def test_unsaved_text_counts_everywhere_and_is_never_stored(tmp_path):
    Project(tmp_path).write({"gradsight.toml": "", "helper.py": SAME, "train.py": ""})
    helper, untitled = str(tmp_path / "helper.py"), str(tmp_path / "untitled")
    sources = MemoryCache().sources({helper: HELPER, untitled: (None, CALLER)})
    analysis = Workspace(Options(cache=True, cache_folder=str(tmp_path / "cache")), sources).analyse([helper])
    assert [(finding.primary.span.path, finding.primary.span.cell) for finding in analysis.findings] == [
        (untitled, 2)
    ]
    assert analysis.reads >= {helper, untitled} and str(tmp_path / "train.py") not in analysis.reads
    assert not list(tmp_path.glob("cache/*/*"))


def test_a_snapshot_stays_as_it_was_and_the_next_reuses_what_did_not_change(tmp_path):
    project, memory = Project(tmp_path).write({"a.py": BUG, "b.py": BUG}), MemoryCache()
    a, b = str(tmp_path / "a.py"), str(tmp_path / "b.py")
    first = Workspace(memory=memory)
    before = first.analyse([tmp_path])
    project.write({"a.py": CLEAN})
    assert first.analyse([tmp_path]) == before
    second = Workspace(memory=memory)
    assert second.analyse([tmp_path]).findings == before.findings[1:]
    assert second.sources.read(b) is first.sources.read(b)
    assert second.sources.read(a).content == CLEAN


@pytest.mark.parametrize("jobs", [1, 2])
def test_cancelling(tmp_path, jobs):
    Project(tmp_path).write({f"{n}.py": BUG for n in range(4)})
    done = []
    with pytest.raises(Cancelled):
        workspace = Workspace(Options(jobs=jobs), cancelled=lambda: bool(done))
        workspace.analyse([tmp_path], progress=lambda count, total: done.append(count))
    assert 1 <= len(done) <= jobs


def test_a_result_survives_storage(tmp_path):
    path = str(tmp_path / "a.py")
    text = BUG + "net = torch.nn.Linear(1, 1)\nstep = torch.optim.SGD(net.parameters())\n(\n"
    job = Job(path, EngineOptions(detail=Detail.EXPRESSIONS, focus=frozenset({path})))
    result = run_job(job, MemoryCache().sources({path: text}), None, raise_crashes=True)
    assert result.report.findings and result.report.explanations and result.problems
    assert from_json(to_json(result), Result) == result


def test_a_set_is_stored_in_order():
    names = [f"{number:02}.py" for number in range(20)]
    assert json.loads(to_json(EntryReport("a.py", reads=frozenset(names))))["reads"] == names


def test_findings_of_many_kinds_survive_storage():
    programs = sorted((Path(__file__).parents[1] / "programs").glob("*/bug.py"))[::5]
    results = [
        run_job(Job(str(path), EngineOptions()), MemoryCache().sources(), None, True) for path in programs
    ]
    assert len({type(finding.witness) for result in results for finding in result.report.findings}) >= 3
    assert [from_json(to_json(result), Result) for result in results] == results


@pytest.mark.parametrize(
    "text", ['{"subprocess.Popen":["true"]}', '{"jobs.Result":[]}', "[1]", "{}", "[" * 2000], ids=range(5)
)
def test_stored_data_builds_nothing_else(text):
    with pytest.raises(ValueError):
        from_json(text, Result)
