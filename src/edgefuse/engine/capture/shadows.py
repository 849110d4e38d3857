"""Replacing methods of one module, and of its copies, while its class and all other instances stay as they are.

A *shadow* is an attribute of the instance that hides the method. Stored pickles name `blank_module`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from types import MethodType
from typing import Any

from torch import nn

# Each is called with the module, the method's name and then the method's own arguments.
Replacements = Mapping[str, Callable[..., Any]]


class _Shadow(partial[Any]):
    pass


def shadow(module: nn.Module, replacements: Replacements) -> None:
    """An attribute that a user has set on the instance stays."""
    for name, replacement in {**_UPKEEP, **replacements}.items():
        if name not in vars(module) or type(vars(module)[name]) is _Shadow:
            own = vars(module)[name] = _Shadow(replacement, module, name)
            if name not in _UPKEEP:  # other tools read its signature
                own.__wrapped__ = MethodType(getattr(type(module), name), module)  # type: ignore[attr-defined]
                own.__name__ = name  # type: ignore[attr-defined]


def remove_shadows(module: nn.Module) -> None:
    for name in _replacements(module):
        del vars(module)[name]


def blank_module(replacements: Replacements, make: Callable[..., nn.Module], *args: Any) -> nn.Module:
    """The start of a copy, with shadows of its own."""
    shadow(module := make(*args), replacements)
    return module


def _replacements(module: nn.Module) -> dict[str, Any]:
    return {name: value.func for name, value in vars(module).items() if type(value) is _Shadow}


def _reduce(module: nn.Module, name: str, protocol: int) -> Any:
    reduced: Any = type(module).__reduce_ex__(module, protocol)
    make, args, *optional = reduced
    state, *rest = optional or [None]
    if isinstance(state, dict):
        state = {key: value for key, value in state.items() if type(value) is not _Shadow}
    replacements = {name: function for name, function in _replacements(module).items() if name not in _UPKEEP}
    return blank_module, (replacements, make, *args), state, *rest


def _replicate(module: nn.Module, name: str) -> nn.Module:
    """For `nn.DataParallel`, which copies the attributes."""
    return blank_module(_replacements(module), getattr(type(module), name), module)


def _prepare_for_torchscript(module: nn.Module, name: str) -> nn.Module:
    """TorchScript compiles the class's own methods."""
    remove_shadows(module)
    return getattr(module, name, lambda: module)()


_UPKEEP: Replacements = {
    "__reduce_ex__": _reduce,
    "_replicate_for_data_parallel": _replicate,
    "__prepare_scriptable__": _prepare_for_torchscript,
}
