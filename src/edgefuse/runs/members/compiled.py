"""The inner loop of Tanimoto's similarity. Importing this imports Numba."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from edgefuse.common.jit import compiled
from edgefuse.common.loop_parts import index

_intrinsic: Any = intrinsic  # its callers leave out the first argument, which mypy doesn't know


@_intrinsic
def _count_ones(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), emit


@compiled
def fill_tanimoto(out: np.ndarray, new: Any, fixed: Any) -> None:
    """out[i, j] = |new i ∩ fixed j| / |new i ∪ fixed j|, for `Sets` laid out by row and by item."""
    shared = np.empty(out.shape[1], np.int64)
    for row in range(len(out)):
        shared[:] = 0
        for position, word in enumerate(new.bits[row]):
            if word:
                fixed_words = fixed.bits[position]
                for other in range(len(shared)):
                    shared[other] += _count_ones(word & fixed_words[other])
        for item in new.rare[new.offsets[row] : new.offsets[row + 1]]:
            for other in fixed.rare[fixed.offsets[item] : fixed.offsets[item + 1]]:
                shared[index(other)] += 1
        size, fixed_sizes, similarities = new.sizes[row], fixed.sizes, out[row]
        for other in range(len(shared)):
            both = np.float32(np.int32(shared[other]))
            similarities[other] = both / max(size + fixed_sizes[other] - both, np.float32(1))
