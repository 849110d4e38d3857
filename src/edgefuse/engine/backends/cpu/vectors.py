"""LLVM instructions on short vectors: loops, loads and stores of any length, shuffles and conversions.

Vectors come in powers of two. The lanes past those that were asked for hold anything, and are never stored.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from llvmlite import ir as ll

from edgefuse.engine.backends.cpu.target import Target
from edgefuse.engine.compiler.ir import power_of_two

Value = Any  # llvmlite has no type annotations

I1, I8, I16, I32, I64 = (ll.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64, POINTER, VOID = ll.FloatType(), ll.DoubleType(), ll.PointerType(), ll.VoidType()

IN_MEMORY = {
    torch.bool: I8,
    torch.int8: I8,
    torch.int16: I16,
    torch.int32: I32,
    torch.int64: I64,
    torch.float16: ll.HalfType(),
    torch.bfloat16: I16,
    torch.float32: F32,
    torch.float64: F64,
}
IN_REGISTERS = IN_MEMORY | {torch.bool: I1, torch.float16: F32, torch.bfloat16: F32}


class Address(NamedTuple):
    pointer: Value
    dtype: torch.dtype


class Lane(NamedTuple):
    vector: Value
    position: int


def splat(like: Value, value: float) -> Value:
    return _literal(like.type.element, (value,) * like.type.count)


@functools.lru_cache(4096)
def _literal(element: ll.Type, values: tuple[float, ...]) -> Value:
    """A constant vector. Formatting these is much of the time that rendering takes, so each is done once."""
    return ll.Constant(ll.VectorType(element, len(values)), [_scalar(element, value) for value in values])


@functools.lru_cache(4096)
def _scalar(kind: ll.Type, value: float) -> Value:
    return ll.Constant(kind, int(value) if isinstance(kind, ll.IntType) else value)


class Vectors(ll.IRBuilder):
    def __init__(self, function: ll.Function, target: Target) -> None:
        super().__init__(function.append_basic_block("entry"))
        self.target = target
        function.attributes.add("nounwind")  # on Windows, the linker may abort as it places a function's unwind data

    def variable(self, start: Value) -> Value:
        """A mutable slot. LLVM turns it into registers."""
        block = self.block
        self.position_at_start(self.function.entry_basic_block)
        slot = self.alloca(start.type)
        self.position_at_end(block)
        self.store(start, slot)
        return slot

    @contextlib.contextmanager
    def loop(self, start: Value, stop: Value, step: int | Value = 1) -> Iterator[Value]:
        before = self.block
        body, after = (self.append_basic_block(name) for name in ("loop", "after"))
        self.cbranch(self.icmp_signed("<", start, stop), body, after)
        self.position_at_end(body)
        counter = self.phi(I64)
        counter.add_incoming(start, before)
        yield counter
        following = self.add(counter, I64(step) if isinstance(step, int) else step, flags=["nsw"])
        counter.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, stop), body, after)
        self.position_at_end(after)

    def count_runs(self, total: Value, length: Value) -> Value:
        """How many runs of that length cover the total."""
        return self.udiv(self.add(total, self.sub(length, I64(1))), length)

    def aligned(self, pointer: Value, unit: int) -> Value:
        """The first address from `pointer` on that is a multiple of `unit`."""
        return self.gep(pointer, [self.and_(self.neg(self.ptrtoint(pointer, I64)), I64(unit - 1))], source_etype=I8)

    def external(self, name: str, result: ll.Type, *args: Value) -> Value:
        """Call an intrinsic or a C function."""
        signature = ll.FunctionType(result, [arg.type for arg in args])
        return self.call(self.module.globals.get(name) or ll.Function(self.module, signature, name), args)

    def intrinsic(self, name: str, *args: Value) -> Value:
        """Call one of LLVM's intrinsics that is overloaded on the type of its first argument, and returns that type."""
        return self.external(f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, *args)

    def constant(self, values: Sequence[float], dtype: torch.dtype) -> Value:
        width = power_of_two(len(values))
        if dtype.is_floating_point:
            values = torch.tensor(values, dtype=dtype, device="cpu").tolist()
        return _literal(IN_REGISTERS[dtype], (*values, *[values[-1]] * (width - len(values))))

    def repeated(self, scalar: Value, count: int) -> Value:
        single = self.insert_element(ll.Constant(ll.VectorType(scalar.type, 1), None), scalar, I64(0))
        return self.assemble([Lane(single, 0)] * count)

    def advance(self, address: Address, elements: Value) -> Address:
        pointer = self.gep(address.pointer, [elements], source_etype=IN_MEMORY[address.dtype])
        return Address(pointer, address.dtype)

    def index_at(self, address: Address, position: Value) -> Value:
        """An entry of an array of ids or offsets, as int64."""
        return self.sext(self.load(self.advance(address, position).pointer, typ=IN_MEMORY[address.dtype]), I64)

    def prefetch(self, pointer: Value, writing: bool) -> None:
        self.external("llvm.prefetch.p0", VOID, pointer, I32(int(writing)), I32(3), I32(1))

    def load_vector(self, address: Address, count: int) -> Value:
        pointer, dtype = address
        kind = ll.VectorType(IN_MEMORY[dtype], power_of_two(count))
        if count == kind.count:
            stored = self.load(pointer, typ=kind, align=dtype.itemsize)
        else:
            name = f"llvm.masked.load.{_suffix(kind)}.p0"
            stored = self.external(
                name, kind, pointer, I32(dtype.itemsize), _first_lanes(count), ll.Constant(kind, None)
            )
        return self._from_memory(stored, dtype)

    def store_vector(self, vector: Value, address: Address, count: int) -> None:
        pointer, dtype = address
        stored = self._to_memory(vector, dtype)
        if count == stored.type.count:
            self.store(stored, pointer, align=dtype.itemsize)
        else:
            name = f"llvm.masked.store.{_suffix(stored.type)}.p0"
            self.external(name, VOID, stored, pointer, I32(dtype.itemsize), _first_lanes(count))

    def assemble(self, lanes: Sequence[Lane]) -> Value:
        """One vector from lanes of others."""
        vectors = list({id(lane.vector): lane.vector for lane in lanes}.values())
        in_order = len(vectors) == 1 and all(lane.position == i for i, lane in enumerate(lanes))
        if (
            vectors[0].type.element == I1 and not in_order
        ):  # processors shuffle masks a bit at a time, but integers at once
            wide = {id(vector): self.sext(vector, ll.VectorType(I32, vector.type.count)) for vector in vectors}
            shuffled = self.assemble([Lane(wide[id(lane.vector)], lane.position) for lane in lanes])
            return self.icmp_signed("<", shuffled, splat(shuffled, 0))
        width = max(power_of_two(len(lanes)), *(vector.type.count for vector in vectors))
        result = self.resized(vectors[0], width)
        order = [lane.position if lane.vector is vectors[0] else 0 for lane in lanes]
        for vector in vectors[1:]:
            order = [
                width + lane.position if lane.vector is vector else at for lane, at in zip(lanes, order, strict=True)
            ]
            result = self._shuffle(result, self.resized(vector, width), order, width)
            order = list(range(len(lanes)))
        return self._shuffle(result, result, order, power_of_two(len(lanes)))

    def convert(self, vector: Value, source: torch.dtype, dtype: torch.dtype) -> Value:
        kind = ll.VectorType(IN_REGISTERS[dtype], vector.type.count)
        if dtype == torch.bool:
            return (self.fcmp_unordered if source.is_floating_point else self.icmp_signed)(
                "!=", vector, splat(vector, 0)
            )
        if source == torch.bool:
            return self.select(vector, *(self.constant([bit] * kind.count, dtype) for bit in (1, 0)))
        if source.is_floating_point and not dtype.is_floating_point:
            return self.external(f"llvm.fptosi.sat.{_suffix(kind)}.{_suffix(vector.type)}", kind, vector)
        if not dtype.is_floating_point:
            return (self.sext if dtype.itemsize > source.itemsize else self.trunc)(vector, kind)
        widen = self.sitofp if not source.is_floating_point else self.fpext if dtype == torch.float64 else self.fptrunc
        return self._from_memory(self._to_memory(widen(vector, kind), dtype), dtype)  # this rounds to half precision

    def _from_memory(self, stored: Value, dtype: torch.dtype) -> Value:
        count = stored.type.count
        if dtype == torch.bool:
            return self.icmp_signed("!=", stored, splat(stored, 0))
        if dtype == torch.bfloat16:
            bits = self.zext(stored, ll.VectorType(I32, count))
            return self.bitcast(self.shl(bits, splat(bits, 16)), ll.VectorType(F32, count))
        return self.fpext(stored, ll.VectorType(F32, count)) if dtype == torch.float16 else stored

    def _to_memory(self, vector: Value, dtype: torch.dtype) -> Value:
        kind = ll.VectorType(IN_MEMORY[dtype], vector.type.count)
        if dtype == torch.bool:
            return self.zext(vector, kind)
        if dtype == torch.bfloat16:  # round to nearest, ties to even; a NaN must not carry into the sign
            bits = self.bitcast(vector, ll.VectorType(I32, kind.count))
            odd = self.and_(self.lshr(bits, splat(bits, 16)), splat(bits, 1))
            rounded = self.lshr(self.add(self.add(bits, odd), splat(bits, 0x7FFF)), splat(bits, 16))
            return self.trunc(
                self.select(self.fcmp_unordered("!=", vector, vector), splat(bits, 0x7FC0), rounded), kind
            )
        return self.fptrunc(vector, kind) if dtype == torch.float16 else vector

    def resized(self, vector: Value, width: int) -> Value:
        return self._shuffle(vector, vector, list(range(min(width, vector.type.count))), width)

    def _shuffle(self, first: Value, second: Value, order: list[int], width: int) -> Value:
        if width == first.type.count and order == list(range(len(order))):
            return first
        mask = _literal(I32, (*order, *order[-1:] * (width - len(order))))
        return self.shuffle_vector(first, second, mask)


def _first_lanes(count: int) -> Value:
    width = power_of_two(count)
    return _literal(I1, (1,) * count + (0,) * (width - count))


def _suffix(kind: ll.Type) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ll.VectorType) else kind.intrinsic_name
