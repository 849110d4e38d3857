"""Opening a graph on disk. Every id in it is checked here, before a kernel or the sampler can meet it."""

import json
import os
from collections.abc import Callable
from typing import BinaryIO

import torch
from torch import Tensor

from edgefuse.engine.topology import TARGET, Rows, Topology, id_dtype
from edgefuse.formats.disk_graphs.container import PADDING, Damaged, Reader
from edgefuse.graphs.building.construction import UNTYPED
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.structure import Graph, Relation


def open_disk_graph(path: str | os.PathLike[str], check_features: bool = True, *, read_only: bool = False) -> Graph:
    """The graph that `write_disk_graph` wrote, with its edges and fields mapped into memory, not loaded.

    The file is read through once, to check it; without `check_features`, only its edges are. Writes to a field stay in
    this process. While the graph is in use the file may be replaced, but not changed in place.

    Windows doesn't let it be replaced or deleted either, and reserves memory for writes to the fields. `read_only`
    promises that there will be none, so that the fields can be larger than memory there too. A write then crashes.
    """
    with open(path, "rb") as file:
        try:
            return graph_in(file, check_features, read_only)
        except (Damaged, KeyError, TypeError, json.JSONDecodeError) as fault:
            reason = str(fault) if isinstance(fault, Damaged) else "its index is not as expected"
    # Out here the fault is gone. Its traceback would keep the file mapped, which on Windows forbids writing it again.
    raise ValueError(f"{path} is damaged: {reason}; write it again")


@torch.inference_mode(False)
def graph_in(file: BinaryIO, check_features: bool, read_only: bool = False) -> Graph:
    reader = Reader(file)
    topology = _topology(reader)
    ndata = _frame(reader, "ndata/", Frame("node", topology.num_targets, topology.device), check_features, read_only)
    edata = _frame(reader, "edata/", Frame("edge", topology.num_edges, topology.device), check_features, read_only)
    return Graph([Relation(UNTYPED, topology, edata)], {UNTYPED[0]: ndata})


def _topology(reader: Reader) -> Topology:
    num_nodes, num_edges = reader.entries["num_nodes"], reader.entries["num_edges"]
    dtype = id_dtype(num_nodes, num_edges)

    def checked(name: str, dtype: torch.dtype, length: int, inspect: Callable[[Tensor], None]) -> Tensor:
        array = reader.array(name)
        if (array.dtype, array.shape) != (dtype, (length,)):
            raise Damaged(f"{name} is {array.dtype} {tuple(array.shape)}, and should be {dtype} ({length},)")
        reader.check(name, inspect)
        return array

    def ids(name: str, count: int) -> Tensor:
        def in_range(chunk: Tensor) -> None:
            low, high = torch.aminmax(chunk)
            if low < 0 or high >= max(count, num_edges == 0):
                raise Damaged(f"{name} has an id outside [0, {count})")

        return checked(name, dtype, num_edges + PADDING, in_range)[:num_edges]

    last = 0

    def ascending(chunk: Tensor) -> None:
        nonlocal last
        if chunk[0] < last or (chunk[1:] < chunk[:-1]).any():
            raise Damaged("its offsets are out of order")
        last = int(chunk[-1])

    offsets = checked("offsets", torch.int64, num_nodes + 1, ascending)
    if offsets[:1].tolist() != [0] or last != num_edges:
        raise Damaged(f"its offsets don't cover its {num_edges} edges")
    rows = Rows(offsets, ids("neighbours", num_nodes), ids("edge_ids", num_edges))
    return Topology.trusted(ids("sources", num_nodes), ids("targets", num_nodes), num_nodes, num_nodes, {TARGET: rows})


def _frame(reader: Reader, prefix: str, frame: Frame, check: bool, read_only: bool) -> Frame:
    for name in reader.entries["arrays"]:
        if name.startswith(prefix):
            frame[name.removeprefix(prefix)] = reader.array(name, writable=not read_only)
            if check:
                reader.check(name)
    return frame
