"""Starts the bundled server, whatever is installed in the interpreter that runs it."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "libs"))

    from gradsight_server.lsp.server import serve

    serve()
