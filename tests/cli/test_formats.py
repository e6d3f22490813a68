import json
import os
import re
from xml.etree import ElementTree

import pytest

from gradsight.project.file_rules import known_rules
from gradsight.results.findings import Finding, Label, Severity
from gradsight.source.excerpts import Excerpts
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight_server.cli import terminal
from gradsight_server.cli.frames import frame
from tests.cli.project import BUG, BUG_LINE, CAUSE_LINE, CLEAN, COMMAND, RULE, notebook

FORMATS = ("full", "concise", "json", "github", "gitlab", "junit", "sarif")
AWKWARD_NAME = "a,b: 50% <&>\n::error \x1b[31m.py"
AWKWARD = BUG.replace(
    "print(trial.grad)", "print(trial.grad, '\x1b[2J\u202e')  # gradsight: ignore[<\x1b%0A&>]"
)


def output(project, name, **how):
    return project.run("check", "--output-format", name, **how).stdout


def test_json_has_the_fixed_fields(project):
    (row,) = project.write({"a.py": BUG}).rows()
    place = [row[key] for key in ("path", "line", "column", "end_line", "end_column")]
    assert place == ["a.py", BUG_LINE, 7, BUG_LINE, 17]
    assert (row["rule"], row["severity"]) == (RULE, "warning")
    assert row["message"] and row["help"] and "cell" not in row
    assert CAUSE_LINE in [place["line"] for place in row["related"]]
    assert all(fix["title"] for fix in row["fixes"])


def test_full_shows_place_and_cause(project):
    text = output(project.write({"a.py": BUG}), "full")
    assert text.startswith(f"warning[{RULE}]: ")
    assert " --> a.py:5:7\n" in text
    assert "3 | trial = start.clone()\n" in text
    assert "5 | print(trial.grad)\n  |       ^^^^^^^^^^" in text
    assert "  = help: " in text


def test_frames_line_up_under_tabs_wide_text_and_overlaps():
    path, other = os.path.abspath("a.py"), os.path.abspath("b.ipynb")
    sources = SourceStore({path: "\t重み = make(x).to(d)\n", other: (None, "y = " + "1 + " * 99 + "z")})
    related = (
        Label(Span(path, 0, 1, 7, 1, 14), "made"),
        Label(Span(path, 0, 1, 18, 1, 19), "inside"),
        Label(Span(other, 2, 1, 401, 1, 402), "far"),
    )
    finding = Finding(
        "r", Severity.ERROR, "m", Label(Span(path, 0, 1, 15, 1, 20), "copies"), "h", related, ("n",)
    )
    assert frame(finding, Excerpts(sources), terminal.Style()).splitlines() == [
        "error[r]: m",
        " --> a.py:1:15",
        "1 |     重み = make(x).to(d)",
        "  |            ------- ^^^^^ copies",
        "  |            made",
        "  |                       - inside",
        " ::: b.ipynb:cell 2:1:401",
        "1 | ... + " + "1 + " * 49 + "z",
        "  | " + " " * 202 + "- far",
        "  = note: n",
        "  = help: h",
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_text_stays_text_and_output_repeats(project, name):
    project.write({AWKWARD_NAME: AWKWARD, "n.ipynb": notebook("", BUG), "ok.py": CLEAN})
    text = output(project, name, PYTHONHASHSEED="1")
    assert RULE in text
    assert not re.search("[\x1b\u202e]", text)
    assert "\n::error " not in text
    assert project.run("check", "--output-format", name, "--no-cache", PYTHONHASHSEED="2").stdout == text


def test_github(project):
    project.write({f"sub/{AWKWARD_NAME}": AWKWARD})
    warning, notice = output(project, "github", cwd="sub", GITHUB_WORKSPACE=str(project.root)).splitlines()
    file = r"sub/a%2Cb%3A 50%25 <&>%0A%3A%3Aerror \x1b[31m.py"
    assert warning.startswith(
        f"::warning title=gradsight ({RULE}),file={file},line=5,endLine=5,col=7,endColumn=17::"
    )
    assert notice.startswith("::notice ") and "%250A" in notice


def test_gitlab_fingerprints_are_unique_and_survive_moves(project):
    before = json.loads(output(project.write({"a.py": BUG + BUG}), "gitlab"))
    after = json.loads(output(project.write({"a.py": "\n\n" + BUG + BUG}), "gitlab"))
    assert [row["location"] for row in after] == [
        {"path": "a.py", "lines": {"begin": n, "end": n}} for n in (7, 12)
    ]
    assert (after[0]["check_name"], after[0]["severity"]) == (RULE, "major")
    assert (
        before[0]["fingerprint"]
        == after[0]["fingerprint"]
        != after[1]["fingerprint"]
        == before[1]["fingerprint"]
    )


def test_junit(project):
    root = ElementTree.fromstring(output(project.write({AWKWARD_NAME: AWKWARD, "ök.py": CLEAN}), "junit"))
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("3", "1", "0")
    assert [[outcome.tag for outcome in case] for case in root.iter("testcase")] == [
        ["failure"],
        ["skipped"],
        [],
    ]
    assert root[1].get("name") == "ök.py"


def test_sarif(project):
    (run,) = json.loads(output(project.write({"my model.py": BUG}), "sarif"))["runs"]
    (result,) = run["results"]
    rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert rule["id"] == result["ruleId"] == RULE and rule["help"]["markdown"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20model.py"},
        "region": {"startLine": 5, "startColumn": 7, "endLine": 5, "endColumn": 17},
    }
    assert CAUSE_LINE in [
        place["physicalLocation"]["region"]["startLine"] for place in result["relatedLocations"]
    ]
    assert result["partialFingerprints"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_other_tools_can_apply_the_fixes(project, line_end):
    def applied(line, column, end_line, end_column, text):
        lines = source.splitlines(True)
        start, end = (
            sum(map(len, lines[: line - 1])) + column,
            sum(map(len, lines[: end_line - 1])) + end_column,
        )
        return source[: start - 1] + text + source[end - 1 :]

    source = BUG.replace("\n", line_end)
    retained = BUG.replace("clone()\n", "clone()\ntrial.retain_grad()\n").replace("\n", line_end)
    (row,) = project.write({"a.py": source}).rows()
    (fix,) = (fix for fix in row["fixes"] if "retain_grad" in fix["title"])
    (edit,) = fix["edits"]
    place = [edit[key] for key in ("line", "column", "end_line", "end_column")]
    assert fix["status"] == "unverified" and applied(*place, edit["text"].replace("\n", line_end)) == retained

    (result,) = sarif_results(project)
    (fix,) = (fix for fix in result["fixes"] if "retain_grad" in fix["description"]["text"])
    ((change,),) = (one["replacements"] for one in fix["artifactChanges"])
    assert "unverified" in fix["description"]["text"]
    assert applied(*change["deletedRegion"].values(), change["insertedContent"]["text"]) == retained


def test_a_console_without_unicode_gets_escapes(project):
    assert r"\u91cd.py" in output(project.write({"重.py": BUG}), "full", PYTHONIOENCODING="ascii")


def on_terminal(project, *command, **env):
    launcher = "import pty, sys; pty.spawn(sys.argv[1:])"
    return project.run(*command, "check", command=(COMMAND[0], "-c", launcher), TERM="xterm", **env).stdout


def test_colour_only_on_a_terminal(project):
    project.write({"a.py": BUG})
    assert "\x1b[1;33mwarning" in on_terminal(project, *COMMAND)
    plain = on_terminal(project, *COMMAND, NO_COLOR="1")
    assert RULE in plain and "\x1b[1" not in plain


def test_a_long_run_shows_progress_on_a_terminal(project):
    impatient = "from gradsight_server.cli import main, terminal; terminal._QUIET_SECONDS = 0; main.main()"
    project.write({"a.py": CLEAN, "b.py": CLEAN})
    assert re.search(r"Checking \[=+ +\] 1/2", on_terminal(project, COMMAND[0], "-c", impatient))
    assert project.run("check", command=(COMMAND[0], "-c", impatient)).stderr == ""


TWICE = BUG + "other = start.clone()\nother.sum().backward()\nprint(other.grad)\n"


def sarif_results(project):
    return json.loads(output(project, "sarif"))["runs"][0]["results"]


def alerts(project):
    """What GitHub tells results apart by. Where they have no hash, its uploader derives one from the line."""
    return [
        result["partialFingerprints"].get("primaryLocationLineHash")
        or result["locations"][0]["physicalLocation"]["region"]["startLine"]
        for result in sarif_results(project)
    ]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_services_get_the_lines_of_a_notebook_s_file(project, line_end):
    text = notebook({"cell_type": "markdown", "source": ["print(trial.grad)"]}, "x = 1", TWICE)
    project.write({"n.ipynb": text.replace("\n", line_end)})
    expected = [n for n, line in enumerate(text.splitlines(), 1) if '.grad)\\n"' in line]
    regions = [result["locations"][0]["physicalLocation"]["region"] for result in sarif_results(project)]
    assert len(expected) == 2
    assert [region["startLine"] for region in regions] == expected
    assert [row["location"]["lines"]["begin"] for row in json.loads(output(project, "gitlab"))] == expected
    assert list(map(int, re.findall(r",line=(\d+)", output(project, "github")))) == expected
    cases = ElementTree.fromstring(output(project, "junit")).iter("testcase")
    assert len({case.get("name") for case in cases}) == 2


def test_each_finding_of_a_notebook_is_an_alert_that_survives_saving(project):
    before = alerts(project.write({"n.ipynb": notebook(TWICE)}))
    one_line = json.dumps(json.loads(notebook("x = 1", {"cell_type": "code", "source": TWICE})))
    assert len(set(before)) == 2 and alerts(project.write({"n.ipynb": one_line})) == before


def test_two_findings_on_one_line_are_two_alerts(project):
    script = TWICE.replace("print(trial.grad)\n", "").replace("other.grad", "trial.grad, other.grad")
    assert len(set(alerts(project.write({"a.py": script})))) == 2


def test_a_notebook_from_standard_input_has_no_lines_of_a_file(project):
    done = project.run(
        "check", "--output-format", "gitlab", "--stdin-filename", "n.ipynb", stdin=notebook(BUG)
    )
    assert json.loads(done.stdout)[0]["location"]["lines"] == {"begin": 1, "end": 1}


def test_sarif_doubles_braces(project):
    project.write({"a.py": "x = 1  # gradsight: ignore[{0}]\n"})
    (run,) = json.loads(output(project, "sarif"))["runs"]
    assert run["results"][0]["message"]["text"].format().startswith("unknown rule `{0}`")
    for rule in run["tool"]["driver"]["rules"]:
        assert rule["help"]["markdown"].format() == known_rules()[rule["id"]].doc


@pytest.mark.parametrize("name", FORMATS)
def test_output_for_programs_is_the_same_on_any_console(project, name):
    project.write({"é重😀.py": BUG.replace("trial", "重み")})
    expected = output(project, name)
    project.run("check", "--output-format", name, "-o", "out", PYTHONIOENCODING="cp1252")
    assert (project.root / "out").read_bytes() == expected.encode()
    if name not in ("full", "concise"):
        assert output(project, name, PYTHONIOENCODING="cp1252") == expected
