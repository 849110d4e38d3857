"""The whole pipeline for one expression: its forward plan, what it saves, and its backward plans."""

from collections.abc import Sequence

from edgefuse.compiler import ir
from edgefuse.compiler.derivatives import differentiable, differentiate
from edgefuse.compiler.factoring import factor_out_cotangents
from edgefuse.compiler.ir import Node
from edgefuse.compiler.plan import Plan
from edgefuse.compiler.rewrites import rewrite
from edgefuse.compiler.schedule import schedule
from edgefuse.compiler.simplify import Simplifier
from edgefuse.compiler.sweeps import SMALL_WEIGHT
from edgefuse.topology import SOURCE, TARGET


class Program:
    """`outputs` as a function of `leaves`, to be differentiated with respect to those that are `wanted`.

    Forward gives the outputs and then the `residuals`: rows on the nodes that took a pass or a product to make, and
    that backward needs. Everything on the edges is recomputed.
    """

    def __init__(
        self, leaves: Sequence[Node], outputs: Sequence[Node], wanted: Sequence[bool], kernel_product_limit: int
    ) -> None:
        self.leaves, self.outputs = tuple(leaves), tuple(outputs)
        self.variables = [leaf for leaf, is_wanted in zip(leaves, wanted, strict=True) if is_wanted]
        active = differentiable(ir.walk(outputs), set(self.variables))
        self.differentiable = tuple(output in active for output in outputs)
        self.cotangents = [ir.input_like(output) for output in outputs]
        # A block of edges has no one entry of a table to work on.
        self._in_blocks = all(node.op not in ("pick", "deposit") for node in ir.walk(outputs))
        limit = kernel_product_limit if self._in_blocks else min(kernel_product_limit, SMALL_WEIGHT)
        self.rewritten = rewrite(_without_markers(outputs, active), limit)
        self._simplify = Simplifier()
        self._forward_plans: dict[bool, Plan] = {}
        self._backward_plans: dict[tuple[bool, ...], tuple[Plan, list[int]]] = {}

        gradients = list(self._gradients(self.differentiable).values())
        late = ir.dependents(gradients, self.cotangents)
        dear = {
            node
            for node in ir.walk(gradients)
            if node.op in ("reduce", "linear") and node.place in (SOURCE, TARGET) and node not in late
        }
        self._saved = [node for node in ir.walk(gradients, stop=dear) if node in dear]
        self.residuals = [ir.input_like(node) for node in self._saved]

        # Higher derivatives and watched values differentiate anew, without the residuals.
        forms = (differentiate(form, self.cotangents, self.variables) for form in (outputs, self.rewritten))
        used = set(ir.walk(gradient for form in forms for gradient in form if gradient))
        self.needed = [position for position, leaf in enumerate(leaves) if leaf in used]

    def forward(self, split_rows: bool) -> Plan:
        if split_rows not in self._forward_plans:
            self._forward_plans[split_rows] = schedule(
                [*self._simplify(self.rewritten), *self._saved], split_rows, self._in_blocks
            )
        return self._forward_plans[split_rows]

    def backward(self, given: tuple[bool, ...], split_rows: bool, has_residuals: bool) -> tuple[Plan, list[int]]:
        """The plan for when the `given` outputs have gradients, and the positions of the leaves that it serves."""
        key = (*given, split_rows, has_residuals)
        if key not in self._backward_plans:
            gradients = self._gradients(given)
            saved = dict(zip(self._saved, self.residuals, strict=True)) if has_residuals else {}
            roots = ir.transform(list(gradients.values()), known=saved)
            self._backward_plans[key] = (
                schedule(roots, split_rows, self._in_blocks),
                [self.leaves.index(leaf) for leaf in gradients],
            )
        return self._backward_plans[key]

    def _gradients(self, given: Sequence[bool]) -> dict[Node, Node]:
        cotangents = [node if is_given else None for node, is_given in zip(self.cotangents, given, strict=True)]
        gradients = zip(self.variables, differentiate(self.rewritten, cotangents, self.variables), strict=True)
        found = {variable: gradient for variable, gradient in gradients if gradient}
        return dict(
            zip(found, self._simplify(factor_out_cotangents(list(found.values()), self.cotangents)), strict=True)
        )


def _without_markers(outputs: Sequence[Node], active: set[Node]) -> list[Node]:
    """Drop aliases, and detaches that stop no gradient, as they would hide patterns from the rewrites."""
    bare: dict[Node, Node] = {}
    for node in ir.walk(outputs):
        is_marker = node.op == "alias" or (node.op == "detach" and node.args[0] not in active)
        bare[node] = bare[node.args[0]] if is_marker else node.with_args([bare[arg] for arg in node.args])
    return [bare[output] for output in outputs]
