"""Decide a kernel's loops over one node's edges: how many there are, what each does, and how many edges it takes."""

from dataclasses import dataclass, field

from edgefuse.backends.cpu.vectors import width_for
from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.compiler.operations import VIEWS
from edgefuse.compiler.plan import Kernel
from edgefuse.topology import EDGE, SHARED

BUNDLE_VECTORS = 8  # of the widest value in one bundle
MOST_BUNDLED = 8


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
        self.per_edge = {node for node in kernel.inputs if node.place in (EDGE, kernel.side.opposite)}
        self.tie_counts: dict[Node, Node] = {}  # each with the max or min that it is counted along with
        finished_after: dict[Node, int] = {}
        for node in kernel.nodes:
            finished_after[node] = max((finished_after[arg] for arg in node.args), default=0) + _reduces_edges(node)
            if extreme := _counted_extreme(node):
                self.tie_counts[node], finished_after[node] = extreme, finished_after[extreme]
            if node.place is EDGE and (node.op == "row_id" or not self.per_edge.isdisjoint(node.args)):
                self.per_edge.add(node)

        reductions = [node for node in kernel.nodes if _reduces_edges(node)]
        at_the_end = [
            node
            for node in dict.fromkeys(kernel.outputs)
            if EDGE in (node.place, *(arg.place for arg in node.args)) and not _reduces_edges(node)
        ]
        count = max(
            [0, *(finished_after[node] for node in reductions), *(finished_after[node] + 1 for node in at_the_end)]
        )
        self.loops = [Loop([node for node in reductions if finished_after[node] == i + 1]) for i in range(count)]
        for node in at_the_end:
            (self.loops[-1].stores if node.place is EDGE else self.loops[-1].totals).append(node)

        invariant = {node for node in kernel.nodes if node not in self.per_edge}
        computed_in: dict[Node, Loop] = {}
        for loop in self.loops:
            roots = [*(arg for node in loop.totals if node not in self.tie_counts for arg in node.args), *loop.stores]
            loop.nodes = ir.walk(roots, stop=invariant.union(computed_in))
            loop.reloads = [node for node in loop.nodes if node in computed_in]
            for node in loop.reloads:
                computed_in[node].keeps += [] if node in computed_in[node].keeps else [node]
            for node in loop.nodes:
                if node in self.per_edge and node.size <= width and node.dtype.is_floating_point and _is_work(node):
                    computed_in.setdefault(node, loop)
        self.bundled = self._bundled(
            [node for loop in self.loops for node in loop.nodes if node in self.per_edge], width
        )
        self.kept = [node for loop in self.loops for node in loop.keeps]

    def _bundled(self, nodes: list[Node], width: int) -> int:
        """Bundles pay when there is work on narrow values. Their cost is the edges that pad a node's last one."""
        totals = [total for loop in self.loops for total in loop.totals]
        if any(node.op in ("pick", "deposit") for node in (*nodes, *totals)):
            return 1
        work = [*filter(_is_work, nodes), *(total for total in totals if total.params[0] != "sum")]
        narrow = sum(3 if node.op == "fold" else 1 for node in work if 2 * node.size <= width)
        if narrow < 2 and not any(
            total.params[0] != "sum" and total in work and 2 * total.size <= width for total in totals
        ):
            return 1
        widest = width_for(max(node.size for node in (*nodes, *totals)))
        return min(max(BUNDLE_VECTORS * width // widest, 1), MOST_BUNDLED)


def _is_work(node: Node) -> bool:
    return bool(node.args) and node.op not in (*VIEWS, "gather", "clone", "pick")


def _reduces_edges(node: Node) -> bool:
    return node.op == "reduce" and node.place is not SHARED


def _counted_extreme(node: Node) -> Node | None:
    """The max or min that this node counts the ties of, as their derivative does."""
    if (
        not _reduces_edges(node)
        or node.params[0] != "sum"
        or node.args[0].op != "cast"
        or node.args[0].args[0].op != "eq"
    ):
        return None
    x, read_back = node.args[0].args[0].args
    extreme = read_back.args[0] if read_back.op == "gather" else read_back
    return extreme if _reduces_edges(extreme) and extreme.params[0] in ("max", "min") and extreme.args[0] is x else None
