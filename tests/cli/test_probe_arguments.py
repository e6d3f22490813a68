"""`--args` is split as the platform's users write it."""

import pytest

from gradsight_server.cli.probing import split_arguments


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"--data C:\data\train --out \\host\share", ("--data", r"C:\data\train", "--out", r"\\host\share")),
        (r'--out="C:\My Runs\" -x ""', ("--out=C:\\My Runs\\", "-x", "")),
        (r"C:\Users\O'Neil\#1 -x", (r"C:\Users\O'Neil\#1", "-x")),
        ("--name 'first run'", ("--name", "first run")),
    ],
)
def test_windows_keeps_backslashes(text, words):
    assert split_arguments(text, windows=True) == words


def test_elsewhere_a_backslash_escapes():
    assert split_arguments(r"my\ data 'a\b' #1", windows=False) == ("my data", r"a\b", "#1")
