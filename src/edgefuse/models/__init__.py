"""Published models, each made of layers."""

from edgefuse.models.gat import GAT
from edgefuse.models.gcn import GCN

__all__ = ["GAT", "GCN"]
