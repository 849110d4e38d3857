"""Finding the formula for a PyTorch call that treats each row by itself."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.execution import macros
from edgefuse.engine.execution.programs import Formula
from edgefuse.engine.modes import why_no_kernel_reads
from edgefuse.engine.recording import views
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.recording.calls.registry import IN_PLACE, RECORDERS
from edgefuse.engine.recording.symbol import AbortTrace, Symbol, Trace
from edgefuse.engine.regions.stand_ins import Size, Traced
from edgefuse.engine.regions.tape import leaves_of, with_leaves
from edgefuse.engine.topology import TARGET, Topology

ANY_ROWS = 1_000_000_007  # so that no call works by the chance of a size, as `x[:100]` does on few rows
_CUT_ALONG = {Tensor.unbind: 1, torch.unbind: 1, Tensor.split: 2, torch.split: 2}  # the position of `dim`


class RowCall(NamedTuple):
    formula: Formula
    sources: list[Any]  # for each leaf: an operand, a Python number, or None for dropout's seeds
    result: Any  # shaped like the call's own, with the position among the formula's roots, or an operand, in each place
    makes_views: bool


@functools.lru_cache(64)
def without_edges(rows: int, device: torch.device) -> Topology:
    """That many targets, for work on rows alone."""
    none = _no_ids(device)
    return Topology.trusted(none, none, 0, rows)


@functools.cache
def _no_ids(device: torch.device) -> Tensor:
    return torch.empty(0, dtype=torch.int32, device=device)


def may_fuse(function: Any, args: Arguments, kwargs: Keywords) -> bool:
    if position := _CUT_ALONG.get(function):  # along the rows, it would make a view for each of `ANY_ROWS`
        dim = args[position] if len(args) > position else kwargs.get("dim", 0)
        return isinstance(dim, int) and dim not in (0, -args[0].value.example.dim())
    return function in RECORDERS or function in IN_PLACE or views.is_view_call(function, args)


def row_call(function: Any, args: Arguments, kwargs: Keywords, with_rows: Sequence[Traced]) -> RowCall | None:
    """The call, if it fuses when `with_rows` have the same rows and all other operands are weights.

    A `Size` among the arguments is taken to be the number of rows.
    """
    if any(why_no_kernel_reads(x.value.example) for x in leaves_of((args, kwargs)) if isinstance(x, Traced)):
        return None
    scope = Trace(without_edges(ANY_ROWS, with_rows[0].value.example.device))
    stand_ins: dict[int, Tensor] = {}
    operands: dict[int, Traced] = {}  # by the id of what stands for each

    def stand_in(x: Any) -> Any:
        if not isinstance(x, Traced):
            return ANY_ROWS if isinstance(x, Size) else x
        if id(x) not in stand_ins:
            example = x.value.example
            stand_ins[id(x)] = bound = example.detach()
            if any(x is other for other in with_rows):
                leaf = scope.enter(ir.input_with_rows(example, TARGET), bound)
                stand_ins[id(x)] = Symbol.of(leaf, scope)
                unchanged[id(stand_ins[id(x)])] = leaf, x
            operands[id(bound)] = x
        return stand_ins[id(x)]

    unchanged: dict[int, tuple[Node, Traced]] = {}
    args, kwargs = with_leaves(stand_in, (args, kwargs))
    try:
        result = function(*args, **kwargs)
        result = args[0] if function is Tensor.__setitem__ else result
    except (AbortTrace, RuntimeError, IndexError, TypeError, ValueError):
        return None
    if not all(isinstance(symbol, Symbol) for symbol in leaves_of(result)):
        return None
    roots: list[Node] = []

    def position(symbol: Symbol) -> int | Traced:
        leaf, operand = unchanged.get(id(symbol), (None, None))
        if operand is not None and symbol.node is leaf:
            return operand
        roots.append(symbol.node)
        return len(roots) - 1

    makes_views = any(symbol.is_aliased for symbol in leaves_of(result))
    result = with_leaves(position, result)
    formula, leaves = macros.formula_of(roots)
    bound = [scope.bindings[leaf] for leaf in leaves]
    if roots and not any(isinstance(x, Tensor) for x in bound):  # such as `zeros_like`
        return None
    return RowCall(formula, [operands.get(id(x)) if isinstance(x, Tensor) else x for x in bound], result, makes_views)
