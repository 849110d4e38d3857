"""Plain gathers and scatters in a traced function, such as `x[j]` and `index_add`.

Each starts on a topology of its own index alone. When the function has returned, those that work on the same edges are
moved to one topology, whose targets are their first scatter's index.
"""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.backends.devices import why_no_backend
from edgefuse.engine.caches import on_release
from edgefuse.engine.compiler import ir
from edgefuse.engine.deferred.gathers import GATHERS
from edgefuse.engine.deferred.scatters import SCATTERS, is_index, one_id_per_row, read_scatter, scattered
from edgefuse.engine.execution.programs import Formula
from edgefuse.engine.indices import Index
from edgefuse.engine.modes import Unsupported, why_no_kernel_reads
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.regions.stand_ins import Size, Traced
from edgefuse.engine.regions.tape import KernelCall, Tape, Value, leaves_of, with_leaves
from edgefuse.engine.topology import EDGE, SOURCE, TARGET
from edgefuse.engine.torch_internals import no_torch_function


class Indexed(NamedTuple):
    """A gather or a scatter, as a formula of `operands` on the topology of an `Index`."""

    formula: Formula
    operands: Sequence[Traced]
    ids: Traced
    table: Traced  # whose rows the ids name
    wraps: bool


def indexed_call(function: Any, args: Arguments, kwargs: Keywords) -> Indexed | None:
    if (function not in GATHERS and function not in SCATTERS) or function is F.embedding:
        return None
    traced = {id(x.value.example): x for x in leaves_of((args, kwargs)) if isinstance(x, Traced)}
    ids = [x for x in traced.values() if not x.value.example.is_floating_point()]
    args, kwargs = with_leaves(lambda x: x.value.example if isinstance(x, Traced | Size) else x, (args, kwargs))
    try:
        with no_torch_function():
            call = read_scatter(function, args, kwargs) if function in SCATTERS else GATHERS[function](*args, **kwargs)
            found = call and len(ids) == 1 and not ids[0].value.maker and _as_formula(call, traced, ids[0])
    except (Unsupported, TypeError, AttributeError, IndexError, RuntimeError):  # PyTorch says what is wrong
        return None
    return found or None


def _as_formula(call: Any, traced: dict[int, Traced], ids: Traced) -> Indexed | None:
    table, given = call[0], ids.value.example
    read = [table, *call[2:3]] if hasattr(call, "messages") else [table]
    is_given = is_index(call.ids) and call.ids.data_ptr() == given.data_ptr() and len(call.ids) >= len(table) > 0
    if not is_given or given.device != table.device or why_no_backend(table.device):
        return None
    if not all(id(x) in traced and x.is_floating_point() and not why_no_kernel_reads(x) for x in read):
        return None
    _checked(given, len(table), call.wraps)
    leaves = {ir.input_with_rows(x, place): traced[id(x)] for x, place in zip(read, (TARGET, EDGE), strict=False)}
    root = scattered(call, *leaves) if len(leaves) == 2 else ir.gather(*leaves)
    formula = Formula([ir.under_grad_mode(root)])
    return Indexed(formula, [leaves[leaf] for leaf in formula.leaves], ids, traced[id(table)], call.wraps)


class Indices:
    """Those on one tape, and the calls that use each."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._known: list[Value] = []
        self.users: dict[KernelCall, Value] = {}

    def find(self, ids: Value, count: Value, wraps: bool) -> Value:
        """The `Index`. Tensors that are equal now share one, under a guard."""
        for index in self._known:
            with no_torch_function():
                is_equal = _holds(index.example, ids.example, count.example, wraps)
            if is_equal:
                self._tape.expect(_holds, index, ids, count, wraps)
                return index
        self._known.append(self._tape.look_up(_LastIndex(), ids, count, wraps))
        return self._known[-1]

    def topology(self, target: Value, source: Value) -> Value:
        return self._tape.look_up(Index.topology_from, target, source)

    def choose_endpoints(self) -> None:
        for calls in self._on_the_same_edges():
            calls = [call for call in calls if self.users[call].level == 0]
            gathers = [call for call in calls if call.formula.roots[0].place is EDGE]
            widths: Counter[Value] = Counter()
            for call in gathers:
                widths[self.users[call]] += call.formula.roots[0].size
            scattered_by = [self.users[call] for call in calls if call not in gathers]
            ranked = list(dict.fromkeys([*scattered_by[:1], *(index for index, _ in widths.most_common())]))
            for call in calls if len(ranked) > 1 else ():
                if self.users[call] is ranked[1] and call in gathers:
                    call.formula = Formula(ir.transform(call.formula.roots, _on_the_sources))
                elif self.users[call] is not ranked[0]:
                    continue
                call.topology = self.topology(*ranked[:2])

    def _on_the_same_edges(self) -> list[list[KernelCall]]:
        """The gathers and scatters that work on rows joins."""
        groups: dict[KernelCall, list[KernelCall]] = {}
        for call in self._tape.kernel_calls if self.users else ():
            if call.is_row_wise or call in self.users:
                pairs = zip(call.formula.leaves, call.operands, strict=True)
                makers = [x.maker for leaf, x in pairs if leaf.place is (TARGET if call.is_row_wise else EDGE)]
                on_edges = [x for x in makers if x in groups and (x.is_row_wise or x.formula.roots[0].place is EDGE)]
                if on_edges or call in self.users:
                    joined = [*dict.fromkeys(member for maker in on_edges for member in groups[maker]), call]
                    groups.update(dict.fromkeys(joined, joined))
        distinct = {id(group): group for group in groups.values()}.values()
        return [[call for call in self.users if call in group] for group in distinct]


def _on_the_sources(node: ir.Node) -> ir.Node:
    return ir.placed(node, SOURCE) if node.place is TARGET else node


class _LastIndex:
    """It keeps the last one, so that the same graph is checked and sorted once."""

    def __init__(self) -> None:
        self.index: Index | None = None
        _all_kept.add(self)

    def __call__(self, ids: Tensor, count: int, wraps: bool) -> Index:
        if (index := self.index) is None or not _holds(index, ids, count, wraps):
            index = self.index = _checked(ids, count, wraps)
        return index


def _holds(index: Index, ids: Tensor, count: int, wraps: bool) -> bool:
    return (wraps or not index.wraps) and index.is_made_from(_one_per_row(ids), count)


def _checked(ids: Tensor, count: int, wraps: bool) -> Index:
    """A replay that raises is dropped, and the function's own Python then has PyTorch say what is wrong."""
    if not is_index(ids := _one_per_row(ids)) or not len(ids) or ((index := Index(ids, count)).wraps and not wraps):
        raise IndexError("an index is empty, negative or not of integers")
    return index


def _one_per_row(ids: Tensor) -> Tensor:
    try:
        return ids if ids.dim() == 1 else one_id_per_row(ids, ids.shape[1:])
    except Unsupported as why:
        raise IndexError(str(why)) from None


def _forget_all() -> None:
    for last in _all_kept:
        last.index = None


_all_kept: weakref.WeakSet[_LastIndex] = weakref.WeakSet()
on_release(_forget_all)
