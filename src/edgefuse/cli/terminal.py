"""Printing so that users' text stays text."""

import json
from typing import Any

from rich.console import Console
from rich.table import Table


def print_blocks(*blocks: str | Table) -> None:
    """Text is left for the terminal to wrap, and no line ends in the spaces that tables are padded with."""
    console = Console(markup=False, highlight=False, emoji=False)
    with console.capture() as captured:
        for block in blocks:
            console.print(block, soft_wrap=isinstance(block, str))
    print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="")


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(fields))


def printable(text: str, most: int | None = None) -> str:
    """With escapes in place of the characters that a terminal would obey."""
    shown = text if most is None or len(text) <= most else text[:most] + "…"
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in shown)
