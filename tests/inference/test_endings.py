"""The code after a path that ends early is checked, or a hint says that it is not."""

from textwrap import dedent, indent

import pytest

from gradsight.engine.reports import Detail
from gradsight.interp import entries
from tests.harness.program import analyse

HEAD = "import argparse, contextlib, os, sys, pytest, torch\n"
BUG = "w = torch.ones(3, requires_grad=True)\nprint((w * 2).numpy())\n"
BUILD = "def build(name):\n    if name == 'big':\n        return torch.ones(2)\n    raise KeyError(name)\n"
OPTIONS = "parser = argparse.ArgumentParser()\nparser.add_argument('--data')\nargs = parser.parse_args()\n"

CHECKED = {
    "a call that raises": f"{BUILD}model = build('small')\n",
    "a guard that raises": "TABLE = {}\nif 'a' not in TABLE:\n    raise KeyError\n",
    "a guard that exits with a message": "TABLE = {}\nif 'a' not in TABLE:\n    sys.exit('no such model')\n",
    "a helper that exits": "def die():\n    sys.exit(1)\nif not []:\n    die()\n",
    "a failed assert": "assert 'a' in {}\n",
    "a constructor that raises": "class A:\n    def __init__(self):\n        raise ValueError\na = A()\n",
    "a break that is not reached": "stop = []\nwhile True:\n    if stop:\n        break\n",
    "an expected error": f"{BUILD}with pytest.raises(KeyError):\n    build('x')\n    os.abort()\n",
    "a suppressed error": "with contextlib.suppress(KeyError):\n    raise KeyError\n",
    "a caught error": f"{BUILD}try:\n    build('x')\n    os.abort()\nexcept LookupError:\n    pass\n",
    "another handler": f"{BUILD}try:\n    build('x')\n    os.abort()\nexcept OSError:\n    pass\n",
    "a handler that raises again": f"{BUILD}try:\n    build('x')\nexcept Exception:\n    raise\n",
    "a missing option": f"{OPTIONS}if args.data is None:\n    parser.error('give --data')\n    sys.exit(2)\n",
    "a guard on the arguments": "if len(sys.argv) < 2:\n    print('usage')\n    sys.exit(1)\n",
}
HINTED = {
    "an exit": ("sys.exit()\n", 2, "stops at an exit"),
    "an exit by a constant": ("DRY = True\nif DRY:\n    sys.exit(0)\n", 4, "stops at an exit"),
    "a bare raise": ("raise RuntimeError\n", 2, "stops at an error"),
    "an endless loop": ("while True:\n    os.getpid()\n", 2, "stops at an endless loop"),
    "an exit on every path": (
        "if os.getpid():\n    sys.exit(0)\nelse:\n    exit(1)\n",
        5,
        "stops at an exit",
    ),
}


def found(source):
    findings = analyse(HEAD + source, Detail.FINDINGS).findings
    return [
        (f.rule, f.primary.span.line)
        for f in findings
        if f.rule in ("not-followed", "needs-detach", "graph-cut")
    ]


def in_main(source):
    return f"def main():\n{indent(source, '    ')}if __name__ == '__main__':\n    sys.exit(main())\n"


@pytest.mark.parametrize("wrap", [str, in_main])
@pytest.mark.parametrize("name", CHECKED)
def test_the_code_after_it_is_checked(name, wrap):
    rules = [rule for rule, _ in found(wrap(CHECKED[name] + BUG))]
    assert rules == ["needs-detach"]


@pytest.mark.parametrize("name", HINTED)
def test_a_hint_says_where_and_why_the_analysis_stopped(name):
    source, line, message = HINTED[name]
    (hint,) = analyse(HEAD + source + BUG).findings
    assert (hint.rule, hint.primary.span.line) == ("not-followed", line)
    assert message in hint.message
    assert hint.related[-1].span.line == (HEAD + source).count("\n") + 1


@pytest.mark.parametrize(
    "source",
    [
        f"{BUILD}if os.getpid():\n    build('x')\n{indent(BUG, '    ')}",
        f"if os.getpid():\n    assert False\n{indent(BUG, '    ')}",
        f"{BUILD}try:\n    build('x')\n{indent(BUG, '    ')}except Exception:\n    pass\n",
        f"if 'a' in {{}}:\n{indent(BUG, '    ')}else:\n    raise KeyError\n",
    ],
)
def test_a_failure_that_the_run_cannot_go_past_gets_a_hint(source):
    assert [rule for rule, _ in found(source)] == ["not-followed"]


def test_the_hint_stands_in_the_file_that_is_checked():
    files = {"main.py": f"import torch, tool\ntool.finish()\n{BUG}", "tool.py": "def finish():\n    exit()\n"}
    analysis = analyse(files)
    (hint,) = analysis.findings
    assert analysis.place(hint.primary.span) == ("main.py", 2)
    assert analysis.places(hint) == {("main.py", 2), ("tool.py", 2), ("main.py", 3)}


@pytest.mark.parametrize(
    "source",
    [
        "def main():\n    torch.ones(1)\n    sys.exit(0)\n    return 0\nmain()\nprint('done')\n",
        "while True:\n    torch.ones(1)\n",
        "try:\n    while True:\n        torch.ones(1)\nexcept KeyboardInterrupt:\n    torch.ones(2)\n",
        "def f(x):\n    if x:\n        sys.exit()\n    torch.ones(1)\nif os.getpid():\n    f(1)\nf(0)\n",
        f"{OPTIONS}if not args.data:\n    raise SystemExit\ntorch.load(args.data)\n",
    ],
)
def test_ordinary_endings_are_quiet(source):
    assert analyse(HEAD + source).findings == []


def test_code_after_a_deliberate_exit_gets_no_false_error():
    source = """\
        TRAIN = False
        w = torch.ones(1, requires_grad=TRAIN)
        if not TRAIN:
            sys.exit()
        w.sum().backward()
    """
    assert found(dedent(source)) == [("not-followed", 5)]


def test_what_a_failing_call_might_have_done_is_forgotten():
    source = """\
        def prepare(t, name):
            if name == "known":
                return t.requires_grad_()
            raise KeyError(name)
        w = torch.ones(1)
        prepare(w, "other")
        w.sum().backward()
    """
    assert found(dedent(source)) == []


@pytest.mark.parametrize("wrap", [str, in_main])
def test_the_code_after_a_loop_that_uses_up_the_steps_is_checked(monkeypatch, wrap):
    monkeypatch.setattr(entries, "TOP_LEVEL_STEPS", 400)
    loops = "".join(f"{'    ' * depth}for i{depth} in (1, 'a'):\n" for depth in range(12))
    rules = [rule for rule, _ in found(wrap(f"{loops}{'    ' * 12}pass\n{BUG}"))]
    assert rules == ["not-followed", "needs-detach"]
