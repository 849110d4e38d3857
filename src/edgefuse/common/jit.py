"""Compiling a loop over NumPy arrays with Numba."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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


def on_threads(loop: Callable[..., Any], count: int, threads: int, *arguments: Any) -> list[Any]:
    """The results of `loop(first, last, *arguments)` for that many parts of `range(count)`, each on a thread."""
    if threads <= 1:
        return [loop(0, count, *arguments)]
    own, *others = itertools.pairwise(count * part // threads for part in range(threads + 1))
    with ThreadPoolExecutor(len(others)) as pool:
        running = [pool.submit(loop, *part, *arguments) for part in others]
        return [loop(*own, *arguments), *(job.result() for job in running)]
