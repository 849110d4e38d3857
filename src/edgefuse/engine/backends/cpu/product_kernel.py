"""Render a matrix product whose right factor fits the cache, so that nothing needs packing."""

from typing import NamedTuple

import torch

from edgefuse.engine.backends.cpu.arguments import word
from edgefuse.engine.backends.cpu.frame import claimed_chunks, has_unclaimed
from edgefuse.engine.backends.cpu.header import TILE_ROWS
from edgefuse.engine.backends.cpu.vectors import I64, IN_MEMORY, POINTER, VOID, Address, Lane, Value, Vectors

TERMS_AT_ONCE = 256  # so that a panel of the right factor stays in the L1 cache

Run = tuple[Value, Value]  # its beginning and its end


class Product(NamedTuple):
    """out[i, j] = Σₖ left[i * row_stride + k * term_stride] right[k, j]."""

    dtype: torch.dtype
    columns: int
    row_stride: int
    term_stride: int
    transposed: bool = False  # `right` is stored as [j, k], with `row_stride` terms

    def render(self, b: Vectors) -> None:
        _Renderer(self, b).render()


class _Words(NamedTuple):
    """A chunk is a run of the rows and a run of the terms. Each run of terms has an `out` of its own."""

    claims: Value
    rows: Value
    rows_in_run: Value
    terms: Value
    runs_of_terms: Value
    left: Value
    right: Value
    out: Value


class _Renderer:
    def __init__(self, product: Product, b: Vectors) -> None:
        self.product, self.b, self.width = product, b, b.target.vector_bytes // product.dtype.itemsize
        self.words = _Words(*(word(b, position, I64) for position in range(len(_Words._fields))))
        self.left, self.right, self.out = (
            Address(b.inttoptr(address, POINTER), product.dtype) for address in self.words[-3:]
        )
        self.accumulators = b.target.accumulators * 3 // 2  # a product needs few other registers

    def render(self) -> None:
        b, words = self.b, self.words
        runs_of_rows = b.count_runs(words.rows, words.rows_in_run)
        chunks = b.mul(runs_of_rows, words.runs_of_terms)
        with b.if_then(has_unclaimed(b, words.claims, chunks)):  # a thread that comes late transposes nothing
            copy = self._transpose_right() if self.product.transposed else POINTER(None)
            with claimed_chunks(b, chunks) as chunk:
                self._chunk(b.urem(chunk, runs_of_rows), b.udiv(chunk, runs_of_rows))
            b.external("free", VOID, copy)
        b.ret_void()

    def _chunk(self, run_of_rows: Value, run_of_terms: Value) -> None:
        b, words, columns = self.b, self.words, self.product.columns
        rows = self._run(b.mul(run_of_rows, words.rows_in_run), words.rows_in_run, words.rows)
        terms_in_run = b.count_runs(words.terms, words.runs_of_terms)
        begin, end = self._run(b.mul(run_of_terms, terms_in_run), terms_in_run, words.terms)
        out = b.advance(self.out, b.mul(run_of_terms, b.mul(words.rows, I64(columns))))
        at_least_one = b.intrinsic("smax", end, b.add(begin, I64(1)))  # no terms sum to zeros
        with b.loop(begin, at_least_one, TERMS_AT_ONCE) as first:
            terms, adds = self._run(first, I64(TERMS_AT_ONCE), end), b.icmp_signed(">", first, begin)
            for start, stop, count in _cuts(columns, 2 * self.accumulators // TILE_ROWS * self.width):
                with b.loop(I64(start), I64(stop), count) as column:
                    self._panel(rows, terms, b.advance(self.right, column), b.advance(out, column), count, adds)

    def _transpose_right(self) -> Value:
        """Each thread makes a copy of its own, which is then in its cache."""
        b, (dtype, columns, terms, *_) = self.b, self.product
        memory = b.external("malloc", POINTER, I64(dtype.itemsize * terms * columns + 64))
        stored, self.right = self.right, Address(b.aligned(memory, 64), dtype)
        for start, stop, count in _cuts(columns, self.width):
            with b.loop(I64(start), I64(stop), count) as column, b.loop(I64(0), I64(terms)) as term:
                first = b.advance(stored, b.add(b.mul(column, I64(terms)), term))
                lanes = [Lane(b.load_vector(b.advance(first, I64(i * terms)), 1), 0) for i in range(count)]
                b.store_vector(
                    b.assemble(lanes), b.advance(self.right, b.add(b.mul(term, I64(columns)), column)), count
                )
        return memory

    def _run(self, begin: Value, length: Value, limit: Value) -> Run:
        return begin, self.b.intrinsic("smin", self.b.add(begin, length), limit)

    def _panel(self, rows: Run, terms: Run, right: Address, out: Address, count: int, adds: Value) -> None:
        """`count` columns, in tiles that fill the registers and then in smaller ones."""
        b, (begin, end) = self.b, rows
        vectors = [(start, min(self.width, count - start)) for start in range(0, count, self.width)]
        for height in (TILE_ROWS if len(vectors) * TILE_ROWS <= self.accumulators else TILE_ROWS // 2, 4, 1):
            stop = b.sub(end, b.urem(b.sub(end, begin), I64(height)))
            with b.loop(begin, stop, height) as row:
                left = b.advance(self.left, b.mul(row, I64(self.product.row_stride)))
                totals = self._tile(left, right, terms, height, vectors)
                corner = b.advance(out, b.mul(row, I64(self.product.columns)))
                places = {key: b.advance(corner, I64(key[0] * self.product.columns + key[1])) for key in totals}
                with b.if_else(adds) as (adding, starting):
                    for branch in (adding, starting):
                        with branch:
                            for (*_, lanes), total, place in zip(totals, totals.values(), places.values(), strict=True):
                                summed = b.fadd(b.load_vector(place, lanes), total) if branch is adding else total
                                b.store_vector(summed, place, lanes)
            begin = stop

    def _tile(
        self, left: Address, right: Address, terms: Run, height: int, vectors: list[tuple[int, int]]
    ) -> dict[tuple[int, int, int], Value]:
        """The sums for each row of the tile and each of its vectors."""
        b, product = self.b, self.product
        totals = {
            (i, start, lanes): b.variable(b.constant([0] * lanes, product.dtype))
            for i in range(height)
            for start, lanes in vectors
        }
        with b.loop(*terms) as term:
            factors = b.advance(left, b.mul(term, I64(product.term_stride)))
            row = b.advance(right, b.mul(term, I64(product.columns)))
            loaded = {start: b.load_vector(b.advance(row, I64(start)), lanes) for start, lanes in vectors}
            for i in range(height):
                scalar = b.load(b.advance(factors, I64(i * product.row_stride)).pointer, typ=IN_MEMORY[product.dtype])
                for start, lanes in vectors:
                    total = totals[i, start, lanes]
                    b.store(b.intrinsic("fmuladd", b.repeated(scalar, lanes), loaded[start], b.load(total)), total)
        return {where: b.load(total) for where, total in totals.items()}


def _cuts(length: int, step: int) -> list[tuple[int, int, int]]:
    """The start, stop and step of a loop over the whole steps, and of one over what is left."""
    whole = length // step * step
    return [cut for cut in ((0, whole, step), (whole, length, length - whole)) if cut[0] < cut[1]]
