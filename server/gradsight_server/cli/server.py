"""Runs the language server on standard input and output. An editor starts it."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="the default; some editors always pass it")


def run(arguments: argparse.Namespace) -> int:
    from gradsight_server.lsp.server import serve  # pygls is slow to import

    serve()
    return 0
