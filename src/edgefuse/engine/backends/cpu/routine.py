"""A procedure as one native call. Python passes only what changes: addresses, numbers and the sizes of the graphs.

Those are the *registers*, from which the driver computes every word of every launch. The Python that fills them is
written out for each procedure, as loops over tables would take twice as long.
"""

import struct
import threading
from array import array
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.backends.cpu import driver, memory
from edgefuse.engine.backends.cpu.header import Header
from edgefuse.engine.backends.cpu.launcher import loaded_utility, work_on
from edgefuse.engine.backends.cpu.linking import OVERFLOW_FLAG, Buffer, Lowering, Operand, Rows, Within, Word, Work
from edgefuse.engine.backends.cpu.pools import LINE, ROWS_IN_STRIDE, Block, Pool, rounded_up
from edgefuse.engine.backends.cpu.threads import run_on_threads
from edgefuse.engine.backends.devices import Linked
from edgefuse.engine.backends.failures import Overflow
from edgefuse.engine.backends.inputs import changed_error
from edgefuse.engine.caches import on_release
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Procedure
from edgefuse.engine.source import Source
from edgefuse.engine.topology import EDGE, SOURCE, TARGET

PARALLEL_WORK = 400_000  # elements computed; less is over before another thread has started
LONGEST_COMMAND = 20_000_000  # elements computed; beside that, launching it from Python costs nothing
KEPT_SCRATCH = 64 << 20
_CPU = torch.device("cpu")
_COUNTS = {SOURCE: "num_sources", TARGET: "num_targets", EDGE: "num_edges"}


def routine(procedure: Procedure) -> Linked:
    return _Writer(procedure).function()


class _Writer:
    def __init__(self, procedure: Procedure) -> None:
        self._procedure, self._lowered = procedure, Lowering(procedure, torch.int32)
        self._source = Source("values, topologies, any_size")
        self._registers: dict[Hashable, str] = {}  # an expression for each
        self._works: dict[Work, str] = {}

    def function(self) -> Linked:
        lowered, source = self._lowered, self._source
        amount = source.assign(" + ".join(["0", *(f"{self._count(rows)} * {n}" for rows, n in lowered.cost.items())]))
        source.line(f"if {amount} > {LONGEST_COMMAND * len(lowered.commands)} and not any_size: return None")
        for position, buffer in enumerate(lowered.inputs):
            if buffer:
                self._pass_input(f"values[{position}]", buffer)
        for (topology, side), buffer in lowered.degrees.items():
            self._pass_tensor(f"topologies[{topology}].degrees({source.name(side)})", buffer)
        results = [self._pass_tensor(self._allocation(buffer), buffer) for buffer in lowered.outputs]

        saved, temporaries = Block(), Block()
        for buffer in lowered.saved:
            saved.add(buffer)
        if saved.places:
            results += self._pass_saved(saved)
        uses = (dict.fromkeys(map(_buffer_in, command.operands)) for command in lowered.commands)
        temporaries.add_in_turn(
            [[x for x in own if x and x not in self._registers and x not in saved.places] for own in uses]
        )
        self._launch(self._words(saved.places | temporaries.places), temporaries, amount)
        source.name(lowered.commands)  # so that their code stays loaded
        return source.function(f"[{', '.join(results)}]")

    def _count(self, pool: Pool) -> str:
        if isinstance(pool, Rows) and pool not in self._registers:
            self._registers[pool] = self._source.assign(f"topologies[{pool.topology}].{_COUNTS[pool.place]}")
        if isinstance(pool, Work):
            return self._field(pool, "chunks")
        return "1" if pool is None else self._registers[pool]

    def _field(self, work: Work, field: str) -> str:
        if work not in self._works:
            call = self._source.call(work_on, f"topologies[{work.topology}]", *map(self._source.name, work[1:]))
            self._works[work] = self._source.assign(f"{self._source.assign(call)}.header")
        return self._registers.setdefault((work, field), f"{self._works[work]}[{Header._fields.index(field)}]")

    def _pass_input(self, value: str, buffer: Buffer) -> None:
        source, node = self._source, buffer.node
        if node.op == "number":
            self._registers[buffer] = value
            return
        x, rows = self._pass_tensor(value, buffer), self._count(buffer.rows)
        fits = f"{x}.numel() == {rows} * {node.size} and {x}.dtype is {source.name(node.dtype)} and {x}.is_cpu"
        in_order = source.call(_in_order, x, rows, source.name(node))
        source.line(f"if not ({fits} and {x}.is_contiguous()) or {x}.is_neg(): {x} = {in_order}")

    def _pass_tensor(self, expression: str, buffer: Buffer) -> str:
        name = self._source.assign(expression)
        self._registers[buffer] = f"{name}.data_ptr()"
        return name

    def _allocation(self, buffer: Buffer) -> str:
        source, rows = self._source, self._count(buffer.rows)
        shape = "(" + "".join(f"{n}, " for n in (*[rows] * (buffer.rows is not None), *buffer.node.shape)) + ")"
        dtype = source.name(buffer.node.dtype)
        small = source.call(torch.empty, shape, f"dtype={dtype}", f"device={source.name(_CPU)}")
        return f"{small} if {rows} * {buffer.row_bytes} < {memory.LARGE} else {source.call(memory.empty, shape, dtype)}"

    def _pass_saved(self, saved: Block) -> list[str]:
        """Forward makes the block and returns it. Backward gets it after its inputs."""
        source, size = self._source, self._size_of(saved)
        is_given = self._procedure.reads_saved
        block = source.assign(
            source.call(_checked_block, "values[-1]", size) if is_given else source.call(_new_block, size)
        )
        self._place(saved, f"{block}.data_ptr()")
        return [] if is_given else [block]

    def _size_of(self, block: Block) -> str:
        for pool in block.row_bytes:
            rows = self._count(pool)
            self._registers[block, "stride", pool] = (
                self._source.assign(f"{rows} + -{rows} % {ROWS_IN_STRIDE}") if pool else "1"
            )
        return " + ".join(["0", *(self._size_of_pool(block, pool) for pool in block.row_bytes)])

    def _size_of_pool(self, block: Block, pool: Pool) -> str:
        return f"{self._registers[block, 'stride', pool]} * {block.row_bytes[pool]} + {block.skew}"

    def _place(self, block: Block, start: str) -> None:
        for pool in block.row_bytes:
            name = self._registers[block, "start", pool] = self._source.assign(start)
            start = f"{name} + {self._size_of_pool(block, pool)}"

    def _words(self, places: dict[Buffer, Word]) -> list[Word]:
        """Those of all the commands, as `driver.Walk` reads them."""

        def word(operand: Operand) -> Word:
            if isinstance(operand, Within):
                return word(operand.buffer)._replace(plus=word(operand.buffer).plus + operand.offset)
            if isinstance(operand, Buffer):
                return places.get(operand) or Word(operand)
            return operand if isinstance(operand, Word) else Word(plus=operand)

        words = [Word(plus=len(self._lowered.commands))]
        for code, operands in self._lowered.commands:
            words += [Word(plus=len(operands) + 3), Word(), Word(plus=code.address), *map(word, operands)]
        for key in (key for word in words for key in word[:2]):
            if isinstance(key, Rows):
                self._count(key)
            elif isinstance(key, tuple) and isinstance(key[0], Work):
                self._field(*key)
        return words

    def _launch(self, words: list[Word], temporaries: Block, amount: str) -> None:
        """The scratch memory holds the registers, then the commands, then the temporaries."""
        source, registers, size = self._source, self._registers, self._size_of(temporaries)
        flag = 8 * (3 + len(registers) + len(temporaries.row_bytes) + 1)  # the last register, 0 until a check sets it
        commands = rounded_up(flag + 8, LINE)
        first = rounded_up(commands + 8 * len(words), LINE)
        source.line(f"scratch, start = {source.call(_scratch_of, f'{first} + {size}')}")
        self._place(temporaries, f"start + {first}")
        registers |= {OVERFLOW_FLAG: f"start + {flag}", None: "0"}
        number = {key: position for position, key in enumerate(registers)}
        table = array("q", [n for a, b, *rest in words for n in (number[a], number[b], *rest)])
        source.name(table)  # so that it stays where it is
        pack = struct.Struct("qqq" + "".join(_formats(registers))).pack_into
        header = map(str, (table.buffer_info()[0], len(words), f"start + {commands}"))
        source.line(source.call(pack, "scratch", "0", *header, *registers.values()))
        resolve, walk = (source.name(loaded_utility(kernel())) for kernel in (driver.Resolve, driver.Walk))
        source.line(f"{resolve}.entry(start)")
        source.line(
            source.call(run_on_threads, f"{walk}.entry", f"start + {commands}", f"1 + {amount} // {PARALLEL_WORK}")
        )
        source.line(f"if scratch[{flag}]: raise {source.name(Overflow)}")


def _formats(registers: Iterable[Hashable]) -> Iterable[str]:
    for key in registers:
        yield "d" if isinstance(key, Buffer) and key.node.op == "number" and key.node.dtype.is_floating_point else "q"


def _buffer_in(operand: Operand) -> Buffer | None:
    return operand.buffer if isinstance(operand, Within) else operand if isinstance(operand, Buffer) else None


def _in_order(x: Tensor, rows: int, node: Node) -> Tensor:
    # The last line of defence: assigning to `.data` can change a saved tensor behind autograd's back.
    if x.numel() != rows * node.size or x.dtype is not node.dtype or not x.is_cpu:
        raise changed_error(x, rows, node, _CPU)
    return memory.empty(x.shape, x.dtype).copy_(x)


def _new_block(size: int) -> Tensor:
    """Sizes are rounded up by a quarter at most, so that batches of nearly one size reuse each other's memory."""
    return memory.empty((rounded_up(size, 1 << max(size.bit_length() - 3, 6)),), torch.uint8)


def _checked_block(block: Tensor, size: int) -> Tensor:
    """A hook on saved tensors may have given back something else."""
    if block.dtype is not torch.uint8 or not block.is_cpu or not block.is_contiguous() or block.numel() < size:
        raise RuntimeError("the values that an ef.fused function saved for backward were changed")
    return block


class _Scratch(threading.local):
    """A thread's memory for one call, with its address. It is kept for the next."""

    block: tuple[Any, int] = memoryview(b""), 0


def _scratch_of(size: int) -> tuple[memoryview, int]:
    block = _scratch.block
    if size > len(block[0]):
        tensor = torch.empty(size + size // 4, dtype=torch.uint8, device=_CPU)
        block = tensor.numpy().data, tensor.data_ptr()
        if size <= KEPT_SCRATCH:
            _scratch.block = block
    return block


def _release_scratch() -> None:
    global _scratch
    _scratch = _Scratch()


_scratch = _Scratch()
on_release(_release_scratch)
