"""A safetensors file with checksums. Each covers one block of a tensor, so reading a few rows checks only those."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from edgefuse.formats.safetensors_files import save_tensors

FORMAT, VERSION = "edgefuse graphs", "1"
BLOCK_BYTES = 1 << 16
# A complex tensor is stored as pairs of reals, under a name with this ending.
COMPLEX = ":complex"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], contents: Any) -> None:
    """Write contiguous tensors of the CPU, and their description `contents` as JSON."""
    reals = {key: tensor for key, tensor in tensors.items() if not tensor.is_complex()}
    reals |= {key + COMPLEX: torch.view_as_real(tensor) for key, tensor in tensors.items() if tensor.is_complex()}
    checksums = [zlib.crc32(block) for key in sorted(reals) for block in _blocks(reals[key])]
    reals["checksums"] = torch.tensor(checksums, dtype=torch.int64, device="cpu")
    text = json.dumps(contents)
    metadata = {"format": FORMAT, "version": VERSION, "contents": text, "checksum": _header_checksum(reals, text)}
    save_tensors(path, reals, metadata)


class StoredTensor:
    """A tensor in a file that is mapped into memory. Each block is checked when it is first read."""

    def __init__(self, key: str, tensor: Tensor, checksums: list[int]) -> None:
        self.key, self.shape = key, tensor.shape
        self._tensor, self._unchecked = tensor, dict(enumerate(checksums))

    def read(self, rows: slice | None = None) -> Tensor:
        """Those rows, by default the whole tensor, as a view of the file."""
        if self._unchecked:
            self._check(rows)
        return self._tensor if rows is None else self._tensor[rows]

    def _check(self, rows: slice | None) -> None:
        start, end = 0, self._tensor.nbytes
        if rows is not None:
            row_bytes = end // self.shape[0]
            start, end = rows.start * row_bytes, rows.stop * row_bytes
        numbers = [number for number in range(start // BLOCK_BYTES, _count_blocks(end)) if number in self._unchecked]
        if numbers and list(map(zlib.crc32, _blocks(self._tensor, numbers))) != list(map(self._unchecked.pop, numbers)):
            raise ValueError(f"it is damaged: the tensor {self.key} doesn't match its checksum")


def open_tensors(path: str | os.PathLike[str]) -> tuple[dict[str, StoredTensor], Any]:
    """The tensors and `contents` that `write_tensors` was given. The files of release 0.1.0 have no checksums."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_version(metadata)
            tensors = {key: file.get_tensor(key) for key in sorted(file.keys())}
    except SafetensorError as error:
        raise ValueError(f"it is cut short or damaged, or is no file of graphs ({error})") from error
    has_checksums = "checksum" in metadata or "checksums" in tensors
    if has_checksums and metadata.get("checksum") != _header_checksum(tensors, metadata["contents"]):
        raise ValueError("it is damaged: its header doesn't match its checksum")
    checksums = iter(tensors.pop("checksums").tolist() if has_checksums else ())

    stored = {}
    for key, tensor in tensors.items():
        if key.endswith(COMPLEX) and tensor.is_floating_point() and tensor.shape[-1:] == (2,):
            key, tensor = key.removesuffix(COMPLEX), torch.view_as_complex(tensor)
        stored[key] = StoredTensor(key, tensor, list(islice(checksums, _count_blocks(tensor.nbytes))))
    return stored, json.loads(metadata["contents"])


def _check_version(metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError("it holds tensors, but save_graphs didn't write it")
    if metadata.get("version") != VERSION:
        raise ValueError(f"it has format version {metadata.get('version')}, which needs a later release of edgefuse")


def _header_checksum(tensors: Mapping[str, Tensor], contents: str) -> str:
    layout = [[key, str(tensors[key].dtype), list(tensors[key].shape)] for key in sorted(tensors)]
    return str(zlib.crc32(json.dumps([contents, layout]).encode()))


def _blocks(tensor: Tensor, numbers: Iterable[int] | None = None) -> Iterator[memoryview]:
    """The bytes of those blocks of a contiguous tensor, by default of all."""
    if tensor.numel():
        data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data
        for number in range(_count_blocks(len(data))) if numbers is None else numbers:
            yield data[number * BLOCK_BYTES : (number + 1) * BLOCK_BYTES]


def _count_blocks(num_bytes: int) -> int:
    return -(-num_bytes // BLOCK_BYTES)
