"""Tensors that record what is done to them, and the bridge to autograd."""

from edgefuse.deferred import assignment  # noqa: F401  (installs its check)
from edgefuse.deferred.fusing import fused
from edgefuse.deferred.loans import borrowing
from edgefuse.deferred.modes import eager
from edgefuse.deferred.report import Report, explain
from edgefuse.deferred.scatters import sorted_by, topology_of

__all__ = ["Report", "borrowing", "eager", "explain", "fused", "sorted_by", "topology_of"]
