"""What compiled loops share: reading ahead, and random numbers. Importing this imports Numba."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from edgefuse.common.jit import compiled

index = np.uint64  # spares the test for a negative index
inlined: Any = numba.njit(inline="always", error_model="numpy")  # a call would count a reference to each array
AHEAD = 32  # how many items before its use a random read is started
STEP, _SPREAD, _SCRAMBLE = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


_intrinsic: Any = intrinsic  # its callers leave out the first argument, which mypy doesn't know


@_intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start loading `array[position]` into the cache."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        declared = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(declared, [builder.bitcast(address, pointer), word(0), word(3), word(1)])  # read, keep, data

    return numba.void(array, numba.int64), emit


@compiled
def random_bits(stream: np.uint64, draw: int) -> np.uint64:
    """That draw of a SplitMix64 generator. It has no state, so a node's draws don't depend on the rest of its batch."""
    bits = stream + STEP * np.uint64(draw + 1)
    bits = (bits ^ (bits >> np.uint64(30))) * _SPREAD
    bits = (bits ^ (bits >> np.uint64(27))) * _SCRAMBLE
    return bits ^ (bits >> np.uint64(31))


@compiled
def random_fraction(stream: np.uint64, draw: int) -> float:
    return np.int64(random_bits(stream, draw) >> np.uint64(11)) * 2.0**-53
