"""Loading lists of graphs. A file's first bytes say which format it has, whatever its name."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.compat.graph_files import dgl_format
from edgefuse.formats import saved_graphs
from edgefuse.graphs.parts.ids import Ids, checked_ids
from edgefuse.graphs.structure import Graph

PathLike = str | os.PathLike[str]
Reader = saved_graphs.Reader | dgl_format.Reader


def load_graphs(filename: PathLike, idx_list: Ids | None = None) -> tuple[list[Graph], dict[str, Tensor]]:
    """Read a file that `save_graphs` wrote, here or in DGL. A damaged one raises a `DGLError`.

    Args:
        filename: The file.
        idx_list: The positions of the graphs to read, by default all. The others cost no reading.

    Returns:
        The list of those graphs, and the dict of all the file's labels, on the CPU.
    """
    with _reading(filename) as reader:
        positions: Iterable[int] = range(reader.count)
        if idx_list is not None:
            positions = checked_ids(idx_list, reader.count, "graph", torch.device("cpu")).tolist()
        return [reader.graph(position) for position in positions], reader.labels()


def load_labels(filename: PathLike) -> dict[str, Tensor]:
    """A file's labels, without reading its graphs."""
    with _reading(filename) as reader:
        return reader.labels()


def save_tensors(filename: PathLike, tensor_dict: Mapping[str, Tensor]) -> None:
    """Write tensors by name, as the labels of a file without graphs."""
    saved_graphs.save_graphs(filename, [], tensor_dict)


def load_tensors(filename: PathLike, return_dgl_ndarray: bool = False) -> dict[str, Tensor]:
    """What `save_tensors` wrote, here or in DGL, always as PyTorch's tensors."""
    with open(filename, "rb") as file:
        if file.read(8) != dgl_format.MAGIC_OF_TENSORS:
            return load_labels(filename)
        with _blaming(filename):
            return dgl_format.read_tensors(file)


@contextmanager
def _reading(filename: PathLike) -> Iterator[Reader]:
    with open(filename, "rb") as file, _blaming(filename):
        yield dgl_format.Reader(file) if file.read(8) == dgl_format.MAGIC else saved_graphs.Reader(filename)


@contextmanager
def _blaming(filename: PathLike) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError) as error:
        raise InvalidValueError(f"can't load graphs from {filename}: {error}") from error
