"""Initialisers, which fill the rows of a field that nothing has set: see `Graph.set_n_initializer`."""

from edgefuse.graphs.frames import zero_initializer

__all__ = ["zero_initializer"]
