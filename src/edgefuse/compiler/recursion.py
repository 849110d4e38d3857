"""Rendering recurses a few frames per node, and makes enough objects to set off a slow, full collection."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def room_to_recurse(nodes: int) -> Iterator[None]:
    limit, collecting = sys.getrecursionlimit(), gc.isenabled()
    gc.disable()
    sys.setrecursionlimit(limit + 8 * nodes)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()
