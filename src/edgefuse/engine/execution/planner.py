"""Store or recompute: what each costs, for a value that is used more than once.

Costs are in multiply-adds of a matrix product. They are fixed, and not this machine's own, since they decide how
results round.
"""

import functools
import math

import torch

from edgefuse.engine.backends.devices import backend_for
from edgefuse.engine.compiler import ir, rewrites
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.operations import OPERATIONS, VIEWS
from edgefuse.engine.compiler.slicing import compute_only_what_is_read
from edgefuse.engine.execution.programs import PROGRAMS, Formula
from edgefuse.engine.topology import EDGE, SHARED, Topology

STORING = 64  # an element is written and read, and so is its gradient
ARITHMETIC, FUNCTION = 1, 16  # for each element
CHANCE_OF_REUSE = 0.5  # in repeats of its work, for a value that looks like an edge state
SMALLEST_SHARE = 16  # of the cache. Below that, one more step costs more than repeating a product
LEAST_RECORDED_BYTES = 320 << 10  # of a tensor on the edges; PyTorch is done with a smaller one before it is recorded
USUAL_WIDTH = 32
NARROW_ROW = 8  # elements. Narrower ones are mostly geometry, which every layer reads and forces are taken at
NARROW_ROW_COUNTS_AS = 2
LONGEST_INLINED = 64  # calls; a state that is carried through many layers is stored now and then


@functools.lru_cache(PROGRAMS)
def is_quicker_stored(formula: Formula, repeats: float = 2) -> bool:
    """Whether its results take longer to compute that many more times than to write and read."""
    roots = rewrites.move_work_to_endpoints(compute_only_what_is_read(formula.roots), dense=False)
    places = {root.place for root in roots} - {SHARED}
    return repeats * sum(_work(node) for node in ir.walk(roots) if node.place in places) > STORING * _size(formula)


def takes_no_more_memory(formula: Formula) -> bool:
    """Whether its results are no larger than the tensors on the edges that it keeps anyway."""
    return sum(leaf.size for leaf in formula.leaves if leaf.place is EDGE) >= _size(formula)


def is_in_the_cache(size: int, device: torch.device) -> bool:
    """Whether that many bytes fit it, and are enough to repay a step of their own."""
    most = backend_for(device).STORED_BYTES
    return most // SMALLEST_SHARE <= size < most


def is_too_small_to_record(edges: int, rows: torch.Tensor) -> bool:
    """For a step on rows like these. Narrow ones count as wider, since scores go together with what they weigh."""
    return rows.is_cpu and edges * max(math.prod(rows.shape[1:]), USUAL_WIDTH) * rows.itemsize < LEAST_RECORDED_BYTES


def repays_capturing(rows: int, width: int, like: torch.Tensor, weight: int) -> bool:
    """The same question for plain indexing code, where the ids must be recognised too. `weight` scales wide rows."""
    counted = weight * width if width >= NARROW_ROW else min(width, NARROW_ROW_COUNTS_AS)
    return rows * counted * like.itemsize >= backend_for(like.device).LEAST_DEFERRED_BYTES


def most_rows_stored(formula: Formula, topology: Topology) -> int:
    """Beyond that many, its results don't stay in the cache, and storing them would cost memory for little time."""
    return backend_for(topology.device).STORED_BYTES // sum(root.size * root.dtype.itemsize for root in formula.roots)


def _size(formula: Formula) -> int:
    return sum(root.size for root in formula.roots)


def _work(node: Node) -> int:
    if node.op in ("linear", "matmul"):
        return node.size * node.args[0].shape[-1]
    if node.op == "contract":
        return len(node.params[0].terms) * node.shape[-1] * 2 * ARITHMETIC
    if not node.args or node.op in ("gather", "spread", "alias", "detach", *VIEWS):
        return 0
    return (
        node.args[0].size if node.op == "fold" else node.size * (FUNCTION if OPERATIONS[node.op].costly else ARITHMETIC)
    )
