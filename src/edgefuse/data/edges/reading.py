"""Reading one graph from a file of any format, whole or in chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgefuse.common.options import choose
from edgefuse.data.edges.named import NamedGraph, named_graph
from edgefuse.formats.edges.adjacency import read_adjacency_list, read_sif
from edgefuse.formats.edges.detection import graph_format
from edgefuse.formats.edges.graphml import read_graphml
from edgefuse.formats.edges.ids import as_ids, blaming_ids
from edgefuse.formats.edges.listing import ROWS_AND_COLUMNS, Listing
from edgefuse.formats.edges.lists import EdgeList, Edges
from edgefuse.formats.edges.matrix_market import read_matrix_market
from edgefuse.formats.edges.networkx_formats import read_gexf, read_gml
from edgefuse.formats.edges.pajek import read_pajek
from edgefuse.formats.files import DataError, File, PathLike, as_file

_READERS = {
    "GraphML": read_graphml,
    "GEXF": read_gexf,
    "GML": read_gml,
    "Pajek": read_pajek,
    "Matrix Market": read_matrix_market,
    "SIF": read_sif,
    "adjacency list": read_adjacency_list,
}


def read_graph(
    path: PathLike | File,
    *,
    directed: bool | None = None,
    nodes: Sequence[str] | np.ndarray | None = None,
    source: str | None = None,
    target: str | None = None,
    bipartite: bool | None = None,
    columns: Sequence[str] | None = None,
    header: bool | None = None,
) -> NamedGraph:
    """Read an edge list, an adjacency list, or a GraphML, GEXF, GML, Pajek, SIF or Matrix Market file.

    Edges keep their order. After them come the reverses of those that the file declares undirected; with
    `directed=False` every missing reverse, and with `directed=True` none. `nodes` gives the ids of the first nodes,
    and `columns` the edge fields to keep, by default all.

    For an edge list, `source` and `target` name the columns of ids, or give their positions from "1". `bipartite` says
    whether they hold two kinds of node, and `header` whether a row names the columns. What isn't given is told from
    the file; if that has several readings, a `DataError` shows them.

    >>> from pathlib import Path
    >>> _ = Path("ratings.csv").write_text("userId,movieId,rating\\n1,1,4.5\\n2,1,3\\n")
    >>> g = ef.data.read_graph("ratings.csv")
    >>> g.ids.tolist(), g.edata["rating"].tolist()
    (['user 1', 'user 2', 'movie 1'], [4.5, 3.0])
    """
    file = as_file(path)
    if (name := graph_format(file)) is None:
        listing = EdgeList(file, source=source, target=target, bipartite=bipartite, header=header).read(columns)
    elif any(option is not None for option in (source, target, header)):
        raise ValueError(f"source, target and header are for edge lists, but {file} is in {name} format")
    else:
        with blaming_ids(file):
            listing = _READERS[name](file)
        if bipartite and not listing.kinds:
            listing = _as_rows_and_columns(file, name, listing)
        if columns is not None:
            listing = replace(listing, edata={x: choose(listing.edata, x, "a column") for x in columns})
    if nodes is not None:
        listing = listing.starting_with(as_ids([str(node) for node in np.asarray(nodes, object).tolist()]))
    return named_graph(listing.directed(directed))


def stream_edges(
    path: PathLike | File,
    *,
    source: str | None = None,
    target: str | None = None,
    bipartite: bool | None = None,
    header: bool | None = None,
) -> Iterator[Edges]:
    """Read an edge list a chunk at a time, without numbering its nodes. The arguments are those of `read_graph`.

    A chunk has `ends`, the ids [edges, 2], and `data`, a `Table` of the other columns. `whole_numbers()` gives the
    ends as int64. The edges come as they are listed, with no reverses added.

    >>> from pathlib import Path
    >>> _ = Path("edges.csv").write_text("source,target\\n0,1\\n1,2\\n")
    >>> [chunk.whole_numbers().tolist() for chunk in ef.data.stream_edges("edges.csv")]
    [[[0, 1], [1, 2]]]
    """
    if name := graph_format(file := as_file(path)):
        raise DataError(file, None, f"only an edge list can be streamed; read the {name} format with read_graph")
    return iter(EdgeList(file, source=source, target=target, bipartite=bipartite, header=header))


def _as_rows_and_columns(file: File, name: str, listing: Listing) -> Listing:
    if listing.ndata or np.any(listing.undirected):
        raise DataError(file, None, f"an id is one node throughout this {name} file, so --bipartite doesn't apply")
    return listing.bipartite(ROWS_AND_COLUMNS)
