"""Message passing under `torch.compile`."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")


def outside_compiler(function: Callable[P, T], traceable: Callable[P, T] | None = None) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if torch.compiler.is_compiling():
            return (traceable or function)(*args, **kwargs)
        return function(*args, **kwargs)

    return call
