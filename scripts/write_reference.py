"""Write docs/api.md from the public names and their docstrings.

python scripts/write_reference.py
"""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
NAMESPACES = ["", "nn", "models", "utils", "dataloading", "sampling", "data", "training", "runs"]
INTRODUCTION = """# API reference

Built from the docstrings by `python scripts/write_reference.py`. The built-ins of `edgefuse.function` and
`edgefuse.ops` are in [Graphs](graphs.md).
"""


def arguments(function: Any, is_method: bool = False) -> str:
    """Without annotations, and without defaults that have no short spelling."""

    def bare(parameter: inspect.Parameter) -> inspect.Parameter:
        is_plain = parameter.default is parameter.empty or not re.search("[<(]", repr(parameter.default)[:60])
        return parameter.replace(annotation=parameter.empty, default=parameter.default if is_plain else ...)

    try:
        parameters = list(inspect.signature(function).parameters.values())[is_method:]
    except ValueError:  # an exception that takes anything
        return ""
    return str(inspect.Signature(list(map(bare, parameters)))).replace("=Ellipsis", "=…")


def description(value: Any) -> str:
    """Its own docstring. An indented equation is a block of code in Markdown too."""
    text = inspect.cleandoc(value.__doc__ or "")
    is_generated = inspect.isclass(value) and text.startswith(f"{value.__name__}(")
    return "" if is_generated else text


def methods(kind: type) -> Iterator[str]:
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    for name, member in vars(kind).items():
        function = getattr(member, "__func__", member)
        if not name.startswith("_") and name not in fields and inspect.isfunction(function):
            summary = " ".join(description(function).partition("\n\n")[0].split())
            if summary or name == "forward":
                call = name + arguments(function, not isinstance(member, staticmethod))
                yield f"- `{call}`{summary and ': '}{summary}"


def entry(name: str, value: Any) -> str:
    parts = [f"### `{name}{arguments(value)}`", description(value)]
    return "\n\n".join(filter(None, [*parts, "\n".join(methods(value)) if inspect.isclass(value) else ""]))


def reference() -> str:
    sections, seen = [INTRODUCTION.strip()], set()
    for namespace in NAMESPACES:
        module = importlib.import_module(f"edgefuse.{namespace}".rstrip("."))
        sections.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and value.__name__ == name and value not in seen:
                seen.add(value)
                sections.append(entry(name, value))
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
