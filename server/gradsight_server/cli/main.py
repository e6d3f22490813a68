"""The `gradsight` command."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from gradsight import __version__
from gradsight.project.errors import UsageError, suggestion
from gradsight_server.cli.terminal import note

# Each is a module here with `add_arguments(parser)` and `run(arguments)`, imported only when it is used.
COMMANDS = {
    "check": "report gradient bugs",
    "explain": "show what is inferred for each tensor, and why",
    "fix": "apply the fixes that a run on torch verifies",
    "graph": "draw the gradient flow to a `backward()` call or a tensor",
    "rule": "list the rules, or explain one",
    "server": "run the language server on standard input and output",
}

FAILED = 2
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Syntax trees are many objects and no garbage, and the default threshold scans them again and again.
    gc.set_threshold(400_000, 20, 20)
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except UsageError as error:
        note(f"gradsight: {error}")
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if os.environ.get("GRADSIGHT_RAISE"):
            raise
        summary = traceback.format_exception_only(error)[-1].strip()
        note(f"gradsight: internal error: {summary} (GRADSIGHT_RAISE=1 shows where)")
    finally:
        if argv is None:
            gc.freeze()  # spares the process its last collection, a tenth of a short run
    return FAILED


def _dispatch(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        _refuse_or_help(words)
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
        sys.exit(FAILED)
    if words[0].startswith("-"):
        parser.parse_args(words[:1])
    hint = f"; did you mean `gradsight check {words[0]}`?" if os.path.exists(words[0]) else ""
    hint = suggestion(words[0], COMMANDS) or hint or f"; the commands are {', '.join(COMMANDS)}"
    raise UsageError(f"unknown command `{words[0]}`{hint}")
