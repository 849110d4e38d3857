"""From files to a trained and scored model in a folder, and from that to predictions."""

from edgefuse.runs.explanation import explain
from edgefuse.runs.kind import Kind
from edgefuse.runs.kinds.datasets import dataset
from edgefuse.runs.kinds.graphs import Graphs
from edgefuse.runs.kinds.links import Links
from edgefuse.runs.kinds.molecules import Molecules
from edgefuse.runs.kinds.nodes import Nodes
from edgefuse.runs.kinds.sampled import SampledNodes
from edgefuse.runs.kinds.texts import Texts
from edgefuse.runs.kinds.typed.edges import Edges
from edgefuse.runs.kinds.typed.links import TypedLinks
from edgefuse.runs.kinds.typed.nodes import TypedNodes
from edgefuse.runs.prediction import predict
from edgefuse.runs.recommendation import recommend
from edgefuse.runs.settings import Settings
from edgefuse.runs.trained import Run, load
from edgefuse.runs.training import train

__all__ = [
    "Edges",
    "Graphs",
    "Kind",
    "Links",
    "Molecules",
    "Nodes",
    "Run",
    "SampledNodes",
    "Settings",
    "Texts",
    "TypedLinks",
    "TypedNodes",
    "dataset",
    "explain",
    "load",
    "predict",
    "recommend",
    "train",
]
