"""The mode under which an accelerated model runs. It starts deferred values, which then record themselves.

A gather starts one. So does a product that widens a tensor on the edges, as a filter network's first layer does, since
its results are the largest of all. Calls on small tensors are left alone: recording them takes longer than they do.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edgefuse.engine import report
from edgefuse.engine.backends.devices import why_no_backend
from edgefuse.engine.deferred.edge_data import EdgeData
from edgefuse.engine.deferred.gathers import GATHERS, Gather, gather_rows
from edgefuse.engine.deferred.scatters import SCATTERS, is_index, read_scatter, scatter_rows
from edgefuse.engine.dense import is_quicker_in_kernels, linear_in_kernels
from edgefuse.engine.execution.planner import NARROW_ROW, repays_capturing
from edgefuse.engine.indices import Index, OpenEdges, RecentIndices, plain_ids
from edgefuse.engine.modes import PLAIN_TYPES, Unsupported, state, why_nothing_is_recorded
from edgefuse.engine.recording.arguments import Arguments, Keywords, all_of
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.topology import is_capturing
from edgefuse.engine.torch_internals import (
    are_overrides_on,
    is_innermost,
    no_overrides,
    saved_tensor_hooks,
    with_torch_function,
)

SOONER = 3  # by this much for `x[j]`, whose backward is slow, and once larger tensors dominate the call
TOY_EDGES = 1024
WIDENING = 2  # of a product that is worth deferring

_PRODUCTS = {F.linear: 0, torch.matmul: 1, Tensor.matmul: 1, Tensor.__matmul__: 1, torch.mm: 1, Tensor.mm: 1}
_OF_MATRICES = (torch.mm, Tensor.mm)
_HIDE_WRITES = {Tensor.data.__get__, Tensor.numpy, Tensor.__array__, Tensor.data.__set__}  # type: ignore[attr-defined]


def is_large(rows: int, width: int, like: Tensor, weight: int = 1) -> bool:
    """Whether deferring that many rows of that many elements saves time. `ef.explain()` sees what can fuse at all."""
    if why_no_backend(like.device):
        return False
    if repays_capturing(rows, width, like, weight):
        return True
    is_explained = bool(state.reports) and rows > 0 and (width >= NARROW_ROW or (width > 1 and rows < TOY_EDGES))
    if is_explained:
        report.note_fused_for_show()
    return is_explained


class Capture(TorchFunctionMode):
    """For one call with those tensors among its arguments."""

    def __init__(self, earlier: list[Index], arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.indices = RecentIndices(earlier)
        self.has_helped = False  # with anything, so that the next call is worth watching
        pairs = [x for x in arguments if x.dtype in (torch.int64, torch.int32) and x.dim() == 2 and 2 in x.shape]
        self._edge_counts = {x.numel() // 2 for x in pairs}
        # These grow by the rows of each table. A batch's index has one id for each, but they are no edges.
        others = {len(x) for x in arguments if x.dim()} - self._edge_counts
        self._node_counts = {count for count in others if count < max(self._edge_counts, default=0)}
        self._open: dict[tuple[int, torch.device], OpenEdges] = {}

    def __torch_function__(self, function: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        if (handle := _HANDLERS.get(function)) and state.capture is self and are_overrides_on():
            with no_overrides():
                result = handle(self, function, args, kwargs or {})
            if result is not None:
                return result
        return function(*args, **kwargs) if kwargs else function(*args)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        leaves, state.capture = is_innermost(self), None
        if leaves:
            self.__exit__(None, None, None)
        try:
            yield
        finally:
            state.capture = self
            if leaves:
                self.__enter__()

    def on_edges(self, x: Tensor, width: int) -> Tensor:
        """x, such that work on it is deferred if its rows are edges and the results are that wide and large."""
        has_edges = type(x) in PLAIN_TYPES and x.dim() > 1 and len(x) in self._edge_counts - self._node_counts
        if has_edges and self._repays(len(x), width, x):
            with contextlib.suppress(Unsupported):
                return EdgeData.of(x, self._edges(len(x), x.device))
        return x

    def _repays(self, rows: int, width: int, like: Tensor, is_slow: bool = False) -> bool:
        weight = SOONER if is_slow or self._open else 1
        joins_others = width >= NARROW_ROW and (rows, like.device) in self._open
        return like.is_floating_point() and (joins_others or is_large(rows, width, like, weight))

    def _edges(self, count: int, device: torch.device) -> OpenEdges:
        if reason := why_nothing_is_recorded():
            raise Unsupported(reason)
        if saved_tensor_hooks():
            raise Unsupported("it is inside a checkpoint, whose second run would have to make the same choices")
        if is_capturing(device):
            raise Unsupported("its ids can't be checked while a CUDA graph is captured")
        self.has_helped = True
        return self._open.setdefault((count, device), OpenEdges(count, device))

    def _gather(self, function: Any, args: Arguments, kwargs: Keywords) -> Tensor | None:
        try:
            call = GATHERS[function](*args, **kwargs)
            return self._gather_rows(call, function) if call and call.table.is_floating_point() else None
        except (TypeError, AttributeError, IndexError):  # PyTorch says what is wrong
            return None
        except Unsupported as why:
            if args and type(args[0]) in PLAIN_TYPES and args[0].is_floating_point() and self._is_on_edges(args):
                _note_unfused(function, why)
            return None

    def _is_on_edges(self, args: Arguments) -> bool:
        """Whether a gather that can't be read makes more elements than it picks from."""
        return any(x.numel() > len(args[0]) for x in all_of(Tensor, args[1:], {}) if args[0].dim())

    def _gather_rows(self, call: Gather, function: Any) -> Tensor | None:
        table, ids = call.table, call.ids
        if isinstance(ids, Recorded) or not table.dim() or not ids.dim():
            return None
        count, is_known = len(ids), len(ids) in self._edge_counts
        if count < len(table) or not (is_known or count > len(table)):  # it picks out or reorders rows
            return None
        if count > len(table):
            self._node_counts.add(len(table))
        is_column = ids.stride(0) > 1  # of a list of triplets, say, which may be fewer than the edges
        if not is_known and (function is F.embedding or (count in self._node_counts and not is_column)):
            return None
        self._edge_counts.add(count)
        if not self._repays(
            count, table.shape[1:].numel(), table, function is Tensor.__getitem__ and table.requires_grad
        ):
            return None
        call = call._replace(ids=plain_ids(ids))
        if not is_index(call.ids) or ids.device != table.device:
            raise Unsupported("its index is not one id per row")
        return gather_rows(call, self._edges(len(ids), table.device))

    def _scatter(self, function: Any, args: Arguments, kwargs: Keywords) -> Tensor | None:
        """Of plain rows. Deferred ones see to it themselves."""
        if not all(type(x) in PLAIN_TYPES for x in (*args, *kwargs.values()) if isinstance(x, Tensor)):
            return None
        with contextlib.suppress(Unsupported):
            call = read_scatter(function, args, kwargs)
            rows = call.messages
            if len(rows) > len(call.start) and is_large(len(rows), rows.shape[1:].numel(), rows):
                self._edges(len(rows), rows.device)
                return scatter_rows(call, in_place=function.__name__.endswith("_"))
        return None

    def _product(self, function: Any, args: Arguments, kwargs: Keywords) -> Tensor | None:
        if len(args) < 2 or type(args[0]) not in PLAIN_TYPES or type(args[1]) not in PLAIN_TYPES or args[1].dim() != 2:
            return None
        x, weight, *rest = args
        outputs, inputs = (weight.shape[axis] for axis in (_PRODUCTS[function], 1 - _PRODUCTS[function]))
        if outputs >= WIDENING * inputs and (marked := self.on_edges(x, outputs)) is not x:
            with with_torch_function():
                return function(marked, weight, *rest, **kwargs)
        fits = not kwargs and x.dim() > 1 and x.shape[-1] == inputs and (x.dim() == 2 or function not in _OF_MATRICES)
        if not (fits and is_quicker_in_kernels(x, outputs)) or saved_tensor_hooks():
            return None
        self.has_helped = True
        weight, bias = (weight, next(iter(rest), None)) if function is F.linear else (weight.T, None)
        with with_torch_function():
            rows = linear_in_kernels(x.flatten(0, -2), weight=weight, bias=bias)
        return rows if x.dim() == 2 else rows.unflatten(0, x.shape[:-1])

    def _distrust_versions(self, function: Any, args: Arguments, kwargs: Keywords) -> None:
        self.indices.distrust_versions()


def _note_unfused(function: Any, why: Unsupported) -> None:
    if state.reports:
        report.note("eager", f"{function.__name__} runs in PyTorch: {why}")


_HANDLERS: dict[Any, Any] = {
    **dict.fromkeys(GATHERS, Capture._gather),
    **dict.fromkeys(SCATTERS, Capture._scatter),
    **dict.fromkeys(_PRODUCTS, Capture._product),
    **dict.fromkeys(_HIDE_WRITES, Capture._distrust_versions),
}
