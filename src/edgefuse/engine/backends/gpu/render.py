"""A kernel as Triton source. Its layout follows from its shapes by a few rules, and never from the graph."""

import math
from typing import NamedTuple

import torch

from edgefuse.engine.backends.gpu.body import Body, Layout
from edgefuse.engine.backends.gpu.frame import ALIGNMENT, Parameter, parameters
from edgefuse.engine.backends.gpu.primitives import PRELUDE, cost
from edgefuse.engine.backends.gpu.terms import Term, lanes_of
from edgefuse.engine.backends.gpu.values import WIDEST
from edgefuse.engine.compiler.ir import power_of_two
from edgefuse.engine.compiler.plan import Kernel

ENTRY = "edgefuse_kernel"
WARP = 32
TILE = 128  # lanes: one vector for each thread of a warp
MOST_TILES = 65_535  # CUDA's limit on the second dimension of a grid
WARP_LANES = 256  # of a wider row, for each warp
MOST_WARPS = 16
WARPS_WITH_ALL_REGISTERS = 8  # more must share a program's 65,536
MOST_SLOTS = 4
LOADS_IN_FLIGHT = 32  # registers of a thread
LOOP_WORK = 1200  # instructions of a thread; more hides no latency, and takes long to compile
NODE_WARPS = 4


class Source(NamedTuple):
    text: str
    parameters: tuple[Parameter, ...]
    warps: int
    rows: int  # tasks that a program takes at once
    tiles: int  # programs for each row
    scratch_bytes: int  # for each piece of a hub


def render(kernel: Kernel, id_dtype: torch.dtype) -> Source:
    draft = _best_tiled(kernel)
    warps, rows, slots = _block_sizes(draft)
    body = Body(kernel, draft.layout._replace(rank=draft.terms.rank_needed(), rows=rows, slots=slots))
    lines = body.lines()
    signature = parameters(kernel, id_dtype)
    head = f"@triton.jit\ndef {ENTRY}({', '.join(parameter.name for parameter in signature)}):"
    text = "\n".join([PRELUDE, "", head, *lines, ""])
    return Source(text, tuple(signature), warps, rows, body.tiles, body.totals.scratch_bytes * body.tiles)


def _best_tiled(kernel: Kernel) -> Body:
    """Rows are cut into narrow tiles, unless each tile would then repeat a fold."""
    draft = _draft(kernel, TILE)
    while draft.tiles > MOST_TILES or not all(map(draft.indexing.is_in_one_tile, draft.values.folded_at)):
        wider = _draft(kernel, 2 * draft.layout.tile)
        if wider.terms.widest() > WIDEST:
            break
        draft = wider
    while draft.terms.widest() > WIDEST and draft.layout.tile > 1:
        draft = _draft(kernel, draft.layout.tile // 2)
    return draft


def _draft(kernel: Kernel, tile: int) -> Body:
    """For one edge of one task, with all the cuts that its views ask for."""
    draft = Body(kernel, Layout(tile, {}))
    while draft.indexing.cuts != draft.layout.cuts:
        draft = Body(kernel, Layout(tile, draft.indexing.cuts))
    return draft


def _block_sizes(draft: Body) -> tuple[int, int, int]:
    """Warps, tasks and slots. A thread holds one vector of a narrow row, and several tasks fill the warp."""
    kernel, widest = draft.kernel, draft.terms.widest()
    warps = min(max(widest // WARP_LANES, 1), MOST_WARPS)
    contracts = any(node.op == "contract" for node in kernel.nodes)
    if contracts:  # a thread holds one channel of each of many components
        warps = min(max(widest // WARP, 1), WARPS_WITH_ALL_REGISTERS)
    if any(node.op == "table_sum" for node in kernel.outputs):
        return warps, 1, 1
    loop = draft.frame.edges.loop if kernel.has_edges else draft.frame.loop
    loads = {term: node for term, node in draft.loads.items() if loop in term.loops}
    vectors = [
        math.gcd(node.size, widest, ALIGNMENT // node.dtype.itemsize)
        for term, node in loads.items()
        if lanes_of(term.axes) == widest and not contracts
    ]
    warps = warps if kernel.has_edges else max(warps, NODE_WARPS)
    rows = max(WARP * warps * min(vectors, default=1) // widest, 1)

    def per_thread(term: Term) -> int:
        return max(lanes_of(term.axes) * rows // (WARP * warps), 1)

    registers = sum(per_thread(term) * max(node.dtype.itemsize // 4, 1) for term, node in loads.items())
    work = sum(per_thread(term) * cost(term) for term in draft.terms.made() if loop in term.loops)
    most = min(MOST_SLOTS, LOADS_IN_FLIGHT // max(registers, 1), LOOP_WORK // work)
    return warps, rows, power_of_two(most + 1) // 2 or 1
