"""Cut an expression into as few passes over the graph as its dependencies allow.

A goal is a value that may need a buffer. Goals are placed greedily, each in the first stage that can compute it; then
the stages are read backwards, and only goals that a later stage or the caller reads are written at all.
"""

import dataclasses
from collections.abc import Callable, Sequence

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.compiler.operations import PRODUCTS
from edgefuse.compiler.plan import Call, Kernel, Pass, Plan, Stage, Sweep, sums_rows
from edgefuse.compiler.simplify import Simplifier
from edgefuse.compiler.sweeps import Draft, is_blas_product, is_block_product, sweep_steps
from edgefuse.topology import EDGE, SHARED, SOURCE, TARGET, Place

GIVEN = (*ir.BOUND, "degree")
NOMINAL_ROW_BYTES = 2048


def schedule(outputs: Sequence[Node], piecewise: bool, in_blocks: bool) -> Plan:
    """`piecewise` lets the back end cut a node's edges into pieces, which matrix products on the edges need anyway.

    `in_blocks` allows kernels that take edges in blocks.
    """
    outputs = _with_own_buffers(ir.transform(outputs, _copy_edge_operands))
    order = ir.walk(outputs)
    piecewise = piecewise or any(is_blas_product(node) or (in_blocks and is_block_product(node)) for node in order)

    def stage(draft: Draft, reads: tuple[Node, ...], writes: tuple[Node, ...]) -> Stage:
        if draft.side is EDGE:
            return _sweep(reads, writes, draft.stored, in_blocks)
        return _step(draft.side, reads, writes, None)

    drafts = _place_goals(order, outputs, piecewise)
    return Plan(tuple(stage(*live) for live in _live(drafts, outputs)), tuple(outputs))


def _copy_edge_operands(node: Node) -> Node:
    """BLAS needs a tile's rows side by side, which those of an input on the edges are not."""
    if not is_blas_product(node):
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


def _place_goals(order: list[Node], outputs: list[Node], piecewise: bool) -> list[Draft]:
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
        drafts.append(Draft(side, chosen, frozenset(stored)))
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
        return EDGE if is_blas_product(node) else SHARED
    return node.args[0].place if sums_rows(node) else node.place


def _in_kernel(node: Node) -> bool:
    return node.op not in PRODUCTS and not sums_rows(node)


def _reads_edges(node: Node) -> bool:
    return node.place is EDGE or any(arg.place is EDGE for arg in node.args)


def _stored_operands(node: Node) -> list[Node]:
    """The arguments that must be whole in memory."""
    if node.op == "pick":
        return [node.args[0]]
    return [arg for arg in node.args if arg.place is not EDGE] if node.op in PRODUCTS or is_block_product(node) else []


def _live(drafts: list[Draft], outputs: Sequence[Node]) -> list[tuple[Draft, tuple[Node, ...], tuple[Node, ...]]]:
    """The drafts whose goals are needed, with what each reads and writes."""
    needed, live = set(outputs), []
    for draft in reversed(drafts):
        if writes := tuple(node for node in draft.goals if node in needed):
            reads = tuple(node for node in ir.walk(writes, draft.stored) if node in draft.stored)
            live.append((draft, reads, writes))
            needed.update(reads)
    return live[::-1]


def _sweep(reads: tuple[Node, ...], writes: tuple[Node, ...], stored: frozenset[Node], in_blocks: bool) -> Sweep:
    live = _live(sweep_steps(list(writes), stored, in_blocks), writes)
    steps = tuple(_step(draft.side, read, written, stored.union(writes)) for draft, read, written in live)
    row_bytes = sum(node.size * node.dtype.itemsize for step in steps for node in step.writes if node not in writes)
    takes_blocks = any(draft.side is EDGE for draft, *_ in live)
    return Sweep(steps, reads, writes, max(row_bytes, 64 * takes_blocks))


def _step(
    side: Place, reads: tuple[Node, ...], writes: tuple[Node, ...], outside: frozenset[Node] | None
) -> Pass | Call:
    """Inside a sweep, `outside` has the buffers that outlast a tile."""
    return Call(reads, writes) if side is SHARED else Pass(_kernel(side, reads, writes, outside), reads, writes)


def _kernel(side: Place, reads: Sequence[Node], writes: Sequence[Node], outside: frozenset[Node] | None) -> Kernel:
    inputs = [ir.number(node.dtype) if node.op == "number" else ir.input_like(node) for node in reads]
    bodies = Simplifier(lower=True)(ir.transform(writes, known=dict(zip(reads, inputs, strict=True))))
    # Each output on the edges is a node of its own, so that it can be told from an equal one with another buffer.
    outputs = [ir.apply("clone", node) if node.place is EDGE else node for node in bodies]
    buffers = zip((*reads, *writes), (*inputs, *outputs), strict=True)
    tiled = frozenset(node for buffer, node in buffers if outside is not None and buffer not in outside)
    return Kernel(side, tuple(inputs), tuple(outputs), outside is not None, tiled)
