"""The whole pipeline for one expression: its forward plan, what it saves, and its backward plans."""

from collections.abc import Sequence
from typing import NamedTuple

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.derivatives import differentiable, differentiate
from edgefuse.engine.compiler.factoring import factor_out_cotangents
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.operations import EDGE_BY_EDGE, PRODUCTS
from edgefuse.engine.compiler.plan import Plan
from edgefuse.engine.compiler.rewrites import (
    apply_small_weights_in_kernels,
    compute_in_float32,
    move_work_after_sums,
    move_work_to_endpoints,
)
from edgefuse.engine.compiler.schedule import Products, schedule
from edgefuse.engine.compiler.simplify import Simplifier
from edgefuse.engine.compiler.slicing import compute_only_what_is_read
from edgefuse.engine.compiler.tiling import SMALL_WEIGHT
from edgefuse.engine.topology import EDGE, SHARED, SOURCE, TARGET

WIDE_ROW = 8  # times the widest row that a program takes or gives


class Options(NamedTuple):
    """What a program is planned for."""

    kernel_product_limit: int  # elements of a weight that a kernel over blocks of edges may apply
    dense: bool = False  # a pass over the nodes is cheap next to anything done for every edge
    stores_products: bool = False  # the graph is small enough to keep the products on its edges, and wide sums
    literal: bool = False  # sums and products stay in the order in which they were written
    none_isolated: bool = False  # every source and every target has an edge


class Backward(NamedTuple):
    """Which outputs have gradients, and whether this program's own forward has run and left its residuals."""

    given: tuple[bool, ...]
    has_residuals: bool
    unasked: frozenset[int] = frozenset()  # the positions of leaves whose gradients nothing will use


class Program:
    """`outputs` as a function of `leaves`, to be differentiated with respect to those that are `wanted`.

    Forward gives the outputs and then the `residuals`: values that took a pass or a product to make, and that backward
    needs. Everything on the edges is recomputed, unless the options say to store its products, which then take
    `product_bytes` for each edge. Sums that are far wider than the inputs take `wide_row_bytes` for each target. Unless
    they are stored as well, the program `goes_by_range`: it saves nothing, and may be run for a few targets at a time.

    Backward may read the `needed` leaves. Its own plan doesn't read the `spare` ones among them.

    Summing first and scaling after is cheaper, but can overflow where the expression as written doesn't. A program
    says whether its forward or its backward may overflow like that.
    """

    why_not_compiled: str | None = None  # once a back end has failed on one of its kernels

    def __init__(
        self, leaves: Sequence[Node], outputs: Sequence[Node], wanted: Sequence[bool], options: Options
    ) -> None:
        limit, dense, stores_products, literal, none_isolated = self.options = options
        self.leaves, self.outputs = tuple(leaves), tuple(outputs)
        self.wanted = [position for position, is_wanted in enumerate(wanted) if is_wanted]
        self.variables = [leaves[position] for position in self.wanted]
        active = differentiable(ir.walk(outputs), set(self.variables))
        self.differentiable = tuple(output in active for output in outputs)
        self.cotangents = [ir.input_like(output) for output in outputs]
        written = compute_only_what_is_read(compute_in_float32(_without_markers(outputs, active, literal)))
        hoisted = written if literal else move_work_to_endpoints(written, dense)
        reordered = written if literal else move_work_after_sums(hoisted)
        has_safer_form = not literal and any(node.op == "unless_overflow" for node in ir.walk(outputs))
        self.forward_may_overflow = has_safer_form or reordered != hoisted
        self.backward_may_overflow = has_safer_form or reordered != written
        in_blocks = limit > 0 and all(node.op not in EDGE_BY_EDGE for node in ir.walk(written))
        self._products = Products.WHOLE if stores_products else Products.IN_BLOCKS if in_blocks else Products.IN_TILES
        self.product_bytes = _product_bytes(reordered)
        in_kernels = limit if self._products is Products.IN_BLOCKS else SMALL_WEIGHT
        self.rewritten = apply_small_weights_in_kernels(reordered, in_kernels)
        self.wide_row_bytes = _wide_row_bytes(self.rewritten)
        self.goes_by_range = self.wide_row_bytes > 0 and not stores_products
        self._simplify = Simplifier(dense=dense, none_isolated=none_isolated)
        self._plans: dict[tuple[Backward | None, bool], Plan] = {}
        self._differentiated: dict[tuple[bool, ...], dict[int, Node]] = {}

        gradients = list(self._gradients(self.differentiable).values())
        self._exact = _compares_sums([*self.rewritten, *gradients])
        late = ir.dependents(gradients, self.cotangents)
        costly = {node for node in ir.walk(gradients) if node not in late and _is_worth_saving(node, stores_products)}
        costly |= _factors_made_from_sums(self.rewritten)
        self._saved = [node for node in ir.walk(gradients, stop=costly) if node in costly and not self.goes_by_range]
        self.residuals = [ir.input_like(node) for node in self._saved]
        self.inputs = (*self.leaves, *self.cotangents, *self.residuals)

        # Higher derivatives and watched values differentiate anew, without the residuals.
        forms = (differentiate(form, self.cotangents, self.variables) for form in (outputs, self.rewritten))
        used = set(ir.walk(gradient for form in forms for gradient in form if gradient))
        self.needed = [position for position, leaf in enumerate(leaves) if leaf in used]
        read = set(ir.walk(gradients, stop=set(self._saved)))
        self.spare = [position for position in self.needed if leaves[position] not in read]

    def plan(self, backward: Backward | None, split_rows: bool) -> Plan:
        """That of forward, or of a backward pass."""
        key = backward, split_rows
        if key not in self._plans:
            if backward is None:
                roots = [*self._simplify(self.rewritten), *self._saved]
            else:
                saved = dict(zip(self._saved, self.residuals, strict=True)) if backward.has_residuals else {}
                roots = ir.transform(list(self.gradients(backward).values()), known=saved)
            self._plans[key] = schedule(roots, split_rows, self._products, self._exact)
        return self._plans[key]

    def count_checked(self, backward: Backward | None) -> int:
        """How many of that plan's first outputs must be finite, or else the literal program is to run."""
        if backward is None:
            return len(self.outputs) * self.forward_may_overflow
        return len(self.gradients(backward)) * self.backward_may_overflow

    def gradients(self, backward: Backward) -> dict[int, Node]:
        """What that plan gives, by the position of each leaf."""
        gradients = self._gradients(backward.given)
        if not backward.unasked:
            return gradients
        return {position: node for position, node in gradients.items() if position not in backward.unasked}

    def _gradients(self, given: tuple[bool, ...]) -> dict[int, Node]:
        if given not in self._differentiated:
            cotangents = [node if is_given else None for node, is_given in zip(self.cotangents, given, strict=True)]
            gradients = zip(self.variables, differentiate(self.rewritten, cotangents, self.variables), strict=True)
            found = {self.leaves.index(variable): gradient for variable, gradient in gradients if gradient}
            factored = written = list(found.values())
            if not self.options.literal:
                factored = factor_out_cotangents(written, self.cotangents)
                self.backward_may_overflow |= factored != written
            self._differentiated[given] = dict(zip(found, self._simplify(factored), strict=True))
        return self._differentiated[given]


def _is_worth_saving(node: Node, stores_products: bool) -> bool:
    if node.op == "linear":
        return node.place in (SOURCE, TARGET) or (stores_products and node.place is EDGE)
    return node.op == "reduce"


def _factors_made_from_sums(outputs: Sequence[Node]) -> set[Node]:
    """Of products on the nodes. Forward stores one anyway, and saving it instead of its sum spares a pass."""
    order = ir.walk(outputs)
    summed = ir.dependents(outputs, (node for node in order if node.op == "reduce" and node.place is TARGET))
    factors = (node.args[0] for node in order if node.op == "linear" and node.place is TARGET)
    return {factor for factor in factors if factor in summed and factor.op == "add"}


def _product_bytes(outputs: Sequence[Node]) -> int:
    """Of the factors and results of the large products on one edge."""
    products = [node for node in ir.walk(outputs) if node.op in PRODUCTS and node.args[0].place is EDGE]
    large = [node for node in products if (node if node.op == "outer" else node.args[1]).size > SMALL_WEIGHT]
    rows = {row for node in large for row in (node, *node.args) if row.place is EDGE}
    return sum(row.size * row.dtype.itemsize for row in rows)


def _compares_sums(roots: Sequence[Node]) -> bool:
    """Whether a sum over features is tested for equality with another value, as it is to find what won a maximum."""
    order = ir.walk(roots)
    summed = ir.dependents(roots, (node for node in order if node.op in ("fold", "matmul")))
    return any(node.op == "eq" and all(arg in summed for arg in node.args) for node in order)


def _wide_row_bytes(outputs: Sequence[Node]) -> int:
    """An edge network sums outer products, which makes rows on the targets far wider than any input or output."""
    order = ir.walk(outputs)
    widest = max((node.size for node in order if node.op == "reduce" and node.place is TARGET), default=0)
    given = max(
        node.size for node in (*outputs, *(leaf for leaf in order if not leaf.args and leaf.place is not SHARED))
    )
    # Ids change from range to range, and only a target has all its edges in one.
    separable = all(node.op != "row_id" and not (node.op == "reduce" and node.place is not TARGET) for node in order)
    on_targets = all(node.place in (TARGET, EDGE) for node in outputs)
    return 4 * widest if separable and on_targets and widest >= WIDE_ROW * given else 0


def _without_markers(outputs: Sequence[Node], active: set[Node], literal: bool) -> list[Node]:
    """Drop aliases, and detaches that stop no gradient, as they would hide patterns from the rewrites.

    Where there is a quick form and a safe one, keep one.
    """
    bare: dict[Node, Node] = {}
    for node in ir.walk(outputs):
        args = [bare[arg] for arg in node.args]
        if node.op == "unless_overflow":
            quick, safe = args
            bare[node] = safe if literal else quick
        elif node.op == "alias" or (node.op == "detach" and node.args[0] not in active):
            bare[node] = args[0]
        else:
            bare[node] = node.with_args(args)
    return [bare[output] for output in outputs]
