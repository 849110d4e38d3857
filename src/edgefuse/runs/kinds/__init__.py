"""The kinds of data, by the name under which a run stores them."""

from edgefuse.runs.kind import Kind
from edgefuse.runs.kinds.graphs import Graphs
from edgefuse.runs.kinds.links import Links
from edgefuse.runs.kinds.molecules import Molecules
from edgefuse.runs.kinds.nodes import Nodes
from edgefuse.runs.kinds.sampled import SampledNodes
from edgefuse.runs.kinds.texts import Texts
from edgefuse.runs.kinds.typed.edges import Edges
from edgefuse.runs.kinds.typed.links import TypedLinks
from edgefuse.runs.kinds.typed.nodes import TypedNodes

KINDS: dict[str, type[Kind]] = {
    kind.name: kind for kind in (Edges, Graphs, Links, Molecules, Nodes, SampledNodes, Texts, TypedLinks, TypedNodes)
}
