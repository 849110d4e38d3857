"""A tiny kernel that tries what all the others rely on, because llvmlite doesn't test the linker that loads them."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from edgefuse.engine.backends.cpu.vectors import F64, I64, POINTER, VOID, Address, Vectors

_FACTORS = (3.0, 5.0, 7.0, 11.0)


@dataclass(frozen=True)
class Probe:
    """Words: (count, x, *results). It takes a constant from memory, an atomic addition, the heap and the C library."""

    def render(self, b: Vectors) -> None:
        words, count = Address(b.function.args[0], torch.float64), len(_FACTORS)
        b.atomic_rmw("add", words.pointer, I64(1), "acq_rel")
        heap = Address(b.external("malloc", POINTER, I64(8 * count)), torch.float64)
        sine = b.external("sin", F64, b.load(b.advance(words, I64(1)).pointer, typ=F64))
        b.store_vector(b.fmul(b.repeated(sine, count), b.constant(_FACTORS, torch.float64)), heap, count)
        b.store_vector(b.load_vector(heap, count), b.advance(words, I64(2)), count)
        b.external("free", VOID, heap.pointer)
        b.ret_void()


class _Words(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int64), ("x", ctypes.c_double), ("results", ctypes.c_double * len(_FACTORS)))


def is_right(entry: Callable[[int], None]) -> bool:
    """Given the loaded `Probe`."""
    words = _Words(0, 0.5)
    entry(ctypes.addressof(words))
    return words.count == 1 and all(map(math.isclose, words.results, (math.sin(0.5) * x for x in _FACTORS)))
