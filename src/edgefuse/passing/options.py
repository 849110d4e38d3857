"""Arguments that name one of a few options."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def choose(options: Mapping[str, T], name: str, argument: str) -> T:
    """The option that a string argument names."""
    if name not in options:
        raise ValueError(f"{argument} must be one of {list(options)}, got {name!r}")
    return options[name]
