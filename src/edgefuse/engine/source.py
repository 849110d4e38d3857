"""Writing a straight-line Python function, for work on every call that loops over tables would make too slow."""

from collections.abc import Callable
from typing import Any


class Source:
    """The text of a function with those parameters, and the objects that it names."""

    def __init__(self, parameters: str) -> None:
        self._lines = [f"def generated({parameters}):"]
        self._globals: dict[str, Any] = {}

    def name(self, constant: Any) -> str:
        """A name for an object, which then lives as long as the function."""
        name = f"c{len(self._globals)}"
        self._globals[name] = constant
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.name(function)}({', '.join(arguments)})"

    def assign(self, expression: str) -> str:
        """The name of a new variable with that value."""
        name = f"t{len(self._lines)}"
        self.line(f"{name} = {expression}")
        return name

    def line(self, text: str) -> None:
        self._lines.append(text)

    def function(self, result: str) -> Callable[..., Any]:
        text = "\n    ".join([*self._lines, f"return {result}"])
        exec(compile(text, f"{__file__} (generated)", "exec"), self._globals)
        return self._globals.pop("generated")
