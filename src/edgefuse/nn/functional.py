"""Operations without parameters, for writing layers."""

from edgefuse.passing.operators import edge_softmax

__all__ = ["edge_softmax"]
