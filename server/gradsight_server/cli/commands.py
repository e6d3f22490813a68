"""Finds the command that the words name, reads its options and runs it."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from itertools import takewhile
from typing import NoReturn

from gradsight import __version__
from gradsight.project.errors import UsageError, suggestion

# Each is a module here with `add_arguments(parser)` and `run(arguments)`, imported only when it is used.
COMMANDS = {
    "check": "report gradient bugs",
    "explain": "show what is inferred for each tensor, and why",
    "fix": "apply the fixes that a run on torch verifies",
    "graph": "draw the gradient flow to a `backward()` call or a tensor",
    "rule": "list the rules, or explain one",
    "server": "run the language server on standard input and output",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def dispatch(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        _refuse_or_help(words)
    _refuse_files_like_options(words)
    name = words[0]
    command = importlib.import_module(f"gradsight_server.cli.{name}")
    parser = _Parser(prog=f"gradsight {name}", description=command.__doc__, allow_abbrev=False)
    parser.add_argument("-V", "--version", action="version", version=f"gradsight {__version__}")
    command.add_arguments(parser)
    if "--" in words:  # which argparse loses when it mixes options with paths
        arguments, unknown = parser.parse_known_args(words[1:])
    else:
        arguments, unknown = parser.parse_known_intermixed_args(words[1:])
    if unknown:
        word = unknown[0].partition("=")[0]
        options = (option for option in parser.format_help().replace(",", " ").split() if option[:2] == "--")
        if word.startswith("-") and (hint := suggestion(word, options)):
            raise UsageError(f"unknown option `{word}`{hint}")
        parser.error(f"unknown option `{word}`" if word.startswith("-") else f"unexpected `{word}`")
    status: int = command.run(arguments)
    return status


def _refuse_files_like_options(words: list[str]) -> None:
    """pre-commit and `*` pass on a checkout's file names, and one named `--verify` must not run its code."""
    for word in takewhile(lambda word: word != "--", words):
        if word.startswith("-") and word != "-" and os.path.lexists(word):
            raise UsageError(f"`{word}` could be an option or the file of that name; rename the file")


def _refuse_or_help(words: list[str]) -> NoReturn:
    parser = _Parser(
        prog="gradsight",
        usage="gradsight COMMAND [OPTIONS]",
        description="Finds PyTorch gradient bugs.\n\ncommands:\n"
        + "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items()),
        epilog="`gradsight COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-V", "--version", action="version", version=f"gradsight {__version__}")
    if not words:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if words[0].startswith("-"):
        parser.parse_args(words[:1])
    hint = f"; did you mean `gradsight check {words[0]}`?" if os.path.exists(words[0]) else ""
    hint = suggestion(words[0], COMMANDS) or hint or f"; the commands are {', '.join(COMMANDS)}"
    raise UsageError(f"unknown command `{words[0]}`{hint}")
