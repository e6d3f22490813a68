"""Static analysis of PyTorch gradients. The stable interface is the `gradsight` command."""

__version__ = "0.1.0"
