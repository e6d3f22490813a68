"""Suppression comments and baselines."""

import json

import pytest

from tests.cli.project import BUG, BUG_LINE, CALLER, CAUSE_LINE, CLEAN, HELPER, RULE, notebook


def commented(line, comment, text=BUG):
    lines = text.split("\n")
    lines[line - 1] += f"  {comment}"
    return "\n".join(lines)


def test_comments_silence_a_finding(project):
    project.write(
        {
            "place.py": commented(BUG_LINE, f"# gradsight: ignore[{RULE}]"),
            "cause.py": commented(CAUSE_LINE, f"# gradsight: ignore[{RULE}] it is meant"),
            "bare.py": commented(BUG_LINE, "# noqa: T201  #gradsight:ignore"),
            "file.py": f"# gradsight: ignore-file[{RULE}]\n{BUG}",
            "everything.py": f"{BUG}# gradsight: ignore-file\n(\n",
            "caller.py": CALLER,
            "helper.py": commented(2, f"# gradsight: ignore[{RULE}]", HELPER),
            "n.ipynb": notebook("", commented(BUG_LINE, "# gradsight: ignore")),
        }
    )
    assert project.found() == []
    assert project.found("helper.py") == []


def test_what_silences_nothing(project):
    project.write(
        {
            "cell.ipynb": notebook(commented(BUG_LINE, "# gradsight: ignore", CLEAN), BUG),
            "string.py": commented(BUG_LINE, "; '# gradsight: ignore'"),
            "typo.py": commented(BUG_LINE, f"# gradsight: ignore[{RULE[:-1]}]"),
            "waived.py": f"x = 1  # gradsight: ignore[{RULE}, unused-suppression]\n",
        }
    )
    rows = project.rows()
    assert [(row["path"], row["rule"], row["severity"]) for row in rows] == [
        ("cell.ipynb", "unused-suppression", "hint"),
        ("cell.ipynb", RULE, "warning"),
        ("string.py", RULE, "warning"),
        ("typo.py", RULE, "warning"),
        ("typo.py", "unused-suppression", "hint"),
    ]
    assert f"did you mean `{RULE}`?" in rows[-1]["message"]


def test_a_comment_for_a_rule_that_is_off_is_not_unused(project):
    project.write({"a.py": commented(BUG_LINE, f"# gradsight: ignore[{RULE}]")})
    assert project.found("--ignore", RULE) == []


def test_a_baseline_survives_moves_and_lets_new_findings_through(project):
    project.write({"src/a.py": BUG})
    assert project.run("check", "--baseline", "known.json", "--write-baseline").returncode == 0
    stored = json.loads((project.root / "known.json").read_text())
    assert stored["version"] == 1
    assert stored["findings"] == [{"path": "src/a.py", "rule": RULE, "code": "print(trial.grad)", "count": 1}]

    project.write({"src/a.py": "\nif True:\n  " + commented(BUG_LINE, "# later").replace("\n", "\n  ")})
    done = project.run("check", "--baseline", "../known.json", cwd="src")
    assert (done.returncode, done.stdout) == (0, "Checked 1 file: no findings. The baseline hides 1.\n")

    project.write({"src/a.py": BUG + BUG, "src/b.py": BUG, "gradsight.toml": 'baseline = "known.json"'})
    assert project.found() == [("src/a.py", 2 * BUG_LINE, RULE), ("src/b.py", BUG_LINE, RULE)]


def test_a_clean_full_run_means_a_clean_run_on_each_file(project):
    """A full run shows one root cause once, and a run on the other caller shows it there."""
    project.write({"helper.py": HELPER, "a.py": CALLER, "b.py": CALLER})
    assert project.flagged() == ["a.py"]
    project.run("check", "--write-baseline")
    assert project.found("b.py", "--baseline", "gradsight-baseline.json") == []

    silenced = commented(BUG_LINE + 1, "# gradsight: ignore", CALLER)
    assert project.write({"a.py": silenced}).flagged() == ["b.py"]
    assert project.write({"b.py": silenced}).flagged() == []


def test_writing_for_some_files_keeps_the_others(project):
    project.write({"a.py": BUG, "b.py": BUG, "c.py": BUG}).run("check", "--write-baseline")
    (project.root / "c.py").unlink()
    project.write({"a.py": CLEAN}).run("check", "--write-baseline", "a.py")
    stored = json.loads((project.root / "gradsight-baseline.json").read_text())
    assert [entry["path"] for entry in stored["findings"]] == ["b.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "mine"}', "not a gradsight baseline"),
        ('{"format": "gradsight-baseline", "version": 2}', "has version 2"),
        ('{"format": "gradsight-baseline", "version": 1, "findings": [3]}', "finding 1 must be an object"),
    ],
)
def test_another_file_is_neither_read_nor_overwritten(project, text, message):
    project.write({"a.py": "", "other.json": text})
    assert message in project.refusal("check", "--baseline", "other.json")
    assert message in project.refusal("check", "--baseline", "other.json", "--write-baseline")
    assert (project.root / "other.json").read_text() == text


def test_a_missing_baseline(project):
    assert "--write-baseline" in project.write({"a.py": ""}).refusal("check", "--baseline", "gone.json")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"count": 1', '"count": NaN', "`count` of finding 1 must be a whole number, and is NaN"),
        ('"path"', '"file"', "`path` of finding 1 must be text, and is missing"),
        ('"version": 1', '"version": "1"', 'has version "1", and this gradsight reads version 1'),
        ("    {", "<<<<<<< HEAD\n    {", "merge conflict markers"),
    ],
)
def test_a_damaged_baseline_names_the_damage(project, old, new, message):
    project.write({"a.py": BUG}).run("check", "--baseline", "known.json", "--write-baseline")
    project.write({"known.json": (project.root / "known.json").read_text().replace(old, new)})
    assert message in project.refusal("check", "--baseline", "known.json")
