"""In each program, `# here` marks the hovered line and `# last` the statement after which it cannot run."""

from textwrap import dedent

import pytest

from gradsight.engine.early_exit import exit_point_of
from gradsight.source.file import parse_source

STEP = "def step():\n    x = 1  # here\n"
PROGRAMS = {
    "top level": "a = 1  # here # last\nb = 2",
    "loop": "for i in items:  # last\n    a = 1  # here\n    b = 2\nc = 3",
    "branch": "if a:\n    b = 1  # here # last\n    c = 2\nelse:\n    d = 3",
    "one call": "def step():\n    x = 1  # here # last\n    y = 2\nstep()\nz = 3",
    "two calls": STEP + "step()\nstep()  # last\nz = 3",
    "calls in both branches": STEP + "if a:\n    step()\nelse:\n    step()  # last\n    z = 3",
    "call in a comprehension": STEP + "a = [step() for _ in b]  # last\nz = 3",
    "call in a condition": STEP + "if step():  # last\n    z = 3",
    "call in a handler": STEP + "try:  # last\n    a()\nexcept E:\n    step()",
    "recursion": "def step():\n    x = 1  # here\n    step()\nstep()  # last",
    "through main": STEP
    + dedent("""\
        def main():
            while True:  # last
                step()
            report()
        if __name__ == "__main__":
            sys.exit(main())
    """),
    "through a later helper": STEP + "def helper():\n    step()\nstep()\nhelper()\nhelper()  # last",
    "never called": STEP + "z = 3",
    "passed on": STEP + "step()\nlater = step",
    "called in a lambda": STEP + "later = lambda: step()\nlater()",
    "called in a generator expression": STEP + "later = (step() for _ in a)\nlist(later)",
    "called in a method": STEP + "class A:\n    def run(self):\n        step()\nstep()\nA().run()",
    "called in an inner function": STEP + "def make():\n    def inner():\n        step()\nmake()",
    "called in a decorator": STEP + "step()\n@step()\ndef other(): pass",
    "called in a default": STEP + "step()\ndef other(a=step()): pass",
    "spelt with a ligature": STEP + "step()\n\ufb06ep()  # last",
    "decorated": "@register\n" + STEP + "step()",
    "generator": "def step():\n    x = 1  # here\n    yield\nlater = step()\nlist(later)",
    "coroutine": "async " + STEP + "later = step()",
    "defined twice": STEP + "def run():\n    step()\nrun()\ndef run():\n    step()\nrun()",
    "defined in a branch": "if a:\n    def step():\n        x = 1  # here\n    step()\nstep()",
    "method": "class A:\n    def forward(self):\n        x = 1  # here\nA()()",
}


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_the_exit_point_is_the_marked_statement_or_none(text):
    file = parse_source("/a.py", text)
    assert not file.syntax_errors

    def marked(word):
        return next((number for number, line in enumerate(file.lines, 1) if f"# {word}" in line), None)

    exit_point = exit_point_of(file, marked("here"))
    assert (exit_point and exit_point.lineno) == marked("last")
