"""Regenerates the operator tables from the installed torch, or reports their coverage."""

import argparse

from gradsight.semantics.operators import table
from tools.operator_table import coverage, generating


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.operator_table", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("generate", help="rewrite the tables")
    commands.add_parser("coverage", help="print how many names are covered, and which are left")
    if parser.parse_args().command == "coverage":
        print("\n".join(coverage.report()))
        return
    for file_name, text in generating.generate().items():
        (table.FOLDER / file_name).write_text(text, encoding="utf-8", newline="\n")
        print(f"wrote {table.FOLDER / file_name}")


if __name__ == "__main__":
    main()
