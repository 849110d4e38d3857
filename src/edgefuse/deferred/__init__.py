"""Tensors that record what is done to them, and the bridge to autograd."""

from edgefuse.deferred import assignment  # noqa: F401  (installs its check)
from edgefuse.deferred.fusing import fused
from edgefuse.deferred.loans import borrowing
from edgefuse.deferred.modes import eager
from edgefuse.deferred.report import Report, explain
from edgefuse.deferred.targets import sorted_by

__all__ = ["Report", "borrowing", "eager", "explain", "fused", "sorted_by"]
