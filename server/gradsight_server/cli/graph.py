"""Draws the gradient flow to a `backward()` call or a tensor. Only `--probe` runs the program."""

from __future__ import annotations

import argparse
import os
import sys

from gradsight.results.flow import NoFlow, Query
from gradsight.workspace.errors import UsageError
from gradsight_server.cli.arguments import add_common, workspace_from
from gradsight_server.cli.explain import parse_place
from gradsight_server.cli.graphs.data import as_json
from gradsight_server.cli.graphs.dot import as_dot
from gradsight_server.cli.graphs.mermaid import as_mermaid
from gradsight_server.cli.graphs.tree import as_tree, fit_encoding
from gradsight_server.cli.graphs.view import View, expanded
from gradsight_server.cli.probing import add_probe_options, probed_flow, refuse_probe_options
from gradsight_server.cli.terminal import Style, emit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "place",
        metavar="FILE[:LINE[:COL]]",
        help="with no line, the last `backward()`; in a notebook, 'FILE:cell N[:LINE[:COL]]'",
    )
    add("--output-format", choices=("text", "mermaid", "dot", "json"), default="text")
    add(
        "--expand", action="append", default=[], metavar="MODULE", help="open this group, as in model.encoder"
    )
    add("--expand-all", action="store_true", help="open every group")
    add("--probe", action="store_true", help="draw what a run of the program on torch records")
    add_probe_options(parser)
    add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.probe:
        refuse_probe_options(arguments, "--probe")
    workspace = workspace_from(arguments)
    place = parse_place(arguments.place, workspace)
    if os.path.isdir(place.path):
        raise UsageError(f"{arguments.place} is a folder; name one file")
    query = Query(os.path.abspath(place.path), place.cell or 0, place.line, place.column)
    try:
        if arguments.probe:
            flow = probed_flow(query, workspace, arguments)
        else:
            flow = workspace.flow(query.path, query.cell, query.line, query.column)
    except NoFlow as error:
        raise UsageError(f"{arguments.place}: {error}") from error
    flow = expanded(flow, arguments.expand, arguments.expand_all)
    match arguments.output_format:
        case "json":
            emit(as_json(flow))
        case "mermaid":
            emit(as_mermaid(View(flow)))
        case "dot":
            emit(as_dot(View(flow)).encode())  # Graphviz reads UTF-8, whatever the console's encoding is
        case _:
            emit(fit_encoding(as_tree(View(flow), Style.of(sys.stdout)), sys.stdout.encoding))
    return 0
