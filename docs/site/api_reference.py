"""Tells autodoc which names belong in the API reference, and that their docstrings are Markdown."""

import importlib
import inspect
import re
import textwrap
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

from docutils.nodes import Node
from docutils.utils import new_document
from myst_parser.config.main import MdParserConfig
from myst_parser.mdit_to_docutils.sphinx_ import SphinxRenderer
from myst_parser.parsers.mdit import create_md_parser
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

NAMESPACES = ["", "nn", "models", "utils", "dataloading", "sampling", "data", "training", "runs"]
FOR_THE_ENGINE = {"kind_for_tracing", "stand_in"}  # the methods by which `ef.fused` traces an argument
# Formulas in running text, such as h'_i = Σ_{j} mods[r](x), would be taken for these.
DIALECT = MdParserConfig(disable_syntax=["emphasis", "link", "html_inline"])


@cache
def public_names() -> dict[Any, str]:
    """Each public class and function, with its full name. One that has several names stands once, under its own."""
    names: dict[Any, str] = {}
    for namespace in NAMESPACES:
        module = importlib.import_module(f"edgefuse.{namespace}".rstrip("."))
        for name in module.__all__:
            value = getattr(module, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and value.__name__ == name:
                names.setdefault(value, f"{module.__name__}.{name}")
    return names


def own_docstring(value: Any) -> str:
    """Nothing for a dataclass or a named tuple whose docstring only repeats its signature."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def lists(kind: type, name: str) -> bool:
    """A class lists its documented methods and properties, and those of any base of ours that has no entry."""
    if name.startswith("_") or name in FOR_THE_ENGINE or name in getattr(kind, "__dataclass_fields__", ()):
        return False
    bases = takewhile(lambda base: base not in public_names(), kind.__mro__[1:])
    member = next((vars(own)[name] for own in (kind, *bases) if name in vars(own) and _is_ours(own)), None)
    member = getattr(member, "__func__", member)
    is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
    return is_code and bool(member.__doc__ or name == "forward")


def _is_ours(value: Any) -> bool:
    """Unlike a class from PyTorch, or the base that `MessagePassing` gains once PyG is imported."""
    return value.__module__.startswith("edgefuse.") and hasattr(inspect.getmodule(value), value.__name__)


def markdown(docstring: str) -> str:
    """With examples in code blocks and `Args:` as a list. An indented equation is a block of code as it stands."""

    def converted(paragraph: str) -> str:
        heading, _, body = paragraph.partition("\n")
        if heading.startswith(">>> "):
            return f"```pycon\n{paragraph}\n```"
        if heading == "Args:":
            return re.sub(r"(?m)^(\S+):", r"- `\1`:", textwrap.dedent(body))
        return paragraph

    return "\n\n".join(map(converted, docstring.split("\n\n")))


class Markdown(SphinxDirective):
    """Markdown within reStructuredText, which is all that autodoc writes."""

    has_content = True

    def run(self) -> list[Node]:
        document = new_document(self.get_source_info()[0], self.state.document.settings)
        parser = create_md_parser(DIALECT, SphinxRenderer)
        parser.options["document"] = document
        parser.render("\n".join(self.content))
        return document.children


def _skip(app: Sphinx, what: str, name: str, value: Any, *_: Any) -> bool:
    place = app.env.current_document
    if what == "module":
        return not callable(value) or public_names().get(value) != f"{place.autodoc_module}.{name}"
    return not lists(getattr(importlib.import_module(place.autodoc_module), place.autodoc_class), name)


def _describe(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    text = markdown("\n".join(lines).strip())
    if what == "class" and not _is_ours(value):
        text = f"The class `{value.__module__}.{value.__name__}`."
    elif what == "class" and (base := next(filter(public_names().get, value.__mro__[1:]), None)):
        text += f"\n\nIt is a subclass of {{py:class}}`~{public_names()[base]}`."
    elif what == "method" and (function := public_names().get(value)):
        text = f"The same as {{py:func}}`{function}`, with this graph as its first argument."
    lines[:] = [".. markdown::", "", *textwrap.indent(text, "   ").splitlines(), ""] if text else []


def setup(app: Sphinx) -> None:
    app.add_directive("markdown", Markdown)
    app.connect("autodoc-skip-member", _skip)
    app.connect("autodoc-process-docstring", _describe)
