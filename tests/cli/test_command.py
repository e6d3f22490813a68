"""Exit status, wrong use, and the options that are not about settings."""

import json
import os
import signal
import subprocess

import pytest

from gradsight import __version__
from tests.cli.project import BUG, BUG_LINE, CLEAN, RULE, notebook

# As `sitecustomize`, this runs at the start of the command and of each of its workers.
CRASHING = """\
import os
from gradsight.engine import entry

real = entry.analyse_entry

def analyse_entry(path, *rest):
    if path.endswith("raises.py"):
        raise KeyError("planted")
    if path.endswith("dies.py"):
        os._exit(9)
    return real(path, *rest)

entry.analyse_entry = analyse_entry
"""


def test_exit_status(project):
    project.write({"bug.py": BUG, "clean.py": CLEAN, "hint.py": "x = 1  # gradsight: ignore\n"})
    assert project.run("check").returncode == 1
    assert project.run("check", "--exit-zero").returncode == 0
    done = project.run("check", "clean.py", "--no-cache", "hint.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("Checked 2 files: 1 hint.\n")


def test_version(project):
    assert project.run("--version").stdout == f"gradsight {__version__}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check gone.py", "no such file or folder: gone.py"),
        ("check --selct x", "did you mean `--select`?"),
        ("chek", "did you mean `check`?"),
        ("check --select syntax-eror", "did you mean `syntax-error`?"),
        ("check --output-format yaml", "invalid choice"),
        ("check --jobs 0", "above 0"),
        ("check --python nowhere/python", "no such interpreter"),
        ("check --config gone.toml", "no such file"),
        ("check --statistics --output-format sarif", "--statistics needs"),
        ("check - a.py", "standard input"),
        ("check -o a.py", "in place of a program"),
        ("explain gone.py:3", "no such file or folder: gone.py"),
        ("explain a.py:99", "no such line"),
        ("rule syntax-eror", "did you mean `syntax-error`?"),
    ],
)
def test_wrong_use_is_one_line(project, words, message):
    assert message in project.write({"a.py": CLEAN}).refusal(*words.split())
    assert (project.root / "a.py").read_text() == CLEAN


@pytest.mark.parametrize(("jobs", "bad"), [("1", ["raises.py"]), ("2", ["dies.py", "raises.py"])])
def test_a_crash_names_its_file_and_spares_the_rest(project, jobs, bad):
    project.write({"plant/sitecustomize.py": CRASHING, "z.py": BUG, **dict.fromkeys(bad, CLEAN)})
    words = ("check", "--output-format", "json", "--jobs", jobs, "--exit-zero")
    done = project.run(*words, PYTHONPATH=str(project.root / "plant"), GRADSIGHT_RAISE="")
    assert done.returncode == 2
    assert [row["path"] for row in json.loads(done.stdout)] == ["z.py"]
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == [
        f"internal error on {name}" for name in bad
    ]


def test_a_crash_can_be_made_to_raise(project):
    project.write({"plant/sitecustomize.py": CRASHING, "raises.py": CLEAN})
    with pytest.raises(AssertionError, match="KeyError: 'planted'"):
        project.run("check", PYTHONPATH=str(project.root / "plant"))


def test_standard_input_stands_for_a_file(project):
    project.write({"a.py": CLEAN})
    assert project.found("-", "--stdin-filename", "a.py", stdin=BUG) == [("a.py", BUG_LINE, RULE)]
    assert project.found("a.py") == []
    assert project.found("-", stdin=BUG) == [("-", BUG_LINE, RULE)]
    assert project.rows("--stdin-filename", "new.ipynb", stdin=notebook("", BUG))[0]["cell"] == 2
    assert project.found("-", stdin="\0") == [("-", 1, "unreadable-file")]


def test_output_file_and_statistics(project):
    project.write({"a.py": BUG, "b.py": BUG, "c.py": "x = (\n"})
    done = project.run("check", "--statistics", "--output-format", "json", "--output-file", "out/counts.json")
    assert (done.returncode, done.stdout) == (1, "")
    assert json.loads((project.root / "out/counts.json").read_text()) == [
        {"rule": RULE, "severity": "warning", "count": 2},
        {"rule": "syntax-error", "severity": "error", "count": 1},
    ]
    assert project.run("check", "--statistics").stdout.split()[:3] == ["2", "warning", RULE]


def test_a_closed_pipe_is_quiet(project):
    reader, writer = os.pipe()
    os.close(reader)
    with project.write({"a.py": BUG}).start("check", stdout=writer, stderr=subprocess.PIPE) as process:
        os.close(writer)
        assert process.communicate()[1] == b""
    assert process.returncode == 1


def test_watch_follows_changes_until_interrupted(project):
    project.write({"a.py": CLEAN})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell makes its background jobs ignore Ctrl-C, and children inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with project.start("check", "--watch", "--output-format", "concise", **pipes) as process:
        signal.signal(signal.SIGINT, inherited)

        def change(name, text):
            project.write({"staged": text})
            (project.root / "staged").replace(project.root / name)
            return next_run()

        def next_run():
            lines = []
            while not (line := process.stdout.readline()).startswith("Watching"):
                assert line, lines
                lines.append(line)
            return "".join(lines)

        try:
            assert next_run() == "Checked 1 file: no findings.\n"
            assert change("a.py", BUG + "\n").endswith("Checked 1 file: 1 warning.\n")
            assert change("b.py", BUG).endswith("Checked 2 files: 2 warnings.\n")
            assert "unknown key" in change("gradsight.toml", "ignor = []\n")
            assert change("gradsight.toml", f"ignore = ['{RULE}']\n") == "Checked 2 files: no findings.\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.read() == ""
            assert process.wait() == 130
        finally:
            process.kill()


def test_one_small_script_needs_no_slow_import(project):
    done = project.write({"a.py": BUG}).run("check", "a.py", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "gradsight" in imported
    assert not imported & {"torch", "pygls", "lsprotocol", "jedi", "multiprocessing", "rich"}


def test_check_runs_none_of_the_code(project):
    project.write({"a.py": "import b\n" + BUG, "b.py": "open('ran', 'w')\n"})
    assert project.flagged() == ["a.py"]
    assert not (project.root / "ran").exists()


def test_rule_lists_and_explains(project):
    rules = {row["name"]: row for row in project.rows(verb="rule")}
    assert {RULE, "syntax-error", "unused-suppression"} <= rules.keys()
    listing = project.run("rule").stdout
    assert all(name in listing for name in rules)
    assert rules[RULE]["doc"].strip() in project.run("rule", RULE).stdout
