"""Recognising an index as the targets of the graph that a value is deferred on."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.indices import OpenEdges
from edgefuse.engine.modes import state
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.topology import TARGET, Topology, is_capturing
from edgefuse.engine.torch_internals import version_of


class _KnownTargets(list[tuple[Topology, Tensor, int]]):
    """The tensors known to hold a graph's targets during one library call, with their versions."""

    def __enter__(self) -> None:
        self._outer, state.targets = state.targets, self

    def __exit__(self, *error: object) -> None:
        state.targets = self._outer


def remembering_targets() -> contextlib.AbstractContextManager[Any]:
    """Surround one library call, within which a version check is enough to trust what `note_targets` was told."""
    return contextlib.nullcontext() if torch.compiler.is_compiling() else _KnownTargets()


def note_targets(topology: Topology, ids: Tensor) -> None:
    """Spare `sorted_by` the comparison of these ids, for which the host would wait on a GPU."""
    if not torch.compiler.is_compiling() and state.targets is not None and topology.checked and not ids.is_inference():
        state.targets.append((topology, ids, version_of(ids)))


def sorted_by(tensor: Tensor, index: Tensor, count: int | None) -> Topology | None:
    """The graph that a tensor is deferred on, if `index` holds its targets and `count` is their number."""
    if not isinstance(tensor, Recorded) or index.dtype not in (torch.int32, torch.int64):
        return None
    topology = tensor.topology
    if type(topology) is OpenEdges or count not in (None, topology.num_targets) or index.device != topology.device:
        return None
    for owner, ids, version in state.targets or ():
        if owner is topology and type(index) is Tensor and index.is_set_to(ids) and version_of(ids) == version:
            return topology
    if is_capturing(topology.device):
        return None
    targets = topology.targets if index.dtype == topology.targets.dtype else topology.ids(TARGET)
    return topology if torch.equal(index, targets) else None
