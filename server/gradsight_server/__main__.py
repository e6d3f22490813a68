"""`python -m gradsight_server` is the `gradsight` command."""

import sys

from gradsight_server.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
