"""The features of one type of node or edge."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError, MissingKeyError
from edgefuse.graphs.parts.fields import Field, Fields, LazyFields, check_rows, lookup
from edgefuse.graphs.parts.partition import Partition

Initializer = Callable[[tuple[int, ...], torch.dtype, torch.device, slice], Tensor]
_MANY_ROWS = 4096  # beyond this, picking them from a one-column field as from a vector pays


def zero_initializer(shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device, id_range: slice) -> Tensor:
    """Zeros, which is what rows get unless a graph is told otherwise."""
    return torch.zeros(shape, dtype=dtype, device=ctx)


class Frame(MutableMapping[str, Tensor]):
    """A dict of tensors that all have `num_rows` rows and lie on `device`.

    `kind` says in errors what a row stands for. In a batch, a partition says which rows each graph owns.
    """

    _partition: Partition | None = None  # that of a lone graph is made on demand
    initializers: Mapping[str | None, Initializer] = {}  # by field, None for the rest; replaced, never changed

    def __init__(self, kind: str, num_rows: int, device: torch.device, partition: Partition | None = None) -> None:
        self.kind = kind
        self.num_rows = num_rows
        self.device = device
        self._partition = partition
        self._fields: dict[str, Tensor] = {}

    @classmethod
    def of(cls, kind: str, partition: Partition, fields: dict[str, Tensor]) -> Frame:
        """A frame that takes over `fields`, which the library made to fit. They are not checked."""
        frame = cls(kind, partition.num_rows, partition.device, partition)
        frame._fields = fields
        return frame

    @classmethod
    def of_alike(cls, frames: Sequence[Frame]) -> Frame | None:
        """The rows of lone graphs as those of a batch. None unless all have the same fields, with rows of one kind."""
        first, by_graph = frames[0], [frame._fields for frame in frames]
        if not cls.are_single(frames) or len(set(map(len, by_graph))) > 1:
            return None
        try:
            parts = {name: [fields[name] for fields in by_graph] for name in first._fields}
            if any(len({rows.dtype for rows in own}) > 1 for own in parts.values()):  # `cat` would promote them
                return None
            joined = {name: torch.cat(own) for name, own in parts.items()}
        except (KeyError, RuntimeError):
            return None
        partition = Partition(np.array([frame.num_rows for frame in frames], np.int64), first.device)
        return cls.of(first.kind, partition, joined)

    def __getitem__(self, name: str) -> Tensor:
        return lookup(self._fields, name, self.kind)

    def __setitem__(self, name: str, value: Tensor) -> None:
        self.check(name, value, self.num_rows)
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        lookup(self._fields, name, self.kind)
        del self._fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)

    @property
    def partition(self) -> Partition:
        if self._partition is None:
            self._partition = Partition(np.array([self.num_rows], np.int64), self.device)
        return self._partition

    @partition.setter
    def partition(self, partition: Partition) -> None:
        if partition.num_rows != self.num_rows:
            raise InvalidValueError(
                f"the {self.kind} counts add up to {partition.num_rows}, but expected {self.num_rows}"
            )
        self._partition = partition

    @property
    def num_graphs(self) -> int:
        return 1 if self._partition is None else len(self._partition)

    @staticmethod
    def are_single(frames: Iterable[Frame]) -> bool:
        """Whether each has the rows of one graph."""
        return {1}.issuperset([len(frame._partition.counts) for frame in frames if frame._partition is not None])

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # apart from its graph, a frame is only its fields

    def rows_per_graph(self) -> Tensor:
        if self.num_graphs == 1:  # to a trace, `num_rows` may be a symbol
            return torch.full((1,), self.num_rows, device=self.device)
        return self.partition.device_counts().clone()

    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(value.shape[1:]) for name, value in self._fields.items()}

    def rows_of(self, field: Field, argument: str) -> Tensor:
        """The field of that name; or the tensor that a user gave as that `argument`, which must have as many rows."""
        if isinstance(field, str):
            return self[field]
        check_rows(argument, field, self.num_rows, self.kind)
        return field

    def read(self, ids: Tensor) -> Fields:
        """The rows `ids` of every field."""
        return LazyFields(self.kind, self._fields, lambda rows: rows[ids])

    def write(self, fields: Fields, ids: Tensor | None = None) -> None:
        """Replace whole fields, or only their rows `ids`; the other rows of a new field are blank."""
        for name, value in fields.items():
            self[name] = value if ids is None else self._with_rows(name, value, ids)

    def set_initializer(self, initializer: Initializer, field: str | None) -> None:
        initializers = {**self.initializers, field: initializer}
        self.initializers = {} if all(own is zero_initializer for own in initializers.values()) else initializers

    def blank(self, name: str, like: Tensor, start: int = 0, count: int | None = None) -> Tensor:
        """Rows of a field that nothing has set: zeros, or what its initialiser gives. By default, all of them."""
        shape = (self.num_rows if count is None else count, *like.shape[1:])
        if not self.initializers:
            return like.new_zeros(shape)
        initializer = self.initializers.get(name) or self.initializers.get(None, zero_initializer)
        rows = initializer(shape, like.dtype, self.device, slice(start, start + shape[0]))
        if rows.shape != shape:
            raise InvalidValueError(
                f"the initialiser of {self.kind} field {name!r} gave {tuple(rows.shape)}, not {shape}"
            )
        return rows.to(self.device, like.dtype)

    def shared(self) -> Frame:
        """A frame on the same dict, until one of the two enters a local scope."""
        return self._like(self.num_rows, self._partition, self._fields)

    def copy(self, with_fields: bool = True) -> Frame:
        """A new frame of the same tensors, or of none."""
        return self._like(self.num_rows, self._partition, self._fields.copy() if with_fields else {})

    def as_one_graph(self) -> Frame:
        """A new frame of the same tensors, whose rows all belong to one graph."""
        return self._like(self.num_rows, None, self._fields.copy())

    def clone(self) -> Frame:
        """A new frame of copies of the tensors."""
        return self._like(self.num_rows, self._partition, {name: x.clone() for name, x in self._fields.items()})

    def to(self, device: torch.device, **options: Any) -> Frame:
        """A new frame of the same tensors, moved if they lie elsewhere."""
        if device == self.device:
            return self.copy()
        frame = self._like(self.num_rows, None if self._partition is None else self._partition.to(device), {})
        frame.device = device
        frame.write({name: x.to(device, **options) for name, x in self._fields.items()})
        return frame

    def pin_memory(self) -> Frame:
        return self._like(self.num_rows, self._partition, {name: x.pin_memory() for name, x in self._fields.items()})

    def take(self, ids: Tensor, partition: Partition | None) -> Frame:
        """A new frame of the rows `ids`, which `partition` assigns to graphs."""
        return self._like(ids.shape[0], partition, {name: _rows(x, ids) for name, x in self._fields.items()})

    def among(self, ids: Tensor) -> Frame:
        """A new frame of the rows `ids`, which stay in their graphs and so must come graph by graph."""
        return self.take(ids, None if self.num_graphs == 1 else self.partition.among(ids, self.kind))

    def graph_by_graph(self, ids: Tensor) -> Tensor:
        """Those rows in order of their graphs, and otherwise as they come."""
        return ids if self.num_graphs == 1 else ids[self.partition.owners()[ids].argsort(stable=True)]

    def extended(self, count: int, fields: Fields) -> Frame:
        """A new frame with `count` more rows, which hold `fields`. Where rows lack a field, they are blank."""
        frame = self._like(self.num_rows + count, None, {})
        for name in {**self._fields, **fields}:
            new = fields[name] if name in fields else self.blank(name, self[name], self.num_rows, count)
            self.check(name, new, count)
            old = self[name] if name in self else self.blank(name, new)
            self._check_alike(name, old, new)
            frame._fields[name] = torch.cat([old, new])
        return frame

    def snapshot(self) -> dict[str, Tensor]:
        return self._fields.copy()

    def set_aside(self) -> dict[str, Tensor]:
        """Go on with a copy of the dict of fields, and return the dict for `restore`."""
        fields = self._fields
        self._fields = fields.copy()
        return fields

    def restore(self, fields: dict[str, Tensor]) -> None:
        self._fields = fields

    def check(self, name: str, value: Tensor, count: int) -> None:
        check_rows(name, value, count, self.kind)
        if value.device != self.device:
            raise InvalidValueError(
                f"{self.kind} field {name!r} is on {value.device}; expected the graph's, {self.device}"
            )

    def _like(self, num_rows: int, partition: Partition | None, fields: dict[str, Tensor]) -> Frame:
        frame = Frame(self.kind, num_rows, self.device, partition)
        frame._fields = fields
        if self.initializers:
            frame.initializers = self.initializers
        return frame

    def _with_rows(self, name: str, rows: Tensor, ids: Tensor) -> Tensor:
        self.check(name, rows, len(ids))
        whole = self[name] if name in self else self.blank(name, rows)
        self._check_alike(name, whole, rows)
        return whole.index_copy(0, ids, rows)

    def _check_alike(self, name: str, whole: Tensor, rows: Tensor) -> None:
        if (whole.shape[1:], whole.dtype) != (rows.shape[1:], rows.dtype):
            raise InvalidValueError(
                f"cannot replace some rows of {self.kind} field {name!r} by {rows.dtype} {tuple(rows.shape[1:])}; "
                f"expected {whole.dtype} {tuple(whole.shape[1:])} like the others"
            )


def joined_field(fields: Mapping[int, Fields], name: str, kind: str, owner: str) -> Tensor:
    """The rows of one field, given the fields of each `owner`, a graph or a type, by its position."""
    parts = [own[name] for own in fields.values() if name in own]
    if not parts or len(parts) < len(fields):
        position = next((position for position, own in fields.items() if name not in own), 0)
        raise MissingKeyError(f"{owner} {position} has no {kind} field {name!r}; every {owner} needs it")
    if len({part.dtype for part in parts}) > 1:  # `cat` would promote them
        _check_same_rows(dict(zip(fields, parts, strict=True)), f"{kind} field {name!r}", owner)
    try:
        return torch.cat(parts)
    except RuntimeError:
        _check_same_rows(dict(zip(fields, parts, strict=True)), f"{kind} field {name!r}", owner)
        raise


def _check_same_rows(parts: dict[int, Tensor], what: str, owner: str) -> None:
    (first, expected), *others = ((position, f"{x.dtype} {tuple(x.shape[1:])}") for position, x in parts.items())
    for position, found in others:
        if found != expected:
            raise InvalidValueError(
                f"{what} has rows of {found} in {owner} {position}, but of {expected} in {owner} {first}"
            )


def _rows(field: Tensor, ids: Tensor) -> Tensor:
    """PyTorch picks many rows from a vector twice as fast as from a matrix of one column."""
    is_plain = type(field) is Tensor and field.layout is torch.strided and not field.requires_grad
    if is_plain and ids.shape[0] > _MANY_ROWS and field.shape[1:] == (1,):
        return field.squeeze(1).index_select(0, ids).unsqueeze_(1)
    return field.index_select(0, ids)
