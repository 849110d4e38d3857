"""A contraction with a sparse constant: a loop over the channels, unrolled over the constant's non-zeros."""

from collections.abc import Sequence

from edgefuse.engine.backends.cpu.lanes import ORIGIN, Lanes, Walker
from edgefuse.engine.backends.cpu.vectors import Address, Lane, Value
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.polynomials import Factor, Nested


def contract(walker: Walker, node: Node, operands: Sequence[Address], out: Address) -> None:
    channels = node.shape[-1]
    scalars = frozenset(i for i, arg in enumerate(node.args) if arg.shape[-1] < channels)
    sums = node.params[0].nested(scalars)
    once = _Sums(walker, node, operands, ORIGIN, {})
    of_scalars = {part: once.of(part) for nested in sums for part in _parts_of_scalars(nested, scalars)}
    for (lanes,) in walker.blocks(ORIGIN, channels, 1, walker.b.target.vector_bytes // node.dtype.itemsize):
        in_lanes = _Sums(walker, node, operands, lanes, of_scalars)
        for component, nested in enumerate(sums):
            walker.store(in_lanes.of(nested), out, lanes.shifted(component * channels))


def _parts_of_scalars(nested: Nested, scalars: frozenset[int]) -> list[Nested]:
    """The largest sums that are the same for every channel."""
    wide, narrow = _split(nested, scalars)
    return [narrow] * bool(narrow.products) + [part for _, rest in wide for part in _parts_of_scalars(rest, scalars)]


def _split(nested: Nested, scalars: frozenset[int]) -> tuple[list[tuple[Factor, Nested]], Nested]:
    wide = [product for product in nested.products if product[0][0] not in scalars]
    return wide, Nested(nested.constant, nested.products[len(wide) :])


class _Sums:
    """For the channels in some lanes. `of_scalars` has what was computed before the loop over them."""

    def __init__(
        self, walker: Walker, node: Node, operands: Sequence[Address], lanes: Lanes, of_scalars: dict[Nested, Value]
    ) -> None:
        self._walker, self._node, self._operands, self._lanes = walker, node, operands, lanes
        self._of_scalars = of_scalars
        self._known: dict[Nested | Factor, Value] = {}

    def of(self, nested: Nested) -> Value:
        if nested not in self._known:
            self._known[nested] = self._sum(nested)
        return self._known[nested]

    def _sum(self, nested: Nested) -> Value:
        b, count, products, total = self._walker.b, self._lanes.count, nested.products, None
        for wide in range(len(products) if self._of_scalars else 0):
            if (scalar := self._of_scalars.get(Nested(nested.constant, products[wide:]))) is not None:
                products, total = products[:wide], b.assemble([Lane(scalar, 0)] * count)
                break
        if total is None and (nested.constant or not products):
            total = b.constant([nested.constant] * count, self._node.dtype)
        for factor, rest in products:
            x = self._factor(factor)
            if rest == (1, ()):
                total = x if total is None else b.fadd(x, total)
            else:
                total = b.fmul(x, self.of(rest)) if total is None else b.intrinsic("fmuladd", x, self.of(rest), total)
        return total

    def _factor(self, factor: Factor) -> Value:
        if factor not in self._known:
            operand, component = factor
            lanes = self._lanes.shifted(component * self._node.args[operand].shape[-1])
            self._known[factor] = self._walker.load(self._operands[operand], lanes)
        return self._known[factor]
