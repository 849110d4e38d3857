"""Data sets, as graphs."""

from edgefuse.data.cora import load_cora
from edgefuse.data.labelled import LabelledGraph

__all__ = ["LabelledGraph", "load_cora"]
