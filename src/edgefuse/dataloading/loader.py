"""Mini-batches of whole graphs."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Subset, default_collate

from edgefuse.common.errors import InvalidValueError
from edgefuse.graphs.batches.batching import batch
from edgefuse.graphs.structure import Graph

Batcher = Callable[[Any], Any]  # from ids to a batch


class GraphDataLoader(DataLoader[Any]):
    """PyTorch's `DataLoader`, with all its arguments, for items that are graphs or hold some, as `(graph, label)` does.

    A data set with a method `batch(ids)`, as packed graphs have, makes its batches itself. That takes less time than
    receiving a batch from a worker, so none is started for it.

    With `use_ddp`, each rank gets its share of the items, shuffled by `ddp_seed` and the number given to `set_epoch`.
    """

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        **options: Any,
    ) -> None:
        if collate_fn is None and options.get("batch_size", 1) is not None:
            collate_fn = collate_graphs
        if use_ddp:
            shuffle, drop_last = options.pop("shuffle", False), options.get("drop_last", False)
            options["sampler"] = DistributedSampler(dataset, shuffle=shuffle, seed=ddp_seed, drop_last=drop_last)
        super().__init__(dataset, collate_fn=collate_fn, **options)

    def set_epoch(self, epoch: int) -> None:
        """Give the next epoch that number, which decides its order under `use_ddp`."""
        if not isinstance(self.sampler, DistributedSampler):
            raise InvalidValueError("set_epoch needs a loader with use_ddp=True")
        self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batcher = _packed_batcher(self.dataset) if self.collate_fn is collate_graphs else None
        if batcher is None or self.batch_sampler is None:
            return super().__iter__()
        if self.pin_memory and torch.cuda.is_available():  # only a loader can pin any kind of batch
            options: dict[str, Any] = {"batch_size": None, "pin_memory": True, "generator": self.generator}
            return iter(DataLoader(_Ids(), sampler=self.batch_sampler, collate_fn=batcher, **options))
        ids = iter(self.batch_sampler)
        # DataLoader draws a seed for its workers here. With the same draw, packing a data set changes no shuffle.
        torch.empty((), dtype=torch.int64, device="cpu").random_(generator=self.generator)
        return map(batcher, ids)


class _Ids(Dataset[Any]):
    def __getitem__(self, ids: Any) -> Any:
        return ids


def collate_graphs(items: Sequence[Any]) -> Any:
    """PyTorch's `default_collate`, which here also batches the graphs among the items."""
    first = items[0]
    if isinstance(first, Graph):
        return batch(items)
    if isinstance(first, Mapping):
        collated = copy.copy(first) if isinstance(first, MutableMapping) else {}
        collated.update({key: collate_graphs([item[key] for item in items]) for key in first})
        return collated
    if isinstance(first, Sequence) and not isinstance(first, str | bytes):
        columns = [collate_graphs(column) for column in zip(*items, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns  # a named tuple stays one
    return default_collate(items)  # type: ignore[arg-type]


def _packed_batcher(dataset: Any) -> Batcher | None:
    """What makes a batch from ids without making its items. A subclass with items of its own has no such short cut."""
    owner = next((kind for kind in type(dataset).__mro__ if vars(kind).keys() & {"batch", "__getitem__"}), object)
    if owner is Subset and (batcher := _packed_batcher(dataset.dataset)):
        indices = torch.as_tensor(dataset.indices, device="cpu").numpy()
        return lambda ids: batcher(indices[ids])
    # Other libraries' data sets have a `batch` that takes a size.
    if inspect.isfunction(vars(owner).get("batch")) and list(inspect.signature(dataset.batch).parameters) == ["ids"]:
        return dataset.batch
    return None
