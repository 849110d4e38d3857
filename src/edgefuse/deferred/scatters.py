"""PyTorch's scatters of a deferred value by its own targets, which are aggregations by another name."""

from typing import Any

import torch
from torch import Tensor

from edgefuse.compiler import formulas, ir
from edgefuse.deferred.modes import Unsupported
from edgefuse.deferred.recording import Recorded, Recording
from edgefuse.topology import EDGE, TARGET, Topology

SCATTERS = {
    getattr(namespace, spelling): name
    for name in ("scatter_add", "scatter_reduce", "index_add")
    for namespace, spelling in ((torch, name), (Tensor, name), (Tensor, f"{name}_"))
}
_KINDS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "prod": "prod"}
_ACCUMULATIONS = {"sum": "add", "prod": "mul"}


def topology_of(tensor: Tensor) -> Topology | None:
    """The graph on whose edges a tensor is deferred, if it is."""
    return tensor.topology if isinstance(tensor, Recorded) else None


def sorted_by(tensor: Tensor, index: Tensor, count: int | None) -> Topology | None:
    """That graph, if reducing the tensor by `index` into `count` rows is reducing it onto the targets."""
    topology = topology_of(tensor)
    if topology is None or count not in (None, topology.num_targets) or index.device != topology.device:
        return None
    if index.dtype not in (torch.int32, torch.int64):
        return None
    targets = topology.targets if index.dtype == topology.targets.dtype else topology.ids(TARGET)
    return topology if torch.equal(index, targets) else None


def scatter(function: Any, *args: Any, **kwargs: Any) -> Tensor:
    try:
        return _scatter(function, *args, **kwargs)
    except TypeError as error:
        raise Unsupported(f"these arguments are not supported ({error})") from error


def _scatter(
    function: Any,
    start: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str = "sum",
    *,
    include_self: bool = True,
) -> Tensor:
    if SCATTERS[function] != "index_add":
        index = _one_id_per_row(index, src)
    alike = start.dim() == src.dim() > 0 and start.shape[1:] == src.shape[1:] and start.dtype == src.dtype
    topology = sorted_by(src, index, start.shape[0]) if alike and dim in (0, -src.dim()) else None
    accumulates = include_self and reduce in _ACCUMULATIONS
    if topology is None or reduce not in _KINDS or not src.is_floating_point() or include_self != accumulates:
        raise Unsupported("it is not a plain reduction onto the targets")
    recording = Recording(topology)
    messages = recording.rows(src, EDGE)
    in_place = function.__name__.endswith("_")
    if accumulates:
        (total,) = recording.evaluate([ir.reduce(reduce, messages, TARGET)])
        return getattr(start, _ACCUMULATIONS[reduce] + "_" * in_place)(total)
    reduced = formulas.aggregate(messages, _KINDS[reduce])
    (result,) = recording.evaluate([ir.where(ir.degree(TARGET) > 0, reduced, recording.rows(start, TARGET))])
    return start.copy_(result) if in_place else result


def _one_id_per_row(index: Tensor, src: Tensor) -> Tensor:
    varies_along_features = any(n > 1 and step for n, step in zip(index.shape[1:], index.stride()[1:], strict=True))
    if index.shape != src.shape or varies_along_features:
        raise Unsupported("its index is not one id per row")
    return index.as_strided(index.shape[:1], index.stride()[:1])
