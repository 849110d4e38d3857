"""The table of operations: one row each, with its derivative and its lowering to the renderers' primitives.

An elementwise row is named after its PyTorch function, which is how it is recorded and how the reference back end runs
it. A row without a lowering is a primitive. Derivatives follow PyTorch's, at kinks and ties too.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node, apply, cast, where

# From the output's gradient, the output and the arguments to one gradient per argument. A gradient may keep the
# output's shape and place: summing over what was broadcast is left to the caller.
Derivative = Callable[..., Sequence[Node | None]]


@dataclass(frozen=True)
class Operation:
    name: str
    derivative: Derivative | None = None
    lowering: Callable[..., Node] | None = None
    arity: int = 1
    elementwise: bool = True
    floating: bool = False  # integers are promoted to floats
    costly: bool = False  # worth doing once per node and not once per edge
    recorded: bool = True  # the PyTorch function of this name takes just the arguments


def _maths(
    name: str, slope: Callable[[Node, Node, Node], Node], lowering: Callable[..., Node] | None = None
) -> Operation:
    """A transcendental function, with its derivative as a function of gradient, output and argument."""
    return Operation(name, lambda g, y, x: [slope(g, y, x)], lowering, floating=True, costly=True)


def _structural(name: str, derivative: Derivative, lowering: Callable[..., Node] | None = None) -> Operation:
    return Operation(name, derivative, lowering, elementwise=False, recorded=False)


def _no_slope(g: Node, y: Node, x: Node) -> list[Node]:
    return [ir.constant(0, g.dtype)]


def _quotient(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    # A divisor that is broadcast is inverted once, and divides after the sum over what it was broadcast to.
    if b.size < y.size:
        return [g * (1 / b), -ir.spread(sum_to_shape(g * y, b.shape), y.place) / b]
    return [g / b, -g * y / b]


def _power(g: Node, y: Node, base: Node, exponent: Node) -> list[Node]:
    by_base = where(exponent.equals(0), 0, g * (exponent * apply("pow", base, exponent - 1)))
    return [by_base, g * where(base.equals(0) & (exponent >= 0), 0, y * apply("log", base))]


def _angle(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    square = a * a + b * b
    scale = g / where(square.equals(0), math.inf, square)  # no gradient at the origin
    return [scale * b, -scale * a]


def _extreme_of_two(loses: str) -> Derivative:
    def derivative(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
        shared = where(a.equals(b), g * 0.5, g)
        return [where(apply(loses, a, b), 0, shared), where(apply(loses, b, a), 0, shared)]

    return derivative


def _tanh(x: Node) -> Node:
    grown = apply("expm1", where(x > 20, 20, x) * 2)  # tanh has reached 1 by then, and inf / inf would be NaN
    return grown / (grown + 2)


def _log1p(x: Node) -> Node:
    # Scaling by x / (u - 1) undoes the rounding of u = 1 + x.
    u = x + 1
    return where(u.equals(1) | u.equals(math.inf), x, apply("log", u) * (x / (u - 1)))


def _softplus(x: Node) -> Node:
    return apply("relu", x) + apply("log1p", apply("exp", -apply("abs", x)))


def _silu_slope(g: Node, y: Node, x: Node) -> list[Node]:
    gate = apply("sigmoid", x)
    return [g * (gate * (1 + x * (1 - gate)))]


def _reduction(g: Node, y: Node, x: Node) -> list[Node]:
    """The derivative of a reduction, be it over a node's edges, over all rows or along a feature axis."""
    kind, ties = y.params[:2]
    if kind == "sum":
        return [g]
    if kind == "prod":
        # The product of the others, without dividing by a zero. Zeros enter as a sum to keep the second derivative.
        zero = x.equals(0)
        nonzero, zeros, count = where(zero, 1, x), where(zero, x, 0), cast(zero, x.dtype)
        others = _likewise(y, "sum", count) - count
        vanishing = where(others.equals(0), 1, where(others.equals(1), _likewise(y, "sum", zeros) - zeros, 0))
        return [g * _likewise(y, "prod", nonzero) / nonzero * vanishing]
    if ties == "first":
        position, winner = _first_winner(y)
        return [where(position.equals(winner), g, 0)]
    wins = cast(x.equals(y), x.dtype)
    return [wins * (g / _likewise(y, "sum", wins))]


def index_of_extreme(extreme: Node) -> Node:
    """How many elements, or how many of the node's edges, come before the first that reaches a max or min."""
    position, winner = _first_winner(extreme)
    return _likewise(extreme, "sum", cast(position < winner, torch.int64))


def _first_winner(extreme: Node) -> tuple[Node, Node]:
    """Positions that order the candidates, and the lowest at which the extreme is reached. A NaN reaches it."""
    x = extreme.args[0]
    position = ir.iota(x.shape) if extreme.op == "fold" else ir.row_id(x.place)
    return position, _likewise(extreme, "min", where(x.equals(extreme) | x.isnan(), position, 2**63 - 1))


def _likewise(reduction: Node, kind: str, x: Node) -> Node:
    """Reduce x over whatever `reduction` reduces over."""
    return ir.fold(kind, x, reduction.params[2]) if reduction.op == "fold" else ir.reduce(kind, x, reduction.place)


def _narrowed(g: Node, y: Node, x: Node) -> list[Node]:
    axis, start = y.params
    return [among_zeros({start: g}, axis, x.shape[axis])]


def among_zeros(slices: Mapping[int, Node], axis: int, length: int) -> Node:
    """Slices that don't overlap, by where each starts, with zeros around them up to that length."""
    parts, end = [], 0
    for start, part in sorted(slices.items()):
        parts += [ir.zeros_along(part, axis, start - end), part]
        end = start + part.shape[axis]
    parts.append(ir.zeros_along(parts[-1], axis, length - end))
    return ir.cat([part for part in parts if part.size], axis)


def _multiply_and_fold(left: Node, right: Node) -> Node:
    *batch, rows, inner = left.shape
    terms = ir.reshape(left, (*batch, rows, inner, 1)) * ir.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    return ir.reshape(ir.fold("sum", terms, -2), (*terms.shape[:-2], terms.shape[-1]))


def _contracted(g: Node, y: Node, *operands: Node) -> list[Node]:
    gradients = (y.params[0].gradient(i, x.shape[0], len(operands)) for i, x in enumerate(operands))
    return [ir.contract(gradient, [*operands, g]) for gradient in gradients]


def sum_to_shape(x: Node, shape: ir.Shape) -> Node:
    """Undo broadcasting from `shape`, by summing."""
    x = ir.expand(x, ir.broadcast(x.shape, shape))
    for axis, length in enumerate(ir.padded(shape, len(x.shape))):
        if length == 1:
            x = ir.fold("sum", x, axis)
    return ir.reshape(x, shape)


_ROWS = [
    Operation("add", lambda g, y, a, b: [g, g], arity=2),
    Operation("sub", lambda g, y, a, b: [g, -g], arity=2),
    Operation("mul", lambda g, y, a, b: [g * b, g * a], arity=2),
    Operation("div", _quotient, arity=2, floating=True),
    Operation("pow", _power, arity=2, floating=True, costly=True, recorded=False),
    Operation("maximum", _extreme_of_two("lt"), arity=2),
    Operation("minimum", _extreme_of_two("gt"), arity=2),
    Operation("atan2", _angle, arity=2, floating=True),
    Operation("neg", lambda g, y, x: [-g]),
    Operation("abs", lambda g, y, x: [g * apply("sign", x)]),
    Operation("sign", _no_slope, lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype)),
    Operation("floor", _no_slope),
    Operation("ceil", _no_slope),
    Operation("round", _no_slope),
    Operation("trunc", _no_slope),
    Operation("reciprocal", lambda g, y, x: [-g * (y * y)], lambda x: 1 / x, floating=True),
    Operation("sqrt", lambda g, y, x: [g / (y * 2)], floating=True),
    Operation("rsqrt", lambda g, y, x: [g * -0.5 * (y * y * y)], lambda x: 1 / apply("sqrt", x), floating=True),
    Operation("relu", lambda g, y, x: [where(x <= 0, 0, g)], lambda x: where(x < 0, 0, x)),
    Operation(
        "leaky_relu",
        lambda g, y, x, slope: [where(x > 0, g, g * slope), where(x > 0, 0, g * x)],
        lambda x, slope: where(x > 0, x, x * slope),
        arity=2,
        recorded=False,
    ),
    _maths("exp", lambda g, y, x: g * y),
    _maths("exp2", lambda g, y, x: g * y * math.log(2)),
    _maths("expm1", lambda g, y, x: g * (y + 1)),
    _maths("log", lambda g, y, x: g / x),
    _maths("log1p", lambda g, y, x: g / (x + 1), _log1p),
    _maths("sin", lambda g, y, x: g * apply("cos", x)),
    _maths("cos", lambda g, y, x: g * -apply("sin", x)),
    _maths("tan", lambda g, y, x: g * (1 + y * y), lambda x: apply("sin", x) / apply("cos", x)),
    _maths("asin", lambda g, y, x: g * apply("rsqrt", 1 - x * x)),
    _maths("acos", lambda g, y, x: g * -apply("rsqrt", 1 - x * x)),
    _maths("atan", lambda g, y, x: g / (1 + x * x)),
    _maths("erf", lambda g, y, x: g * (apply("exp", -(x * x)) * (2 / math.sqrt(math.pi)))),
    _maths("tanh", lambda g, y, x: g * (1 - y * y), _tanh),
    _maths("sigmoid", lambda g, y, x: g * (y * (1 - y)), lambda x: 1 / apply("exp2_plus_1", x * -math.log2(math.e))),
    Operation("exp2_plus_1", recorded=False),  # quicker than its parts, as it needn't underflow gradually
    Operation("softplus", lambda g, y, x: [g * apply("sigmoid", x)], _softplus, costly=True, recorded=False),
    Operation("silu", _silu_slope, lambda x: x * apply("sigmoid", x), costly=True, recorded=False),
    *(Operation(name, arity=2) for name in (*ir.COMPARISONS, "bitwise_and", "bitwise_or", "bitwise_xor")),
    Operation("bitwise_not", lowering=lambda x: x ^ (True if x.dtype == torch.bool else -1)),
    Operation("bitwise_right_shift", arity=2, recorded=False),
    Operation("where", lambda g, y, c, a, b: [None, where(c, g, 0), where(c, 0, g)], arity=3, recorded=False),
    Operation("cast", lambda g, y, x: [cast(g, x.dtype)], recorded=False),
    Operation("clone", lambda g, y, x: [g], recorded=False),
    Operation("alias", lambda g, y, x: [g], lambda x: x, recorded=False),
    Operation(
        "unless_overflow", lambda g, y, quick, safe: [None, g], lambda quick, safe: safe, arity=2, recorded=False
    ),
    Operation("detach", lowering=lambda x: x, recorded=False),
    _structural("gather", lambda g, y, x: [ir.reduce("sum", g, x.place)]),
    _structural("spread", lambda g, y, x: [g]),
    _structural("reduce", _reduction),
    _structural("fold", _reduction),
    _structural("lookup", lambda g, y, table, index: [ir.table_sum(g, index, table.shape[0]), None]),
    _structural("table_sum", lambda g, y, x, index: [ir.lookup(g, index), None]),
    _structural("reshape", lambda g, y, x: [ir.reshape(g, x.shape)]),
    _structural("expand", lambda g, y, x: [g]),
    _structural("permute", lambda g, y, x: [ir.permute(g, [y.params.index(axis) for axis in range(len(x.shape))])]),
    _structural("narrow", _narrowed),
    _structural("cat", lambda g, y, *parts: ir.split_like(g, parts, *y.params)),
    _structural("linear", lambda g, y, x, weight: [ir.linear(g, ir.transpose(weight)), ir.outer(g, x)]),
    _structural("outer", lambda g, y, a, b: [ir.linear(b, g), ir.linear(a, ir.transpose(g))]),
    _structural("contract", _contracted),
    _structural(
        "matmul", lambda g, y, a, b: [ir.matmul(g, ir.transpose(b)), ir.matmul(ir.transpose(a), g)], _multiply_and_fold
    ),
    *(
        Operation(name, elementwise=False, recorded=False)
        for name in (*ir.BOUND, "constant", "degree", "row_id", "iota")
    ),
]

OPERATIONS = {row.name: row for row in _ROWS}
VIEWS = ("reshape", "expand", "permute", "narrow")
PRODUCTS = ("linear", "outer")
EDGE_BY_EDGE = ("lookup", "table_sum", "contract")  # these have no form that takes several edges at once
