"""DGL's switch for nodes without incoming edges."""

from torch import nn


class AllowsZeroInDegree(nn.Module):
    """A layer in which a node with no incoming edge receives zeros. DGL's refuse such a node unless told otherwise."""

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Changes no result, as nodes without incoming edges are always allowed. Subclasses for DGL read the flag."""
        self._allow_zero_in_degree = set_value
