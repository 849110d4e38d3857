"""Run a whole plan for one range of targets after another, when its rows on the nodes are too wide to hold at once.

A target's results depend on its own edges alone, and gradients are sums over targets. So each range is a small graph
of its own, and its results are put in place or added up.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from edgefuse.engine.backends import runner
from edgefuse.engine.backends.devices import backend_for
from edgefuse.engine.backends.runner import Buffers
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Plan
from edgefuse.engine.topology import EDGE, SHARED, SOURCE, TARGET, Topology


class TargetRange(NamedTuple):
    topology: Topology
    targets: slice
    sources: Tensor  # the graph's id for each of the range's
    edges: Tensor

    def part(self, node: Node, value: Any) -> Any:
        if node.place is SHARED or value is None:
            return value
        if node.place is TARGET:
            return value[self.targets]
        return value.index_select(0, self.sources if node.place is SOURCE else self.edges)

    def merge(self, node: Node, whole: Tensor, part: Tensor) -> None:
        if node.place is SHARED:
            whole += part
        elif node.place is SOURCE:
            whole.index_add_(0, self.sources, part)
        else:
            whole[self.edges if node.place is EDGE else self.targets] = part


def run_by_target_range(
    plan_for: Callable[[Topology], Plan], buffers: Buffers, topology: Topology, size: int
) -> list[Tensor]:
    """`size` is the number of targets in a range."""
    plan = plan_for(topology)
    outputs, buffers = plan.outputs, buffers | runner.work_on_weights(plan, buffers, topology)
    allocate = backend_for(topology.device).allocate
    results = [allocate(node, topology.count(node.place), topology.device).zero_() for node in outputs]
    for targets in topology.derived(("target ranges", size), lambda: _ranges(topology, size)):
        inputs = {node: targets.part(node, value) for node, value in buffers.items()}
        parts = runner.run(plan_for(targets.topology), inputs, targets.topology)
        for node, whole, part in zip(outputs, results, parts, strict=True):
            targets.merge(node, whole, part)
    return results


def _ranges(topology: Topology, size: int) -> list[TargetRange]:
    offsets, neighbours, edge_ids = topology.rows(TARGET)
    ranges = []
    for start in range(0, topology.num_targets, size):
        stop = min(start + size, topology.num_targets)
        positions = slice(int(offsets[start]), int(offsets[stop]))
        edges = edge_ids[positions].long()
        sources, renumbered = neighbours[positions].long().unique(return_inverse=True)
        own = Topology(renumbered, topology.targets[edges] - start, len(sources), stop - start)
        ranges.append(TargetRange(own, slice(start, stop), sources, edges))
    return ranges
