"""How each PyTorch call that fuses is recorded. Importing the modules below fills the registry."""

from edgefuse.engine.recording.calls import (
    activations,
    contractions,
    einsum,
    elementwise,
    indexing,
    lookups,
    products,
    reductions,
    shapes,
)
from edgefuse.engine.recording.calls.registry import RECORDERS, record

__all__ = [
    "RECORDERS",
    "activations",
    "contractions",
    "einsum",
    "elementwise",
    "indexing",
    "lookups",
    "products",
    "record",
    "reductions",
    "shapes",
]
