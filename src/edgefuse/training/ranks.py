"""The processes that `torchrun` starts, and what they send each other. With one process, nothing is sent."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor

from edgefuse.training.checkpoints import join_tensors, split_tensors

T = TypeVar("T")


@contextmanager
def joined(device: torch.device | str = "cpu") -> Iterator[torch.device]:
    """Connects the processes, if `torchrun` started several, and gives this one's device: for "cuda", its own GPU."""
    device = torch.device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or count() > 1:
        yield device
        return
    if device.type == "cuda":
        device = _own_gpu(device)
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def is_first() -> bool:
    """Whether this is the process that writes and prints."""
    return rank() == 0


def from_first(make: Callable[[], T]) -> T:
    """Calls `make` in the first process alone, and gives every process the result: JSON's values and tensors."""
    if count() == 1:
        return make()
    if is_first():
        layout, tensors = split_tensors(value := make())
        _broadcast(json.dumps(layout).encode())
        _broadcast(safetensors.torch.save(tensors))
        return value
    return join_tensors(json.loads(_broadcast()), safetensors.torch.load(_broadcast()).__getitem__)


def check_same(values: dict[str, Any]) -> None:
    """Raises in every process unless all have these same JSON values, such as settings and the files' checksums."""
    first = from_first(lambda: values)
    differs = torch.tensor([json.dumps(values.get(name)) != json.dumps(value) for name, value in first.items()])
    if names := [name for name, others in zip(first, total(differs.long()), strict=True) if others]:
        raise ValueError(f"every process must have the same data and options, but they differ in: {', '.join(names)}")


def shares_folder(folder: Path) -> bool:
    """Whether `folder` is here what it is to the first process, in which it exists."""
    if count() == 1:
        return True

    def leave_mark() -> str:
        (mark := folder / f".mark-{uuid.uuid4()}").touch()
        return mark.name

    mark = folder / from_first(leave_mark)
    is_shared = mark.exists()
    total(torch.zeros(1))  # all have looked
    if is_first():
        mark.unlink()
    return is_shared


def total(values: Tensor) -> Tensor:
    """Replaces `values` by their sum over the processes."""
    if count() > 1:
        _exchange(dist.all_reduce, values)
    return values


def gather(values: Tensor) -> list[Tensor]:
    """Each process's `values`, which have one shape."""
    parts = [values.new_empty(values.shape) for _ in range(count())]
    _exchange(dist.all_gather, parts, values.contiguous())
    return parts


def _broadcast(data: bytes = b"") -> bytes:
    size = torch.tensor(len(data))
    _exchange(dist.broadcast, size, 0)
    buffer = bytearray(data or int(size))
    _exchange(dist.broadcast, torch.frombuffer(buffer, dtype=torch.uint8), 0)
    return bytes(buffer)


def _exchange(collective: Callable[..., object], *arguments: object) -> None:
    try:
        collective(*arguments)
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] |\. .*", "", str(error).splitlines()[0])  # without gloo's source line and advice
        raise ConnectionError(f"process {rank()} of {count()} lost touch with another ({cause})") from error


def _own_gpu(device: torch.device) -> torch.device:
    here, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if device.index is not None and here > 1:
        raise ValueError(f"{here} processes can't share {device}: ask for cuda, and each takes a GPU of its own")
    if here > gpus:
        raise ValueError(f"each of the {here} processes on this machine needs a GPU of its own, but there are {gpus}")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if device.index is None else device
