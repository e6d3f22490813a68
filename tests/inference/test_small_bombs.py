"""Small programs that ask for huge amounts of work. Each analysis ends, and keeps its real finding."""

import subprocess
import sys

import pytest

from gradsight.engine.reports import Detail
from gradsight.rules.editing import budget
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.source.file import SourceFile
from tests.harness.program import analyse

HEAD = "import copy, functools, itertools, os, torch\nt = torch.ones(2, 2, requires_grad=True)\n"
BUG = "w = torch.ones(3, requires_grad=True)\n(w * 2).numpy()\n"
USES = """\
print(str(s), f"{s}", s == s[0], s in s, {s: 1}, copy.deepcopy(s), isinstance(t, s), t[s], t * s)
torch.tensor(s), torch.cat(s), next(iter(torch.utils.data.DataLoader(s))), os.walk(s), unknown(s)
either = s if os.getpid() else s[0]
"""


def grown(first, step, times=64):
    return f"s = {first}\n" + f"s = {step}\n" * times


PROGRAMS = {
    "arithmetic": "10**10**9, 1 << 10**9, 2.0**10**9, round(1, -10**9), round(1, ndigits=-10**9)\n",
    "a long integer": f"a = 0x{'f' * 6000}\ntorch.zeros(a), f'{{a}}', str(a), a * a\n",
    "repetition": "'a' * 10**10, [1] * 10**10, [] * 10**30, [1] * -10**30, list(range(10**30))\n",
    "widths": "f'{1:>1000000000}', '%1000000000d' % 1, '{:{}}'.format(1, 10**9), 'a'.zfill(10**10)\n",
    "a long string": f"a = '{'a' * 200_000}'\na.replace('', a), a.join(a)\n",
    "shared lists": grown("[t]", "[s, s]") + USES,
    "shared tuples": grown("(1,)", "(s, s)") + USES,
    "shared dicts": grown("{}", "{0: s, 1: s}") + USES,
    "wide lists": grown("[1]", "[s] * 64", 8) + USES,
    "a cycle": "s = []\ns.append(s)\ns.append(s)\n" + USES,
    "chains": grown("[1, t]", "list(itertools.chain(s, s))"),
    "stars": grown("(1,)", "(lambda *x: x)(*s, *s)"),
    "partials": grown("print", "functools.partial(s, s, s)") + "unknown(s)\n",
    "zips": grown("range(9)", "zip(s, s)") + "list(s)\n",
    "shapes": grown("t", "s.view(*s.shape, *s.shape)") + grown("t", "s.repeat(s.numel(), s.numel())"),
    "recursion": """\
def f(x):
    for _ in range(3):
        x = f(x * 2)
        torch.autograd.grad(x.sum(), t, retain_graph=True)
    return x
f(t)
""",
}


def test_each_ends_and_keeps_its_finding(tmp_path):
    """In a process of its own, which can be killed even inside C code."""
    names = {f"{name.replace(' ', '_')}.py": source for name, source in PROGRAMS.items()}
    for name, source in names.items():
        (tmp_path / name).write_text(HEAD + source + BUG)
    words = ["check", "--no-cache", "--jobs=1", "--output-format=concise", "--select=needs-detach"]
    command = [sys.executable, "-m", "gradsight_server", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done.stderr
    assert {line.partition(":")[0] for line in done.stdout.splitlines() if "needs-detach" in line} == set(
        names
    )


MANY = {
    "lines": "print((t * 2).numpy())\n",
    "one line": "(t * 2).numpy(); ",
    "names": "y{0} = t * 2\ny{0}.sum().backward()\nprint(y{0}.grad)\n",
}


def many(name, count):
    return analyse(HEAD + "".join(map(MANY[name].format, range(count))), Detail.FINDINGS).findings


@pytest.mark.parametrize("name", MANY)
def test_the_work_for_many_findings_grows_in_proportion(name, monkeypatch):
    def work(count):
        calls = []
        with monkeypatch.context() as patch:
            patch.setattr(SyntaxNode, "child", counted(SyntaxNode.child, calls))
            patch.setattr(SourceFile, "span", counted(SourceFile.span, calls))
            findings = many(name, count)
        assert len(findings) == count and all(finding.fixes for finding in findings)
        return len(calls)

    assert work(160) < 5 * work(40)


def counted(method, calls):
    return lambda *arguments: calls.append(None) or method(*arguments)


def test_findings_beyond_the_search_for_fixes_are_kept_and_say_so(monkeypatch):
    monkeypatch.setattr(budget, "MOST_VISITS", 1000)
    first, *_, last = findings = many("names", 100)
    assert len(findings) == 100
    assert first.fixes and not first.notes
    assert not last.fixes and "too many findings" in last.notes[-1]
