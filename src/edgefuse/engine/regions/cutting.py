"""Steps cut at their products and sums, for a region that is likely to be differentiated twice.

Its gradient then reads those values and doesn't compute them again. The second derivative sums their cotangents, and
passes through the forward steps once.
"""

import itertools
from collections.abc import Iterator, Sequence

import torch

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.tiling import SMALL_WEIGHT
from edgefuse.engine.execution.programs import Formula
from edgefuse.engine.regions.steps import Apply, Step, likes_of, writes
from edgefuse.engine.topology import EDGE, SHARED

COORDINATES = 3


def likely_takes_forces(steps: Sequence[Step], wanted: Sequence[bool]) -> bool:
    """Whether weights need gradients, and so do rows as narrow as positions or distances.

    Waiting for a first `create_graph=True` would be surer, but then the first call would round unlike the later ones.
    """
    variables = [node for value, (node, _) in likes_of(steps).items() if value < len(wanted) and wanted[value]]
    has_geometry = any(node.place is not SHARED and node.size <= COORDINATES for node in variables)
    return has_geometry and any(node.place is SHARED for node in variables)


def cut_at_products(steps: Sequence[Step], whole: Sequence[Step]) -> list[Step]:
    """The same work in more steps. Those among `whole` stay as they are."""
    new_values = itertools.count(1 + max(value for step in steps for value in writes(step)))
    return [
        part
        for step in steps
        for part in (_parts(step, new_values) if isinstance(step, Apply) and step not in whole else [step])
    ]


def _parts(step: Apply, new_values: Iterator[int]) -> Iterator[Apply]:
    """Cuts that don't depend on each other share a step."""
    order, roots = ir.walk(step.formula.roots), step.formula.roots
    if not any(map(_is_product, order)):
        yield step
        return
    cuts = [node for node in order if _is_product(node) or _is_sum(node)]
    depth: dict[Node, int] = {}
    for node in order:
        depth[node] = max((depth[arg] + (arg in cuts) for arg in node.args), default=0)
    values, stored = dict(zip(step.formula.leaves, step.inputs, strict=True)), dict[Node, Node]()
    results = list(zip(roots, step.outputs, strict=True))
    results += [(node, next(new_values)) for node in cuts if node not in roots]
    for _, group in itertools.groupby(sorted(results, key=lambda pair: depth[pair[0]]), lambda pair: depth[pair[0]]):
        nodes, outputs = zip(*group, strict=True)
        formula = Formula(ir.transform(nodes, known=dict(stored)))
        yield Apply(formula, step.topology, [values[leaf] for leaf in formula.leaves], outputs)
        for node, value in zip(nodes, outputs, strict=True):
            if node in cuts:
                values[stored.setdefault(node, ir.input_like(node))] = value


def _is_product(node: Node) -> bool:
    """Not one of a single endpoint's rows, which is cheaper on the nodes than stored on the edges."""
    if node.op != "linear" or node.place is SHARED or node.dtype in ir.HALVES or node.args[1].size <= SMALL_WEIGHT:
        return False
    return node.place is not EDGE or node.args[0].op != "gather"


def _is_sum(node: Node) -> bool:
    is_exact = node.dtype in (torch.float32, torch.float64)
    return node.op == "reduce" and node.params[0] == "sum" and node.place is not SHARED and is_exact
