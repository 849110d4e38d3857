"""One graph from a file: an edge list, GraphML or Matrix Market."""

from edgefuse.data.edges.lists import Edges, stream_edges
from edgefuse.data.edges.named import NamedGraph
from edgefuse.data.edges.reading import read_graph

__all__ = ["Edges", "NamedGraph", "read_graph", "stream_edges"]
