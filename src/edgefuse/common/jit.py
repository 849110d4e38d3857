"""Compiling a loop over NumPy arrays with Numba."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(function: Callable[..., Any]) -> Any:
    """`function` as machine code that releases the GIL, kept in Numba's cache if some folder can be written to."""
    import numba  # slow to import

    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:
        return numba.njit(function, nogil=True, error_model="numpy")
