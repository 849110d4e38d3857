"""Lower a procedure to commands: launches whose every word is known but for a few numbers of the call."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from edgefuse.engine.backends.cpu import driver, products
from edgefuse.engine.backends.cpu.header import Header
from edgefuse.engine.backends.cpu.launcher import loaded_kernel, loaded_utility
from edgefuse.engine.backends.cpu.product_kernel import Product
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Add, Call, Kernel, Pass, Procedure, Run, TileLoop
from edgefuse.engine.compiler.schedule import kernel_on_one_row
from edgefuse.engine.topology import EDGE, SHARED, Place

ROWS_IN_CHUNK = 48  # of a product
CHUNKS_OF_A_WEIGHT = 3  # of its gradient, for each half of the rows
_OF_THE_WORK = ("chunks", "bounds", "longest_row", "offsets", "neighbours", "edge_ids")  # the header's others are 0


class NotLinkable(Exception):
    """A stage of the procedure has no native form."""


class Rows(NamedTuple):
    """A register that holds the number of rows at a place."""

    topology: int
    place: Place


class Work(NamedTuple):
    """How a kernel's rows are cut into chunks. Its `Header` takes a register for each field."""

    topology: int
    side: Place
    has_edges: bool
    most_chunks: int


class Word(NamedTuple):
    """register + scaled * times + plus. Registers are known by any key; None is the one that holds 0."""

    register: Hashable = None
    scaled: Hashable = None
    times: int = 0
    plus: int = 0


@dataclass(eq=False)
class Buffer:
    """A value like a node, or with `rows` that name a `Work`, one such value for each chunk."""

    node: Node
    rows: Rows | Work | None

    @property
    def row_bytes(self) -> int:
        return self.node.size * self.node.dtype.itemsize


class Within(NamedTuple):
    """An address that many bytes into a buffer."""

    buffer: Buffer
    offset: int


Operand = int | Word | Buffer | Within
OVERFLOW_FLAG = "overflow flag"


class Command(NamedTuple):
    code: Any  # a `jit.NativeCode`
    operands: Sequence[Operand]


class Lowering:
    """`commands` compute the buffers in `outputs` from those in `inputs`, where None stands for one that isn't read."""

    def __init__(self, procedure: Procedure, id_dtype: Any) -> None:
        self.commands: list[Command] = []
        self.degrees: dict[Rows, Buffer] = {}
        self.cost: dict[Rows | Work | None, int] = defaultdict(int)  # of one row, in elements computed
        self._id_dtype, self._given = id_dtype, set(procedure.inputs)
        saved = {value: _buffer(*like) for value, like in procedure.saved.items()}
        self._values: dict[int, Buffer] = saved if procedure.reads_saved else {}
        for step in procedure.steps:
            if isinstance(step, Add):
                self._add(step)
            else:
                self._run(step)
        self.saved = [self._values[value] for value in procedure.saved]
        self.inputs = [self._values.get(value) for value in procedure.inputs]
        self.outputs: list[Buffer] = []
        for value in procedure.outputs:
            buffer = self._values[value]
            is_shared = value in self._given or buffer in self.outputs
            self.outputs.append(self._copy(buffer, replace(buffer)) if is_shared else buffer)

    def _value(self, value: int, like: Node, topology: int) -> Buffer:
        if value not in self._values:
            assert value in self._given
            self._values[value] = _buffer(like, topology)
        return self._values[value]

    def _add(self, step: Add) -> None:
        total, *terms = (self._value(term, step.like, step.topology) for term in step.terms)
        out = self._values[step.total] = _buffer(step.like, step.topology)
        if not terms:
            self._copy(total, out)
        for term in terms:
            self._sum(out, total, term, 1)
            total = out

    def _run(self, step: Run) -> None:
        plan, topology = step.plan, step.topology
        read = {node for stage in plan.stages for node in stage.reads}
        buffers = {node: self._value(value, node, topology) for node, value in step.inputs.items() if node in read}
        for node in plan.degrees:
            buffers[node] = self.degrees.setdefault(Rows(topology, node.place), _buffer(node, topology))
        for stage in plan.stages:
            if isinstance(stage, TileLoop):
                raise NotLinkable
            if isinstance(stage, Call):
                self._call(stage, buffers, topology)
            else:
                self._pass(stage, buffers, topology)
        self._values.update(zip(step.outputs, map(buffers.__getitem__, plan.outputs), strict=True))
        for node in plan.outputs[: step.checked]:
            if node.dtype.is_floating_point:
                words = 0, _length(buffers[node]), buffers[node], Word(OVERFLOW_FLAG)
                self.commands.append(Command(loaded_utility(driver.CheckFinite(node.dtype)), words))

    def _pass(self, stage: Pass, buffers: dict[Node, Buffer], topology: int) -> None:
        kernel = stage.kernel
        loaded = loaded_kernel(kernel, self._id_dtype)
        work = Work(topology, kernel.side, kernel.has_edges, loaded.most_chunks)
        buffers.update((node, _buffer(node, topology)) for node in stage.writes)
        per_chunk = {node: Buffer(node, work) for node in stage.writes if node.place is SHARED}
        header: list[Operand] = [Word((work, name)) if name in _OF_THE_WORK else 0 for name in Header._fields]
        written = [per_chunk.get(node, buffers[node]) for node in stage.writes]
        self.commands.append(Command(loaded.code, [*header, *map(buffers.__getitem__, stage.reads), *written]))
        self.cost[Rows(topology, EDGE if kernel.has_edges else kernel.side)] += loaded.cost
        for node, sums in per_chunk.items():
            self._sum(buffers[node], sums, Within(sums, sums.row_bytes), Word((work, "chunks"), plus=-1))

    def _call(self, call: Call, buffers: dict[Node, Buffer], topology: int) -> None:
        for node in call.products:
            self._product(node, buffers, topology)
        computed = []
        for node in call.others:
            viewed = node
            while viewed.op in ("clone", "reshape") and viewed not in buffers:
                (viewed,) = viewed.args
            if viewed in buffers and viewed.op != "number":
                buffers[node] = (
                    self._copy(buffers[viewed], _buffer(node, topology)) if node.op == "clone" else buffers[viewed]
                )
            else:
                computed.append(node)
        if computed:
            reads = [node for node in ir.walk(computed, buffers) if node in buffers]
            buffers.update((node, _buffer(node, topology)) for node in computed)
            self._on_one_row(kernel_on_one_row(reads, computed), [buffers[node] for node in (*reads, *computed)])

    def _on_one_row(self, kernel: Kernel, operands: list[Buffer]) -> None:
        header = Header(claims=0, chunks=1, bounds=_ONE_ROW.buffer_info()[0])
        self.commands.append(Command(loaded_kernel(kernel, self._id_dtype).code, [*header, *operands]))

    def _product(self, node: Node, buffers: dict[Node, Buffer], topology: int) -> None:
        left, right = node.args
        if not products.has_kernel_for(node.dtype, (right if node.op == "linear" else node).size):
            raise NotLinkable
        out = buffers[node] = _buffer(node, topology)
        factor = _buffer(left, topology)  # what holds it may have another shape
        width, columns = left.shape[-1], node.shape[-1]
        count = _length(factor, width)
        self.cost[factor.rows] += left.size * columns // 4
        if node.op == "linear":
            is_stored = right in buffers  # else it is the transpose of what is
            product, weight = Product(node.dtype, columns, width, 1, is_stored), right if is_stored else right.args[0]
            words: list[Operand] = [0, count, ROWS_IN_CHUNK, width, 1, buffers[left], buffers[weight], out]
            self.commands.append(Command(loaded_utility(product), words))
            return
        # Each half of the rows is in the caches of the threads that claim from its end, so they sum it.
        halves = Buffer(ir.input_((2, *node.shape), node.dtype, SHARED), None)
        run = products.in_whole_tiles(width, CHUNKS_OF_A_WEIGHT)
        words = [0, width, run, count, 2, buffers[left], buffers[right], halves]
        self.commands.append(Command(loaded_utility(Product(node.dtype, columns, 1, width)), words))
        self._sum(out, halves, Within(halves, out.row_bytes), 1)

    def _copy(self, source: Buffer, out: Buffer) -> Buffer:
        self._sum(out, source, 0, 0)
        return out

    def _sum(self, out: Buffer, first: Buffer, rest: Operand, count: Operand) -> None:
        self.commands.append(
            Command(loaded_utility(driver.Sum(out.node.dtype)), [0, _length(out), out, first, rest, count])
        )


def _buffer(like: Node, topology: int) -> Buffer:
    return Buffer(like, None if like.place is SHARED else Rows(topology, like.place))


def _length(buffer: Buffer, unit: int = 1) -> Word:
    """In units of that many elements."""
    size = buffer.node.size // unit
    return Word(plus=size) if buffer.rows is None else Word(scaled=buffer.rows, times=size)


_ONE_ROW = array("q", [0, 1])  # the bounds of its one chunk
