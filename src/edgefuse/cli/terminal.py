"""Printing so that users' text stays text."""

import json
from typing import Any

from rich.console import Console


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(fields))


def printable(text: str, most: int | None = None) -> str:
    """With escapes in place of the characters that a terminal would obey."""
    shown = text if most is None or len(text) <= most else text[:most] + "…"
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in shown)
