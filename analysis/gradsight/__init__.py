"""Finds PyTorch gradient bugs. The stable interface is the `gradsight` command, and `gradsight.watch`."""

__version__ = "0.1.0"
__all__ = ["__version__", "watch"]

TYPE_CHECKING = False  # `typing` would slow down each start of the command
if TYPE_CHECKING:
    from gradsight_server.watch import watch
else:

    def __getattr__(name: str) -> object:
        if name != "watch":
            raise AttributeError(f"module 'gradsight' has no attribute {name!r}")
        from gradsight_server.watch import watch  # it imports torch

        return watch
