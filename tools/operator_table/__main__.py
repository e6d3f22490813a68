"""Regenerates the operator tables from the installed torch, or reports their coverage."""

import argparse
import gc
from pathlib import Path

from gradsight.semantics.operators import table
from tools.operator_table import coverage, generating


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.operator_table", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", help="rewrite the tables")
    generate.add_argument(
        "--output", type=Path, default=table.FOLDER, help="an existing folder to write them to"
    )
    commands.add_parser("coverage", help="print how many names are covered, and which are left")
    options = parser.parse_args()
    if options.command == "coverage":
        print("\n".join(coverage.report()))
        return
    gc.freeze()  # or every collection walks all of torch
    for file_name, text in generating.generate().items():
        (options.output / file_name).write_text(text, encoding="utf-8", newline="\n")
        print(f"wrote {options.output / file_name}")


if __name__ == "__main__":
    main()
