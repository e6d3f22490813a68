"""The `gradsight` command, and `python -m gradsight_server`."""

# Python has loaded these two already. Any other import must wait until the search path is safe.
import os
import sys


def main() -> int:
    _drop_working_folder()
    from gradsight_server.cli.main import main as run

    return run()


def _drop_working_folder() -> None:
    """`-m` and `PYTHONPATH=.` put it first, where a project's `signal.py` would replace Python's."""
    needed = (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__))
    if not any(map(_is_working_folder, needed)):
        sys.path[:] = [folder for folder in sys.path if not _is_working_folder(folder)]


def _is_working_folder(folder: str) -> bool:
    return os.path.isdir(folder or os.curdir) and os.path.samefile(folder or os.curdir, os.curdir)


if __name__ == "__main__":
    sys.exit(main())
