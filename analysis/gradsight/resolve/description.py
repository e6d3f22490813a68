"""What is known about a name in an installed package."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal["class", "function", "instance", "module", "other"]


class Installed(NamedTuple):
    """Names are qualified, and torch's are spelled as users do: "torch.nn.Module"."""

    kind: Kind
    name: str  # where re-exports lead
    ancestors: tuple[str, ...] = ()  # of a class or an instance, nearest first, as far as they are found
    returns: tuple[str, ...] = ()  # the class that a call of a function gives, then its ancestors
    fields: tuple[str, ...] = ()  # those that the class of a function's result declares, in order
    is_under_no_grad: bool = False  # a function, by its decorator


class Lookups(NamedTuple):
    """What an analysis learnt about the environment. Its result holds while the answers are the same."""

    packages: str  # a digest of the installed packages' names and versions
    present: tuple[tuple[str, bool], ...]
    described: tuple[tuple[str, Installed | None], ...]
    sources: tuple[tuple[str, str], ...] = ()  # the files whose code was followed, with their stamps
