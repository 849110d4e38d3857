"""Mapping files into memory, and asking the system for the pages that a batch is about to read.

Left alone, the system would fetch missing pages one at a time, each with a hundred neighbours that nobody wants.
"""

import ctypes
import math
import mmap
import os
import sys
import tempfile
import weakref
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy import ndarray

from edgefuse.common.atomic import NO_SPACE

PROBES = 64  # pages that are looked up in the cache, to tell whether asking for all of them is worth it
COPIES_ARE_RESERVED = sys.platform == "win32"
_TOO_LITTLE_MEMORY = (8, 1455)  # as Windows numbers its errors
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
# How an optional call fails. Some builds of Python lack them, as conda's does, and some file systems refuse them.
_UNAVAILABLE = AttributeError, NotImplementedError, OSError

_files: dict[range, int] = {}  # the descriptor behind each span of addresses


class MappedFile:
    """A file's bytes in memory. A write to a tensor on them must neither crash nor reach the file.

    So they are mapped copy-on-write. But Windows sets memory aside for all that could be copied, and there only the
    parts that may be written to are.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.whole = _mapped(file, 0, 0, mmap.ACCESS_READ) if COPIES_ARE_RESERVED else _copied(file)

    def part(self, offset: int, size: int, writable: bool) -> torch.Tensor:
        if not COPIES_ARE_RESERVED:
            return torch.frombuffer(self.whole, dtype=torch.uint8, count=size, offset=offset)
        if writable:
            return self._reserved_part(offset, size)
        # PyTorch warns of a buffer that says it is read-only.
        data: Any = (ctypes.c_char * size).from_address(np.frombuffer(self.whole, np.uint8).ctypes.data + offset)
        data.kept_alive = self.whole
        return torch.frombuffer(data, dtype=torch.uint8)

    def _reserved_part(self, offset: int, size: int) -> torch.Tensor:
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        # A file that is open for writing is a temporary one of our own, which can take the writes itself.
        access = mmap.ACCESS_WRITE if self._file.writable() else mmap.ACCESS_COPY
        try:
            mapping = _mapped(self._file, offset - skipped, skipped + size, access)
        except OSError as error:
            if getattr(error, "winerror", None) not in _TOO_LITTLE_MEMORY:
                raise
            raise MemoryError(
                f"Windows can't reserve {size:,} bytes for writes to a field of {self._file.name}; "
                "open it with read_only=True"
            ) from None
        return torch.frombuffer(mapping, dtype=torch.uint8, offset=skipped)


def _mapped(file: BinaryIO, offset: int, size: int, access: int) -> mmap.mmap:
    """On Windows, mapping rewinds the file behind the back of its buffer."""
    position = os.lseek(file.fileno(), 0, os.SEEK_CUR)
    try:
        return mmap.mmap(file.fileno(), size, access=access, offset=offset)
    finally:
        os.lseek(file.fileno(), position, os.SEEK_SET)


def _copied(file: BinaryIO) -> mmap.mmap:
    if sys.platform != "linux":
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    # Linux would refuse to reserve memory for a copy of a file that is larger than its memory.
    mapping = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    start = np.frombuffer(mapping, np.uint8).ctypes.data
    span = range(start, start + len(mapping))
    _files[span] = os.dup(file.fileno())
    weakref.finalize(mapping, lambda: os.close(_files.pop(span))).atexit = False
    return mapping


def zeros_on_disk(shape: tuple[int, ...], dtype: torch.dtype, folder: str | os.PathLike[str]) -> torch.Tensor:
    """A tensor of zeros that is mapped from an anonymous file in `folder`, which is deleted with the tensor."""
    if not (size := math.prod(shape) * dtype.itemsize):
        return torch.zeros(shape, dtype=dtype, device="cpu")
    with tempfile.TemporaryFile(dir=folder) as file:  # the mapping keeps it alive
        try:  # so that a full disk is an error now, and not a signal later
            os.posix_fallocate(file.fileno(), 0, size)
        except _UNAVAILABLE as error:
            if isinstance(error, OSError) and error.errno in NO_SPACE:
                raise OSError(error.errno, error.strerror, os.fspath(folder)) from None
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=size)).view(dtype).view(shape)


def expect_reads(address: int, row_bytes: int, rows: ndarray) -> None:
    """Start fetching those rows of the array at `address`, if that is in a mapped file and some are not in memory."""
    for span, file in list(_files.items()):
        if address in span and row_bytes and len(rows):
            start = address - span.start
            probes = start + row_bytes * rows[:: len(rows) // PROBES + 1].astype(np.int64)
            if not all(_is_cached(file, offset) for offset in probes.tolist()):
                with suppress(*_UNAVAILABLE):
                    _fetch(file, start + row_bytes * np.sort(rows).astype(np.int64), row_bytes)


def _is_cached(file: int, offset: int) -> bool:
    try:
        os.preadv(file, [bytearray(1)], offset, os.RWF_NOWAIT)
    except _UNAVAILABLE as error:
        return not isinstance(error, BlockingIOError)
    return True


def _fetch(file: int, offsets: ndarray, length: int) -> None:
    """One request for each run of pages. The disk works on many of them at once."""
    first, last = offsets // mmap.PAGESIZE, (offsets + length - 1) // mmap.PAGESIZE
    gaps = first[1:] > last[:-1] + 1
    starts, stops = first[np.append(True, gaps)] * mmap.PAGESIZE, (last[np.append(gaps, True)] + 1) * mmap.PAGESIZE
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        os.posix_fadvise(file, start, stop - start, os.POSIX_FADV_WILLNEED)
