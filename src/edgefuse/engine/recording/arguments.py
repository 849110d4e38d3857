"""Finding and replacing tensors among the arguments of a call."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

Arguments = Sequence[Any]
Keywords = dict[str, Any]

_WRITING_OPERATORS = {"__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__", "__set__"}


def first_of(kind: type[T], args: Arguments, kwargs: Keywords) -> T | None:
    """The first of a call's arguments, or of the lists among them, that is of that kind."""
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, kind):
            return arg
        if isinstance(arg, list | tuple) and (found := first_of(kind, arg, {})) is not None:
            return found
    return None


def all_of(kind: type[T], args: Arguments, kwargs: Keywords) -> list[T]:
    found: list[T] = []
    replaced(kind, found.append, (args, kwargs))
    return found


def replaced(kind: type[T], convert: Callable[[T], Any], tree: Any) -> Any:
    """Nested lists, tuples and dicts with each value of that kind converted. It is quicker than a pytree."""
    if isinstance(tree, kind):
        return convert(tree)
    if type(tree) is dict:
        return {name: replaced(kind, convert, item) for name, item in tree.items()}
    if type(tree) is list:
        return [replaced(kind, convert, item) for item in tree]
    if type(tree) is tuple or (isinstance(tree, tuple) and first_of(kind, tree, {}) is not None):  # not a Size
        return tuple([replaced(kind, convert, item) for item in tree])
    return tree


def writes_in_place(function: Any, kwargs: Keywords) -> bool:
    name = getattr(function, "__name__", "")
    in_place = name.endswith("_") and not name.endswith("__")
    return in_place or name in _WRITING_OPERATORS or bool(kwargs.get("inplace")) or kwargs.get("out") is not None
