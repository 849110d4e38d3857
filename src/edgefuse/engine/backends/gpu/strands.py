"""Cutting a row that holds a contraction's results into *strands*: the elements that come from one component each.

Every component is another polynomial, so lanes that spanned several would each compute them all and select one. A
kernel therefore writes such a row strand by strand, with only the channels in its lanes.
"""

from typing import NamedTuple

import numpy as np

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node

MOST_STRANDS = 1024  # of one row, as each is written out


class Strand(NamedTuple):
    """The elements first, first + step, ... of a row."""

    first: int
    step: int
    length: int


def strands(nodes: list[Node], rows: list[Node]) -> list[list[Strand]]:
    """For each of the `rows`, among a kernel's `nodes`. A row without a contraction is a single strand."""
    origins: dict[Node, np.ndarray] = {}
    for node in nodes:
        if node.op == "contract" or any(arg in origins for arg in node.args):
            origins[node] = _origins(node, origins)
    found = [_evenly_spaced(origins[row].ravel()) if row in origins else [] for row in rows]
    return [own if 0 < len(own) <= MOST_STRANDS else [Strand(0, 1, x.size)] for x, own in zip(rows, found, strict=True)]


def _origins(node: Node, known: dict[Node, np.ndarray]) -> np.ndarray:
    """A number for each element, which is equal where the elements are computed from the same components."""
    args = [known[arg] if arg in known else np.zeros(arg.shape, int) for arg in node.args]
    match node.op:
        case "contract":
            return np.broadcast_to(np.arange(node.shape[0])[:, None], node.shape)
        case "permute":
            return args[0].transpose(node.params)
        case "narrow":
            axis, start = node.params
            return args[0].take(range(start, start + node.shape[axis]), axis)
        case "cat":
            return np.concatenate([part * len(args) + i for i, part in enumerate(args)], node.params[0])
        case "fold":
            return args[0].take(0, node.params[2]).reshape(node.shape)
        case "lookup" | "table_sum":
            return np.zeros(node.shape, int)
    each = [x.ravel() if x.size == node.size else _repeated(x, node.shape) for x in args]
    return np.unique(np.stack(each, 1), axis=0, return_inverse=True)[1].reshape(node.shape)


def _repeated(x: np.ndarray, shape: ir.Shape) -> np.ndarray:
    return np.broadcast_to(x.reshape(ir.padded(x.shape, len(shape))), shape).ravel()


def _evenly_spaced(origins: np.ndarray) -> list[Strand]:
    """The elements of each origin, in runs that have one step."""
    found = []
    for origin in dict.fromkeys(origins.tolist()):
        left = np.flatnonzero(origins == origin)
        while len(left):
            steps = np.diff(left)
            length = 1 + int(np.cumprod(steps == steps[:1]).sum())
            found.append(Strand(int(left[0]), int(steps[0]) if len(steps) else 1, length))
            left = left[length:]
    return found
