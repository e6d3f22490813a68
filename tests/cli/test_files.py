"""Files as people save them, broken files, notebooks and limits."""

import os
import sys

import pytest

from tests.cli.project import BUG, BUG_LINE, RULE, notebook

NON_ASCII = BUG.replace("trial", "essai_é")
SAVED = {
    "bom.py": (b"\xef\xbb\xbf" + BUG.encode(), 5, 7, 17),
    "crlf.py": (BUG.replace("\n", "\r\n"), 5, 7, 17),
    "cr.py": (BUG.replace("\n", "\r"), 5, 7, 17),
    "no final newline.py": (BUG.rstrip(), 5, 7, 17),
    "latin.py": (f"#!/bin/é\n# -*- coding: latin-1 -*-\n{NON_ASCII}".encode("latin-1"), 7, 7, 19),
    "tabs.py": ("if True:\n\t" + BUG.replace("\n", "\n\t"), 6, 8, 18),
    "form feed.py": ("\f\n# \f \x1c \x85 \u2028\n" + BUG.replace("print", "\fprint"), 7, 8, 18),
    "模型 é.py": (NON_ASCII.replace("print(", "print('😀', "), 5, 12, 24),
    "odd escape.py": (BUG + "pattern = '\\d'\n", 5, 7, 17),
}


def test_files_as_people_save_them(project):
    project.write({name: case[0] for name, case in SAVED.items()}).write({"empty.py": "", "empty.ipynb": ""})
    found = [
        (row["path"], row["rule"], row["line"], row["column"], row["end_column"]) for row in project.rows()
    ]
    assert found == sorted((name, RULE, *case[1:]) for name, case in SAVED.items())
    assert project.run("check", "--no-cache", PYTHONWARNINGS="always").stderr == ""


def test_the_rest_of_a_half_typed_file_is_checked(project):
    torn = [
        "size = max(1,",
        "def f(:\n    pass",
        "if size >",
        "for",
        "name = 'open",
        "try:\n    pass",
        "x = f(a b)",
    ]
    project.write({f"{n}.py": f"{text}\n{BUG}" for n, text in enumerate(torn)})
    rows = project.found()
    for n, text in enumerate(torn):
        own = [(line, rule) for path, line, rule in rows if path == f"{n}.py"]
        assert [rule for _, rule in own] == ["syntax-error", RULE], text
        assert own[1][0] == BUG_LINE + 1 + text.count("\n")


def test_a_torn_statement_raises_no_false_alarm(project):
    project.write({"a.py": BUG.replace("start.clone()\n", "start.clone()\ntrial.retain_grad(\n")})
    assert [rule for _, _, rule in project.found()] == ["syntax-error"]


def test_syntax_newer_than_this_python(project):
    body = "".join(f"    {line}\n" for line in BUG.splitlines())
    project.write({"a.py": f"def main[T]():\n{body}main()\n"})
    errors = [("a.py", 1, "syntax-error")] if sys.version_info < (3, 12) else []
    assert project.found() == [*errors, ("a.py", BUG_LINE + 1, RULE)]


def test_each_unreadable_file_gets_one_line_with_its_cause(project):
    broken = {
        "binary.py": (b"\x7fELF\0\0", "binary"),
        "coding.py": ("# coding: klingon\n", "unknown encoding: klingon"),
        "latin.py": (b"x = 1\nname = '\xe9'\n", "line 2 is not valid UTF-8"),
        "wide.py": (BUG.encode("utf-16"), "UTF-16"),
        "cut.ipynb": (notebook(BUG)[:50], "not valid JSON"),
        "merged.ipynb": ("{\n<<<<<<< HEAD\n", "merge conflict"),
        "list.ipynb": ("[]", "not a notebook"),
        "old.ipynb": ('{"worksheets": []}', "format 3"),
        "cell.ipynb": (notebook("", {"cell_type": "code", "source": 3}), "cell 2"),
    }
    project.write({name: case[0] for name, case in broken.items()}).write({"z.py": BUG})
    os.mkfifo(project.root / "pipe.py")
    broken["pipe.py"] = (None, "not a regular file")
    done = project.run("check", "--output-format", "concise")
    *lines, last, _ = done.stdout.splitlines()
    assert done.returncode == 1 and RULE in last
    for line, (name, (_, cause)) in zip(lines, sorted(broken.items()), strict=True):
        assert line.startswith(f"{name}:1:1: error[unreadable-file]") and cause in line


def test_a_notebook_is_one_program(project):
    imports, start, trial, backward, read = BUG.splitlines()
    cells = [
        {"cell_type": "markdown", "source": ["# It's (a title"]},
        f"%matplotlib inline\n!pip install \\\n  'torch (cpu\npip install torch\n{imports}\ntorch.ones?",
        "%%bash\necho don't",
        {"cell_type": "code", "metadata": {"vscode": {"languageId": "sql"}}, "source": "select * from t"},
        f"%%time\n{start}\nfiles = !ls\nfor name in files:\n    !cat {{name}}\nrest = (7\n  % 2)",
        f"import asyncio\nawait asyncio.sleep(0)\n%time {trial}",
        f"  {backward}\n  {read}",
    ]
    project.write({"n.ipynb": notebook(*cells), "r.ipynb": notebook("x <- (", kernelspec={"language": "R"})})
    (row,) = project.rows()
    assert (row["rule"], row["cell"], row["line"], row["column"]) == (RULE, 7, 2, 9)
    assert (6, 3) in [(place["cell"], place["line"]) for place in row["related"]]
    assert project.run("check", "--output-format", "concise").stdout.startswith("n.ipynb:cell 7:2:9: ")


def test_a_torn_cell_spoils_no_other(project):
    rows = project.write({"n.ipynb": notebook("text = '''", BUG)}).rows()
    assert [(row["cell"], row["rule"]) for row in rows] == [(1, "syntax-error"), (2, RULE)]


def test_limits_refuse_clearly(project):
    project.write({"big.py": "#" * (5 * 2**20 + 1), "deep.py": "x = 1" + " + 1" * 1001})
    project.write({"deeper.py": "x = 1" + " + 1" * 200_000, "signs.py": "x = " + "-" * 9000 + "1"})
    project.write({"within.py": "x = 1" + " + 1" * 990 + "\n" + BUG})
    *refused, last = project.rows()
    assert [row["rule"] for row in refused] == ["file-too-large"] * 4
    assert "5 MB" in refused[0]["message"] and "1000 levels" in refused[1]["message"]
    assert (last["path"], last["rule"]) == ("within.py", RULE)


ENDLESS = {
    "recursion": "def f(x):\n    return f(x * 2) + f(x + 1)\nf(w)",
    "loop": "while True:\n    w = w * 2",
    "list": "x = [0] * 10**12\ny = 'a' * 10**12\nfor i in range(10**12):\n    w = w + i",
    "power": "x = 9**9**9\ny = 1 << 10**12",
    "sum": "x = w" + " + w" * 20_000,
    "branches": "".join(f"if input() == '{n}':\n    w = w * {n}\n" for n in range(300)),
    "chain": "if input():\n    pass\n" + "".join(f"elif input():\n    w = w * {n}\n" for n in range(300)),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_endless_programs_end_under_a_memory_cap(project, name):
    capped = (
        "import resource, sys; from gradsight_server.cli.main import main\n"
        "resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)); sys.exit(main())"
    )
    project.write({"a.py": f"{BUG}w = torch.ones(2, requires_grad=True)\n{ENDLESS[name]}\n"})
    rules = [rule for _, _, rule in project.found(command=(sys.executable, "-c", capped))]
    assert rules[0] == ("file-too-large" if name == "sum" else RULE)
