"""Why a file could not be read or written. Each message is one line that names the cause."""


class UnreadableSource(Exception):
    """The file cannot be read as a program."""


class SourceTooLarge(UnreadableSource):
    """The file is over one of the limits on size and nesting."""


class EditRefused(Exception):
    """The edit was not made, and the file is as it was."""
