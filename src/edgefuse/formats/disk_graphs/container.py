"""A file of named arrays that can be written as a stream and mapped into memory.

head    MAGIC and the version
arrays  little-endian rows, each array from a multiple of ALIGNMENT
index   JSON: the graph's own entries, and each array's dtype, shape, offset and CRC-32
foot    the index's length and CRC-32, and MAGIC again
"""

import json
import math
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import torch
from torch import Tensor

from edgefuse.formats.disk_graphs.paging import MappedFile

MAGIC, VERSION = b"edgefuse graph", 1
HEAD, FOOT = struct.Struct(f"<{len(MAGIC)}sH"), struct.Struct(f"<QI{len(MAGIC)}s")
ALIGNMENT = 4096
PADDING = 1024  # zeros after each array of ids: at least the SLACK that kernels read ahead, in any release
CHUNK_BYTES = 16 << 20
_DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}


class Damaged(ValueError):
    """What is wrong with a file that began as ours."""


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._arrays = file, dict[str, Any]()
        file.write(HEAD.pack(MAGIC, VERSION))

    def add(self, name: str, chunks: Iterable[Tensor]) -> int:
        """Write one array, from at least one chunk of its rows. Returns their number."""
        self._file.write(bytes(-self._file.tell() % ALIGNMENT))
        offset, rows, checksum, kind = self._file.tell(), 0, 0, None
        for chunk in chunks:
            own = str(chunk.dtype).removeprefix("torch."), list(chunk.shape[1:])
            if own != (kind := kind or own):
                raise ValueError(f"the rows of {name} begin as {kind}, but go on as {own}")
            if chunk.numel():
                flat = chunk.detach().cpu().contiguous().as_strided([chunk.numel()], [1])
                data = flat.view(torch.uint8).numpy().data
                self._file.write(data)
                checksum = zlib.crc32(data, checksum)
            rows += len(chunk)
        if kind is None:
            raise ValueError(f"expected at least one chunk of {name}")
        self._arrays[name] = {"dtype": kind[0], "shape": [rows, *kind[1]], "offset": offset, "crc32": checksum}
        return rows

    def finish(self, entries: dict[str, Any]) -> None:
        index = json.dumps({**entries, "arrays": self._arrays}).encode()
        self._file.write(index + FOOT.pack(len(index), zlib.crc32(index), MAGIC))


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        head = file.read(HEAD.size)
        if len(head) < HEAD.size or not head.startswith(MAGIC):
            raise ValueError(f"{file.name} is not a graph that write_disk_graph made")
        if (version := HEAD.unpack(head)[1]) != VERSION:
            raise ValueError(f"{file.name} has format version {version}, and this release of edgefuse reads {VERSION}")
        self._mapped = MappedFile(file)
        self._map = self._mapped.whole
        self._end = len(self._map) - FOOT.size
        if self._end < HEAD.size or self._map[-len(MAGIC) :] != MAGIC:
            raise Damaged("its end is missing")
        length, checksum, _ = FOOT.unpack_from(self._map, self._end)
        if length > self._end or zlib.crc32(index := self._map[self._end - length : self._end]) != checksum:
            raise Damaged("its index fails its checksum")
        self.entries = json.loads(index)

    def array(self, name: str, writable: bool = False) -> Tensor:
        """The mapped array. Nothing is read yet. Unless it is `writable`, a write to it may end the process."""
        entry = self.entries["arrays"][name]
        dtype, shape, offset = _DTYPES[entry["dtype"]], entry["shape"], entry["offset"]
        count = math.prod(shape)
        if min(*shape, offset) < 0 or offset % ALIGNMENT or offset + count * dtype.itemsize > self._end:
            raise Damaged(f"{name} lies outside the file")
        if count == 0:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return self._mapped.part(offset, count * dtype.itemsize, writable).view(dtype).view(shape)

    def check(self, name: str, inspect: Callable[[Tensor], None] | None = None) -> None:
        """Read the array once, show each flat chunk to `inspect`, and compare the checksum."""
        entry, array, checksum = self.entries["arrays"][name], self.array(name), 0
        buffer = torch.empty(min(array.nbytes, CHUNK_BYTES), dtype=torch.uint8, device="cpu")
        self._file.seek(entry["offset"])
        for start in range(0, array.nbytes, CHUNK_BYTES):
            chunk = buffer[: array.nbytes - start]
            self._file.readinto(chunk.numpy().data)  # type: ignore[attr-defined]
            checksum = zlib.crc32(chunk.numpy().data, checksum)
            if inspect is not None:
                inspect(chunk.view(array.dtype))
        if checksum != entry["crc32"]:
            raise Damaged(f"{name} fails its checksum")
