"""Published models, each made of layers."""

from edgefuse.models.attentive import AttentiveDMPNN
from edgefuse.models.dmpnn import DMPNN
from edgefuse.models.gat import GAT
from edgefuse.models.gcn import GCN
from edgefuse.models.gilmer import GilmerMPNN
from edgefuse.models.gin import GIN
from edgefuse.models.links import LinkPredictor
from edgefuse.models.mpad import MPAD, HierarchicalMPAD
from edgefuse.models.mpnn import MPNN
from edgefuse.models.residual import ResidualGNN
from edgefuse.models.sage import GraphSAGE
from edgefuse.models.texting import TextING

__all__ = [
    "DMPNN",
    "GAT",
    "GCN",
    "GIN",
    "MPAD",
    "MPNN",
    "AttentiveDMPNN",
    "GilmerMPNN",
    "GraphSAGE",
    "HierarchicalMPAD",
    "LinkPredictor",
    "ResidualGNN",
    "TextING",
]
