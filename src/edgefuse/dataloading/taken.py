"""Some rows of a frame, of which each field is copied only when it is first read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar, cast

import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.graphs.frames import Frame
from edgefuse.graphs.subgraphs import NID
from edgefuse.topology import send

K = TypeVar("K")


class Once:
    """A tensor that is made when it is first asked for."""

    def __init__(self, make: Callable[[], Tensor]) -> None:
        self._make = make
        self._tensor: Tensor | None = None

    def __call__(self) -> Tensor:
        if self._tensor is None:
            with torch.inference_mode(False):  # a first read under no_grad must not cut later ones off from a gradient
                self._tensor = self._make()
        return self._tensor


class Pending(MutableMapping[K, Tensor]):
    """A dict of tensors, some of which are yet to be made."""

    def __init__(self, entries: dict[K, Tensor | Once]) -> None:
        self.entries = entries

    def __getitem__(self, name: K) -> Tensor:
        entry = self.entries[name]
        return entry() if isinstance(entry, Once) else entry

    def __setitem__(self, name: K, value: Tensor) -> None:
        self.entries[name] = value

    def __delitem__(self, name: K) -> None:
        del self.entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[K]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def copy(self) -> Pending[K]:
        return Pending(self.entries.copy())


class TakenFrame(Frame):
    """A frame whose fields stay unread when it is copied or moved."""

    def __init__(self, kind: str, num_rows: int, device: torch.device, entries: dict[str, Tensor | Once]) -> None:
        super().__init__(kind, num_rows, device)
        self._fields = cast(dict[str, Tensor], Pending(entries))

    def to(self, device: torch.device, **options: Any) -> Frame:
        def moved(entry: Tensor | Once) -> Tensor | Once:
            if device == self.device:
                return entry
            return (
                Once(lambda: entry().to(device, **options)) if isinstance(entry, Once) else entry.to(device, **options)
            )

        entries = cast(Pending[str], self._fields).entries
        return TakenFrame(self.kind, self.num_rows, device, {name: moved(entry) for name, entry in entries.items()})


def taken(frame: Frame, kind: str, count: int, ids: Callable[[], ndarray], idtype: torch.dtype) -> Frame:
    """`count` rows of the fields that `frame` has now, and their ids as the field NID."""
    index = Once(lambda: send(torch.from_numpy(ids()), frame.device))
    fields = frame.copy()

    def rows_of(name: str) -> Once:
        return Once(lambda: fields[name].index_select(0, index()))

    entries: dict[str, Tensor | Once] = {name: rows_of(name) for name in fields}
    entries[NID] = Once(lambda: index().to(idtype, copy=True))
    return TakenFrame(kind, count, frame.device, entries)


def taken_rows(frame: Frame, kind: str, ids: ndarray, idtype: torch.dtype) -> Frame:
    return taken(frame, kind, len(ids), lambda: ids, idtype)
