"""Cut an expression into as few passes over the graph as its dependencies allow.

A goal is a value that may need a buffer. Goals are placed greedily, each in the first stage that can compute it; then
the stages are read backwards, and only goals that a later stage or the caller reads are written at all.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.compiler.operations import PRODUCTS
from edgefuse.compiler.plan import Call, Kernel, Pass, Plan, Stage, Sweep, sums_rows
from edgefuse.compiler.simplify import Simplifier
from edgefuse.topology import EDGE, SHARED, SOURCE, TARGET, Place

GIVEN = (*ir.BOUND, "degree")
NOMINAL_ROW_BYTES = 2048


class _Draft(NamedTuple):
    side: Place  # SHARED for a call to PyTorch, EDGE for a sweep
    goals: list[Node]
    stored: frozenset[Node]  # what earlier stages have to offer


def schedule(outputs: Sequence[Node], piecewise: bool = False) -> Plan:
    """`piecewise` lets the back end cut a node's edges into pieces. Matrix products on the edges imply it."""
    outputs = _with_own_buffers(ir.transform(outputs, _copy_edge_operands))
    order = ir.walk(outputs)
    piecewise = piecewise or any(_is_edge_product(node) for node in order)
    stages = _finish(_place_goals(order, outputs, piecewise), set(outputs), None)
    return Plan(_tiled_alike(stages) if _compares_products(order) else stages, tuple(outputs))


def _compares_products(order: list[Node]) -> bool:
    """Whether a recomputed product is tested for equality, as it is to find the edge that won a maximum."""
    from_products = ir.dependents(order, filter(_is_edge_product, order))
    return any(node.op == "eq" and node.place is EDGE for node in from_products)


def _tiled_alike(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """BLAS rounds by the size of a tile, so it only repeats its bits, forward and backward, on the same tiles."""
    return tuple(
        dataclasses.replace(stage, row_bytes=NOMINAL_ROW_BYTES)
        if isinstance(stage, Sweep) and stage.row_bytes
        else stage
        for stage in stages
    )


def _copy_edge_operands(node: Node) -> Node:
    """BLAS needs a tile's rows side by side, which those of an input on the edges are not."""
    if not _is_edge_product(node):
        return node
    return node.with_args(
        [ir.apply("clone", arg) if arg.op == "input" and arg.place is EDGE else arg for arg in node.args]
    )


def _with_own_buffers(outputs: Sequence[Node]) -> list[Node]:
    """No output may share memory with an input, a tile or another output."""
    own: list[Node] = []
    for node in outputs:
        shares = node.op in GIVEN or node.place is EDGE or node in own
        own.append(ir.apply("clone", node) if shares else node)
    return own


def _place_goals(order: list[Node], outputs: list[Node], piecewise: bool) -> list[_Draft]:
    operands = {operand for node in order for operand in _stored_operands(node)}
    gathered = {node.args[0] for node in order if node.op == "gather"}
    goals = {*outputs, *operands, *gathered}
    stored = {node for node in order if node.op in GIVEN}
    pending = [
        node
        for node in order
        if node not in stored
        and (
            node in goals
            or node.op in ("reduce", "deposit", "outer")
            or (node.op == "linear" and node.place is not EDGE)
        )
    ]
    drafts = []
    while pending:
        side, chosen = _next_stage(order, pending, stored, operands, gathered, piecewise)
        drafts.append(_Draft(side, chosen, frozenset(stored)))
        stored.update(chosen)
        pending = [node for node in pending if node not in stored]
    return drafts


def _next_stage(
    order: list[Node], pending: list[Node], stored: set[Node], operands: set[Node], gathered: set[Node], piecewise: bool
) -> tuple[Place, list[Node]]:
    def within_reach(enters: Callable[[Node], bool]) -> set[Node]:
        reach = set(stored)
        for node in order:
            if reach.issuperset(node.args) and enters(node) and stored.issuperset(_stored_operands(node)):
                reach.add(node)
        return reach

    def goals(side: Place, enters: Callable[[Node], bool]) -> list[Node]:
        reach = within_reach(enters)
        return [node for node in pending if _side(node) is side and _is_ready(node, reach, side)]

    def in_row_pass(side: Place) -> Callable[[Node], bool]:
        return lambda node: _in_kernel(node) and node.place is not side.opposite

    def in_node_pass(side: Place) -> Callable[[Node], bool]:
        return lambda node: _in_kernel(node) and node.place in (side, SHARED) and node.op != "reduce"

    if calls := goals(SHARED, lambda node: not sums_rows(node) and _side(node) is SHARED):
        return SHARED, calls
    # Work on the nodes alone goes first where something waits for it, so that passes over the edges come together.
    for side, awaited in ((SOURCE, operands | gathered), (TARGET, operands)):
        if (ready := goals(side, in_node_pass(side))) and (piecewise or not awaited.isdisjoint(ready)):
            return side, ready
    if piecewise:
        reach = within_reach(lambda node: node.place is EDGE or (node.place is SHARED and _in_kernel(node)))
        return EDGE, [node for node in pending if _reads_edges(node) and reach.issuperset(node.args)]
    # Goals on the edges fit a pass over either side. They wait for the one over sources, if it is still to come.
    transposed_to_come = any(node.op == "reduce" and node.place is SOURCE for node in pending)
    for side, takes_edge_goals in ((TARGET, not transposed_to_come), (SOURCE, True)):
        ready = goals(side, in_row_pass(side))
        if takes_edge_goals and (side is TARGET or any(map(_reads_edges, ready))):
            ready += goals(EDGE, in_row_pass(side))
        if ready:
            return side, ready
    raise AssertionError(f"cannot schedule {pending}")


def _is_ready(goal: Node, reach: set[Node], side: Place) -> bool:
    return goal in reach or (side is not SHARED and sums_rows(goal) and reach.issuperset(goal.args))


def _side(node: Node) -> Place:
    """The kind of stage that computes a goal."""
    if node.op in PRODUCTS:
        return EDGE if _is_edge_product(node) else SHARED
    return node.args[0].place if sums_rows(node) else node.place


def _in_kernel(node: Node) -> bool:
    return node.op not in PRODUCTS and not sums_rows(node)


def _reads_edges(node: Node) -> bool:
    return node.place is EDGE or any(arg.place is EDGE for arg in node.args)


def _is_edge_product(node: Node) -> bool:
    return node.op in PRODUCTS and node.args[0].place is EDGE


def _stored_operands(node: Node) -> list[Node]:
    """The arguments that must be whole in memory."""
    if node.op == "pick":
        return [node.args[0]]
    return [arg for arg in node.args if arg.place is not EDGE] if node.op in PRODUCTS else []


def _sweep_steps(goals: list[Node], stored: frozenset[Node]) -> list[_Draft]:
    """Kernels that fill tiles, alternating with the products that read them; then the reductions."""
    steps = []
    products = [node for node in ir.walk(goals, stored) if node.op in PRODUCTS and node not in stored]
    while products:
        blocked = ir.dependents(products, products)
        ready = [node for node in products if all(arg in stored or arg not in blocked for arg in node.args)]
        operands = list(dict.fromkeys(arg for node in ready for arg in node.args if arg.place is EDGE))
        steps.append(_Draft(TARGET, [node for node in operands if node not in stored], stored))
        steps.append(_Draft(SHARED, ready, stored.union(operands)))
        stored = stored.union(operands, ready)
        products = [node for node in products if node not in ready]
    rest = [node for node in goals if node.op not in PRODUCTS]
    onto_sources = [node for node in rest if node.place is SOURCE]
    others = [node for node in rest if node.place is not SOURCE]
    return [*steps, _Draft(TARGET, others, stored), _Draft(SOURCE, onto_sources, stored)]


def _finish(drafts: list[_Draft], needed: set[Node], outside: frozenset[Node] | None) -> tuple[Stage, ...]:
    """Keep the goals that are needed. Inside a sweep, `outside` has the buffers that outlast a tile."""
    stages: list[Stage] = []
    for side, goals, stored in reversed(drafts):
        writes = tuple(node for node in goals if node in needed)
        if not writes:
            continue
        reads = tuple(node for node in ir.walk(writes, stored) if node in stored)
        if side is SHARED:
            stages.append(Call(reads, writes))
        elif side is EDGE:
            stages.append(_sweep(reads, writes, stored))
        else:
            stages.append(Pass(_kernel(side, reads, writes, outside), reads, writes))
        needed.update(reads)
    return tuple(reversed(stages))


def _sweep(reads: tuple[Node, ...], writes: tuple[Node, ...], stored: frozenset[Node]) -> Sweep:
    steps = _finish(_sweep_steps(list(writes), stored), set(writes), stored.union(writes))
    tiles = {node for step in steps for node in step.writes if node not in writes}
    row_bytes = sum(node.size * node.dtype.itemsize for node in tiles)
    return Sweep(tuple(step for step in steps if not isinstance(step, Sweep)), reads, writes, row_bytes)


def _kernel(side: Place, reads: Sequence[Node], writes: Sequence[Node], outside: frozenset[Node] | None) -> Kernel:
    inputs = [ir.number(node.dtype) if node.op == "number" else ir.input_like(node) for node in reads]
    bodies = Simplifier(lower=True)(ir.transform(writes, known=dict(zip(reads, inputs, strict=True))))
    # Each output on the edges is a node of its own, so that it can be told from an equal one with another buffer.
    outputs = [ir.apply("clone", node) if node.place is EDGE else node for node in bodies]
    buffers = zip((*reads, *writes), (*inputs, *outputs), strict=True)
    tiled = frozenset(node for buffer, node in buffers if outside is not None and buffer not in outside)
    return Kernel(side, tuple(inputs), tuple(outputs), outside is not None, tiled)
