"""Choosing a data set by its name."""

from collections.abc import Iterable

from edgefuse.passing.options import choose


def known_name(name: str, names: Iterable[str]) -> str:
    """The one of `names` that `name` spells, in any letter case."""
    return choose({known.lower(): known for known in names}, name.lower(), "name")
