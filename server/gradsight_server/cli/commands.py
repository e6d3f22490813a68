"""Finds the command that the words name, reads its options and runs it."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from itertools import takewhile
from typing import NoReturn

from gradsight import __version__
from gradsight.workspace.errors import UsageError, suggestion

# Each is a module here with `add_arguments(parser)` and `run(arguments)`, imported only when it is used.
COMMANDS = {
    "check": "report gradient bugs",
    "explain": "show what is inferred for each tensor, and why",
    "fix": "apply the fixes that a run on torch verifies",
    "graph": "draw the gradient flow to a `backward()` call or a tensor",
    "rule": "list the rules, or explain one",
    "run": "run a few steps, and say what does not train and why",
    "server": "run the language server on standard input and output",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def dispatch(words: list[str]) -> int:
    main = _Parser(
        prog="gradsight",
        description="Finds PyTorch gradient bugs.",
        epilog="`gradsight COMMAND --help` lists a command's options.",
    )
    commands = main.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, allow_abbrev=False)
    for parser in (main, *commands.choices.values()):
        parser.add_argument("-V", "--version", action="version", version=f"gradsight {__version__}")
    if not words:
        main.print_help(sys.stderr)
        return 2
    _refuse_unknown_command(words[0])
    _refuse_files_like_options(words)
    # In two steps, as argparse cannot mix options with paths below a subcommand.
    name = main.parse_args(words[:1]).command
    command = importlib.import_module(f"gradsight_server.cli.{name}")
    parser = commands.choices[name]
    parser.description = command.__doc__
    command.add_arguments(parser)
    if "--" in words or name == "run":  # mixing options with paths would lose it, and take the program's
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


def _refuse_unknown_command(word: str) -> None:
    if word in COMMANDS or word in ("-h", "--help", "-V", "--version"):
        return
    hint = f"; did you mean `gradsight check {word}`?" if os.path.exists(word) else ""
    hint = suggestion(word, COMMANDS) or hint or f"; the commands are {', '.join(COMMANDS)}"
    raise UsageError(f"unknown command `{word}`{hint}")
