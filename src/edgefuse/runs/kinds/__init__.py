"""The kinds of data, by the name under which a run stores them."""

from edgefuse.runs.kind import Kind
from edgefuse.runs.kinds.graphs import Graphs
from edgefuse.runs.kinds.links import Links
from edgefuse.runs.kinds.molecules import Molecules
from edgefuse.runs.kinds.nodes import Nodes
from edgefuse.runs.kinds.sampled import SampledNodes
from edgefuse.runs.kinds.texts import Texts

KINDS: dict[str, type[Kind]] = {kind.name: kind for kind in (Graphs, Links, Molecules, Nodes, SampledNodes, Texts)}
