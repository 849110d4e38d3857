"""Random numbers for compiled loops. Importing this imports Numba."""

import numpy as np

from edgefuse.common.jit import compiled

STEP, _SPREAD, _SCRAMBLE = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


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
