"""Help as plain text, in which a switch shows no value and an example can be copied."""

from collections import defaultdict
from typing import Any


def examples(*lines: str) -> str:
    """An epilogue that lists these command lines. The mark \\b keeps them from being wrapped."""
    return "\n".join(["\b", "Examples:" if lines[1:] else "Example:", *(f"  edgefuse {line}" for line in lines)])


def write_options(command: Any, ctx: Any, formatter: Any) -> None:
    """Lists each option under its `rich_help_panel`, which Typer's plain help ignores."""
    sections = defaultdict(list)
    for parameter in command.get_params(ctx):
        if record := parameter.get_help_record(ctx):
            title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.capitalize()}s"
            sections[title].append(record)
    for title, records in sections.items():
        with formatter.section(title):
            formatter.write_dl(records)
