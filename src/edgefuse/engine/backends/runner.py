"""Carry out a plan: kernels go to the back end, products to PyTorch, and tile loops run tile by tile."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from edgefuse.engine.backends import plain, reference
from edgefuse.engine.backends.devices import backend_for
from edgefuse.engine.backends.pieces import (
    HUB_DEGREE,
    Piece,
    count_neighbour_ranges,
    has_hub,
    neighbour_ranges,
    split_hubs,
    tiles,
)
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Call, Pass, Plan, TileLoop
from edgefuse.engine.topology import EDGE, SHARED, Topology
from edgefuse.engine.torch_internals import no_autocast

WIDEST_SUM = 4096  # bytes that an edge gathers; a wider row is no likelier to gain from ranges of neighbours

Buffers = dict[Node, Any]


def run(plan: Plan, buffers: Buffers, topology: Topology) -> list[Tensor]:
    """`buffers` starts with the plan's inputs and numbers, and holds what the stages write while that is needed."""
    device = topology.device
    backend = backend_for(device)
    for node in plan.degrees:
        buffers[node] = topology.degrees(node.place)
    for stage, last_reads in zip(plan.stages, plan.last_reads, strict=True):
        if isinstance(stage, Pass):
            outputs = [backend.allocate(node, topology.count(node.place), device) for node in stage.writes]
            backend.launch(stage.kernel, topology, None, [buffers[node] for node in stage.reads], outputs)
            buffers.update(zip(stage.writes, outputs, strict=True))
        elif isinstance(stage, Call):
            buffers.update(zip(stage.writes, _call(stage, buffers, topology), strict=True))
        else:
            _tile_loop(stage, buffers, topology)
        for node in last_reads:
            del buffers[node]
    return [buffers[node] for node in plan.outputs]


def suitable_plan(plan_for: Callable[[bool], Plan], topology: Topology) -> Plan:
    """The plan that can cut one node's edges into pieces is for a hub, and for sums of more rows than a cache holds."""
    if not backend_for(topology.device).PLANS_FOR_THE_GRAPH:
        return plan_for(False)
    if has_hub(topology):
        return plan_for(True)
    plan = plan_for(False)
    return plan_for(True) if count_neighbour_ranges(topology, plan.summed_bytes) > 1 else plan


def may_cut(topology: Topology) -> bool:
    """Whether `suitable_plan` could choose a plan in pieces for this graph."""
    return topology.num_edges > HUB_DEGREE and (has_hub(topology) or count_neighbour_ranges(topology, WIDEST_SUM) > 1)


def _splits_hubs(topology: Topology) -> bool:
    return backend_for(topology.device).PLANS_FOR_THE_GRAPH and has_hub(topology)


def work_on_weights(plan: Plan, buffers: Buffers, topology: Topology) -> Buffers:
    """What its calls make of shared inputs alone. Among the `buffers` of a run, that isn't computed again."""
    known = {node: value for node, value in buffers.items() if node.place is SHARED}
    for call in (stage for stage in plan.stages if isinstance(stage, Call)):
        varying = ir.dependents(call.others, set(call.reads) - known.keys())
        if fixed := [node for node in call.others if node not in varying]:
            with no_autocast():
                values = reference.evaluate(fixed, known, topology)
            known.update(zip(fixed, map(Tensor.contiguous, values), strict=True))
    return known


def _call(call: Call, buffers: Buffers, topology: Topology) -> list[Tensor]:
    backend = backend_for(topology.device)
    known = {node: buffers[node] for node in (*call.reads, *call.others) if node in buffers}
    with no_autocast():  # the expression already has autocast's casts
        for node in call.products:
            left, right = node.args
            factors = known[left], known[right] if right in known else known[right.args[0]].T
            known[node] = backend.linear(*factors) if node.op == "linear" else backend.outer(*factors)
        if call.others:
            known.update(zip(call.others, reference.evaluate(call.others, known, topology), strict=True))
    return [known[node].contiguous() for node in call.writes]


def _tile_loop(loop: TileLoop, buffers: Buffers, topology: Topology) -> None:
    backend, device = backend_for(topology.device), topology.device
    pieces = _pieces(loop, topology)
    for node in loop.writes:
        if node.place is EDGE:
            buffers[node] = backend.allocate(node, topology.num_edges, device)
        else:
            spare = 0 if node.place is SHARED else len(pieces[0].rows(node.place).spare_owners)
            start = plain.identity(node.params[0], node.dtype) if node.op == "reduce" else 0
            buffers[node] = backend.allocate(node, topology.count(node.place) + spare, device).fill_(start)
    most_edges = max(piece.num_edges for piece in pieces)
    filled = [node for step in loop.steps if isinstance(step, Pass) for node in step.writes if node not in loop.writes]
    tile_buffers = {node: backend.allocate(node, most_edges, device) for node in filled}
    for piece in pieces:
        own = {node: buffer[: piece.num_edges] for node, buffer in tile_buffers.items()}
        _run_piece(loop, piece, buffers | own, topology)
    for node in loop.writes:
        if node.place not in (EDGE, SHARED) and len(owners := pieces[0].rows(node.place).spare_owners):
            whole, spare_rows = buffers[node].split([topology.count(node.place), len(owners)])
            buffers[node] = plain.merge(whole, owners, spare_rows, node.params[0])


def _pieces(loop: TileLoop, topology: Topology) -> list[Piece]:
    if loop.row_bytes is not None:
        return tiles(topology, backend_for(topology.device).tile_edges(loop.row_bytes), _splits_hubs(topology))
    if has_hub(topology):
        return [split_hubs(topology)]
    gathered = max(step.kernel.gathered_bytes for step in loop.steps if isinstance(step, Pass))
    return neighbour_ranges(topology, count_neighbour_ranges(topology, gathered))


def _run_piece(loop: TileLoop, piece: Piece, buffers: Buffers, topology: Topology) -> None:
    backend, device = backend_for(topology.device), topology.device
    for step in loop.steps:
        if isinstance(step, Call):
            results = _call(step, buffers, topology)
        else:
            results = [
                backend.allocate(node, 1, device) if node.place is SHARED else buffers[node] for node in step.writes
            ]
            backend.launch(step.kernel, topology, piece, [buffers[node] for node in step.reads], results)
        for node, result in zip(step.writes, results, strict=True):
            if node.place is SHARED:
                buffers[node] += result
            else:
                buffers[node] = result
