import subprocess

from tests.cli.project import BUG, CALLER, HELPER


def results(project):
    return sorted((project.root / ".gradsight_cache/results").iterdir())


def analysed(project, *words):
    """Whether the run needed the engine."""
    return "gradsight.engine.entry" in project.run("check", *words, PYTHONPROFILEIMPORTTIME="1").stderr


def test_a_second_run_analyses_nothing_until_something_changes(project):
    project.write({"train.py": CALLER, "helper.py": HELPER, "env/lib/python3.11/site-packages/x": ""})
    assert analysed(project, "--no-cache") and not (project.root / ".gradsight_cache").exists()
    assert [analysed(project, "--python", "env") for _ in range(2)] == [True, False]
    assert (project.root / ".gradsight_cache/.gitignore").read_text() == "*\n"
    project.write({"env/lib/python3.11/site-packages/timm-1.0.dist-info/METADATA": ""})
    assert analysed(project, "--python", "env")


def test_a_corrupt_cache_is_rebuilt(project):
    expected = project.write({"a.py": BUG, "b.py": BUG, "c.py": BUG}).rows()
    cut, altered, swapped = files = results(project)
    sound = [path.read_bytes() for path in files]
    cut.write_bytes(sound[0][:200])
    altered.write_bytes(sound[1].replace(b"warning", b"hint"))
    swapped.write_bytes(sound[0])
    assert project.rows() == expected
    assert [path.read_bytes() for path in results(project)] == sound


def test_a_cache_that_cannot_be_written_is_done_without(project):
    done = project.write({"a.py": BUG, ".gradsight_cache": "a file"}).run("check")
    assert (done.returncode, done.stderr) == (1, "")


def test_a_linked_cache_folder_is_not_followed(project):
    project.write({"a.py": BUG, "mine/notes": ""})
    (project.root / ".gradsight_cache").symlink_to("mine")
    assert project.flagged() == ["a.py"]
    assert [path.name for path in (project.root / "mine").iterdir()] == ["notes"]


def test_runs_at_once_agree(project):
    project.write({f"{n}.py": BUG for n in range(12)})
    runs = [project.start("check", "--jobs", "2", stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert outputs == [project.run("check", "--no-cache").stdout] * 2
    assert len(results(project)) == 12 and not analysed(project)
