"""Decide a kernel's loops over one node's edges: how many there are, what each does, and how many edges it takes."""

from dataclasses import dataclass, field

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node, power_of_two
from edgefuse.engine.compiler.operations import EDGE_BY_EDGE, VIEWS
from edgefuse.engine.compiler.plan import Kernel
from edgefuse.engine.compiler.reductions import Levels, reduces_edges
from edgefuse.engine.topology import EDGE

UNROLLED_VECTORS = 8  # of the widest value in one iteration
MOST_UNROLLED = 8
TIES_UNROLLED = 4


@dataclass
class Loop:
    totals: list[Node] = field(default_factory=list)  # reductions onto the node, and shared sums
    stores: list[Node] = field(default_factory=list)  # outputs on the edges
    keeps: list[Node] = field(default_factory=list)  # narrow values put aside for a later loop
    reloads: list[Node] = field(default_factory=list)  # and those that it takes from an earlier one
    nodes: list[Node] = field(default_factory=list)  # all that it reads or computes


class Loops:
    """A reduction that reads another one back needs that one finished, so it goes in a later loop."""

    def __init__(self, kernel: Kernel, width: int) -> None:
        self._kernel, self._width = kernel, width
        self.per_edge = {node for node in kernel.inputs if node.place in (EDGE, kernel.side.opposite)}
        for node in kernel.nodes:
            if node.place is EDGE and (node.op == "row_id" or not self.per_edge.isdisjoint(node.args)):
                self.per_edge.add(node)
        levels = Levels(kernel.nodes, online=False)
        self.tie_counts = {count: found.extreme for count, found in levels.online.items()}
        self.loops = self._by_level(levels.after)
        self._share_narrow_values()
        self.kept = [node for loop in self.loops for node in loop.keeps]
        self.unroll_factor = self._unroll_factor()
        # A node's last iteration normally runs on into the next node's edges, which are masked out. For stores and for
        # wide extremes, masking costs more than repeating the last edge.
        self.repeats_last_edge = bool(self.tie_counts) or any(loop.stores for loop in self.loops)

    def _by_level(self, after: dict[Node, int]) -> list[Loop]:
        reductions = [node for node in self._kernel.nodes if reduces_edges(node)]
        outputs = [node for node in dict.fromkeys(self._kernel.outputs) if node not in reductions]
        at_the_end = [node for node in outputs if any(arg.place is EDGE for arg in node.args)]
        count = max([0, *(after[node] for node in reductions), *(after[node] + 1 for node in at_the_end)])
        loops = [Loop([node for node in reductions if after[node] == level + 1]) for level in range(count)]
        for node in at_the_end:
            (loops[-1].stores if node.place is EDGE else loops[-1].totals).append(node)
        return loops

    def _share_narrow_values(self) -> None:
        invariant = {node for node in self._kernel.nodes if node not in self.per_edge}
        computed_in: dict[Node, Loop] = {}
        for loop in self.loops:
            roots = [*(arg for node in loop.totals if node not in self.tie_counts for arg in node.args), *loop.stores]
            loop.nodes = ir.walk(roots, stop=invariant.union(computed_in))
            loop.reloads = [node for node in loop.nodes if node in computed_in]
            for node in loop.reloads:
                if node not in computed_in[node].keeps:
                    computed_in[node].keeps.append(node)
            for node in filter(_is_work, loop.nodes):
                if node in self.per_edge and node.size <= self._width and node.dtype.is_floating_point:
                    computed_in.setdefault(node, loop)

    def _unroll_factor(self) -> int:
        """Unrolling pays for work on narrow values, and for counting ties. It costs the padding of the last turn."""
        nodes = [node for loop in self.loops for node in loop.nodes if node in self.per_edge]
        totals = [total for loop in self.loops for total in loop.totals]
        if not self.loops or any(node.op in EDGE_BY_EDGE for node in (*nodes, *totals)):
            return 1
        work = [*filter(_is_work, nodes), *(total for total in totals if total.params[0] != "sum")]
        narrow = [node for node in work if 2 * node.size <= self._width]
        vectors = power_of_two(max((node.size for node in (*nodes, *totals)), default=1)) / self._width
        if len(narrow) > 1 or any(node.op in ("fold", "reduce") for node in narrow):
            return int(min(max(UNROLLED_VECTORS // vectors, 1), MOST_UNROLLED))
        return TIES_UNROLLED if self.tie_counts and len(work) * vectors <= 2 * UNROLLED_VECTORS else 1


def _is_work(node: Node) -> bool:
    return bool(node.args) and node.op not in (*VIEWS, "gather", "clone", "lookup")
