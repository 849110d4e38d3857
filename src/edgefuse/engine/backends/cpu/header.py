"""The block of 8-byte words that a kernel takes: this header, then its inputs, then its outputs.

A buffer is passed by address, a floating-point number as a double and any other number as an int64.
"""

import ctypes
from typing import NamedTuple

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # a kernel, which is called with the block's address
TILE_ROWS = 12  # a matrix product's tiles have this many rows, or half as many, so its chunks are multiples of it


class Header(NamedTuple):
    claims: int  # counts the chunks that threads have claimed
    chunks: int
    bounds: int  # the address of the first row of each chunk, and of the end
    longest_row: int = 0
    offsets: int = 0
    neighbours: int = 0
    edge_ids: int = 0
    owners: int = 0
    slots: int = 0
    positions: int = 0
