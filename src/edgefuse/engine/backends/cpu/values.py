"""Emit the code for one row of each node, a vector at a time and on demand.

A narrow value lives in registers. A wide one is computed where it is used, inside that user's loop, unless it has to
be whole first: then it gets a scratch buffer.
"""

import contextlib
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from edgefuse.engine.backends.cpu import contraction, folds
from edgefuse.engine.backends.cpu.lanes import ORIGIN, Lanes, Walker, positions
from edgefuse.engine.backends.cpu.primitives import primitive
from edgefuse.engine.backends.cpu.vectors import I8, I64, Address, Lane, Value, Vectors
from edgefuse.engine.backends.plain import COMBINERS
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.operations import OPERATIONS, VIEWS
from edgefuse.engine.compiler.recursion import deeply_recursive

_UNCHANGED = ("gather", "spread", "clone", "reshape")


class Values:
    def __init__(self, b: Vectors, width: int, narrow_vectors: int, scratch: Value) -> None:
        self._narrow = narrow_vectors * width
        self.b, self.width, self._scratch = b, width, scratch
        self.walker = Walker(b, width, self.scope)
        self.scratch_bytes = 0
        # What has been emitted where it dominates the current position.
        self._addresses: ChainMap[Node, Address] = ChainMap()
        self._vectors: ChainMap[Any, Value] = ChainMap()
        self._held: ChainMap[Node, None] = ChainMap()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Code emitted inside may be skipped at run time, so it is forgotten afterwards."""
        outer = self._addresses, self._vectors, self._held
        self._addresses, self._vectors, self._held = (memory.new_child() for memory in outer)  # type: ignore[assignment]
        yield
        self._addresses, self._vectors, self._held = outer

    def is_narrow(self, node: Node) -> bool:
        return node.size <= self._narrow

    def is_held(self, node: Node) -> bool:
        return node in self._held

    def registers(self, node: Node) -> list[Lanes]:
        return self.walker.vectors(ORIGIN, node.size)

    def cover(self, node: Node) -> Iterator[Lanes]:
        return iter(self.registers(node)) if self.is_narrow(node) else self.walker.cover(node.shape)

    def new_buffer(self, node: Node) -> Address:
        pointer = self.b.gep(self._scratch, [I64(self.scratch_bytes)], source_etype=I8)
        self.scratch_bytes += -(-node.size * node.dtype.itemsize // 64) * 64
        return Address(pointer, node.dtype)

    def bind_address(self, node: Node, address: Address) -> None:
        self._addresses[node] = address
        self._held[node] = None

    def bind_registers(self, node: Node, vectors: Sequence[Value]) -> None:
        self._vectors.update({(node, i): vector for i, vector in enumerate(vectors)})
        self._held[node] = None

    def bind_like(self, node: Node, twin: Node) -> None:
        """Compute `twin`, and let it be the value of a node of the same size."""
        self.hold(twin)
        if address := self._address(twin):
            self.bind_address(node, address)
        else:
            self.bind_registers(node, [self.read(twin, lanes) for lanes in self.registers(twin)])

    def hold(self, node: Node) -> None:
        """Compute a value here, for the loops that follow."""
        self.prepare([node])
        if self._address(node) is None and not _is_free(node):
            if self.is_narrow(node):
                self.bind_registers(node, [self.read(node, lanes) for lanes in self.registers(node)])
            else:
                self._to_buffer(node)

    def prepare(self, roots: Sequence[Node]) -> None:
        """Emit what must be whole before `roots` can be read vector by vector."""
        pending = [node for node in ir.walk(roots, stop=self._held) if node not in self._held]
        users = Counter([*roots, *(arg for node in pending for arg in set(node.args))])
        costly: set[Node] = set()
        for node in pending:
            for arg in node.args:
                if self._must_be_in_memory(arg, node):
                    self._to_buffer(arg)
            if node.op == "iota":
                self.bind_address(node, self.walker.table(positions(node.shape), node.dtype))
            elif node.op == "lookup":
                self.bind_address(node, self.entry(self._addresses[node.args[0]], node.args[1], node.size))
            elif node.op == "fold" and not self.is_narrow(node.args[0]):
                address = self.new_buffer(node)
                folds.fold_wide(self, node, address)
                self.bind_address(node, address)
            elif node.op == "contract":
                operands, address = [self.in_memory(arg) for arg in node.args], self.new_buffer(node)
                contraction.contract(self.walker, node, operands, address)
                self.bind_address(node, address)
            elif node.op == "cat" and not self.is_narrow(node):
                self._join(node)
            elif not self.is_narrow(node) and (
                node.op == "div"
                or OPERATIONS[node.op].costly
                or any(arg in costly and arg not in self._held for arg in node.args)
            ):
                costly.add(node)
                if users[node] > 1:
                    self._to_buffer(node)

    def in_memory(self, node: Node) -> Address:
        """The address of a prepared value, which is written to scratch memory if it has none."""
        address = self._address(node)
        if address is None:
            address = self.new_buffer(node)
            vectors = []
            for lanes in self.cover(node):
                vectors.append(self.read(node, lanes))
                self.walker.store(vectors[-1], address, lanes)
            if self.is_narrow(node):
                self.bind_registers(node, vectors)
        self.bind_address(node, address)
        return address

    def entry(self, table: Address, index: Node, size: int) -> Address:
        self.prepare([index])
        position = self.b.sext(self.b.extract_element(self.read(index, ORIGIN), I64(0)), I64)
        return self.b.advance(table, self.b.mul(position, I64(size)))

    def read(self, node: Node, lanes: Lanes) -> Value:
        while node.op in _UNCHANGED and node not in self._held:
            node = node.args[0]
        if node.op == "constant":
            return self.b.constant(node.params * lanes.count, node.dtype)
        fixed = lanes.fixed() if self.is_narrow(node) else None
        in_registers = fixed is not None and (node not in self._addresses or (node, 0) in self._vectors)
        if fixed is not None and in_registers and (node.op not in VIEWS or node in self._held):
            used = {i: self._register(node, i) for i in sorted({at // self.width for at in fixed})}
            return self._once(
                (node, lanes.key),
                lambda: self.b.assemble([Lane(used[at // self.width], at % self.width) for at in fixed]),
            )
        return self._once((node, lanes.key), lambda: self._compute(node, lanes))

    def combine(self, kind: str, total: Value | None, node: Node, lanes: Lanes) -> Value:
        """One step of a reduction. Only here do products fuse with sums: a value must round alike in every kernel."""
        if total is None:
            return self.read(node, lanes)
        if kind == "sum" and node.op == "mul" and node.dtype.is_floating_point:
            return self.b.intrinsic("fmuladd", *self._operands(node, lanes), total)
        return self.merge(kind, node.dtype, total, self.read(node, lanes))

    def merge(self, kind: str, dtype: torch.dtype, first: Value, second: Value) -> Value:
        return primitive(self.b, COMBINERS[kind], dtype, first, second)

    def _register(self, node: Node, i: int) -> Value:
        if node.op == "fold" and (node, i) not in self._vectors:
            self._vectors.update({(node, j): vector for j, vector in enumerate(folds.fold_narrow(self, node))})
        return self._once((node, i), lambda: self._compute(node, self.registers(node)[i]))

    @deeply_recursive
    def _compute(self, node: Node, lanes: Lanes) -> Value:
        if node in self._addresses:
            return self.walker.load(self._addresses[node], lanes)
        if node.op in VIEWS:
            return self.read(node.args[0], lanes.through(_view(node)))
        if node.op == "cat":
            sources = lanes.through(_joined(node)).index.tolist()
            stride = max(part.size for part in node.args)
            wanted = {i: [at % stride for at in sources if at // stride == i] for i in {at // stride for at in sources}}
            vectors = {i: self.read(node.args[i], Lanes(np.array(at))) for i, at in wanted.items()}
            return self.b.assemble(
                [Lane(vectors[at // stride], wanted[at // stride].index(at % stride)) for at in sources]
            )
        args = self._operands(node, lanes)
        if node.op == "cast":
            return self.b.convert(args[0], node.args[0].dtype, node.dtype)
        return primitive(self.b, node.op, node.args[-1].dtype, *args)

    def _operands(self, node: Node, lanes: Lanes) -> list[Value]:
        return [
            self.read(
                arg,
                lanes if arg.size == node.size else lanes.through(np.broadcast_to(positions(arg.shape), node.shape)),
            )
            for arg in node.args
        ]

    def _once(self, key: Any, emit: Callable[[], Value]) -> Value:
        if key not in self._vectors:
            self._vectors[key] = emit()
        return self._vectors[key]

    def _must_be_in_memory(self, arg: Node, user: Node) -> bool:
        if self.is_narrow(arg):
            return not self.is_narrow(user)  # a loop can't pick a register
        # Reading a wide value out of order, or each element several times, is better done from memory.
        return user.op in ("permute", "narrow", "expand") or (user.size > arg.size and user.op != "cat")

    def _address(self, node: Node) -> Address | None:
        while node.op in _UNCHANGED and node not in self._addresses:
            node = node.args[0]
        return self._addresses.get(node)

    def _to_buffer(self, node: Node) -> None:
        if not _is_free(node):
            self.in_memory(node)

    def _join(self, node: Node) -> None:
        address, axis = self.new_buffer(node), node.params[0]
        cuts = np.cumsum([part.shape[axis] for part in node.args])[:-1]
        for part, destinations in zip(node.args, np.split(positions(node.shape), cuts, axis), strict=True):
            for lanes in self.walker.cover(part.shape):
                self.walker.store(self.read(part, lanes), address, lanes.through(destinations))
        self.bind_address(node, address)


def _is_free(node: Node) -> bool:
    """Whether it is a constant, repeated."""
    while node.op in (*_UNCHANGED, "expand"):
        node = node.args[0]
    return node.op == "constant"


def _view(node: Node) -> np.ndarray:
    """For each element of a view, its position in the viewed value."""
    base = positions(node.args[0].shape)
    if node.op == "narrow":
        axis, start = node.params
        return base.take(range(start, start + node.shape[axis]), axis)
    return base.transpose(node.params) if node.op == "permute" else np.broadcast_to(base, node.shape)


def _joined(node: Node) -> np.ndarray:
    """For each element of a concatenation, its part times the largest part's size, plus its position there."""
    stride = max(part.size for part in node.args)
    return np.concatenate([positions(part.shape) + i * stride for i, part in enumerate(node.args)], node.params[0])
