"""Recording where no value can escape: the library's own functions, and the attempt to fuse a mailbox reducer.

A symbol has no autograd node, copies nothing and can never be filled. What it can't record ends the attempt.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred import views
from edgefuse.deferred.calls import record
from edgefuse.deferred.modes import Unsupported, no_overrides
from edgefuse.deferred.recording import Recorded, Recording
from edgefuse.topology import EDGE, TARGET

ANY_DEGREE = 1_000_003  # a mailbox's length as PyTorch's view operators see it; prime, so no reshape hides it
_SHAPE = Tensor.shape.__get__  # type: ignore[attr-defined]


class Abandon(BaseException):
    """Ends an attempt. It is no Exception, so that a handler in the user's reducer doesn't swallow it."""


class Symbol(Recorded):
    node: Node
    recording: Recording

    @staticmethod
    def of(node: Node, recording: Recording) -> Symbol:
        topology = recording.topology
        if recording.mailbox and node.place is EDGE:
            shape = (topology.num_targets, ANY_DEGREE, *node.shape[1:])
        else:
            shape = (topology.count(node.place), *node.shape)
        symbol = Tensor._make_wrapper_subclass(Symbol, shape, dtype=node.dtype, device=topology.device)
        torch._C._set_throw_on_mutable_data_ptr(symbol)
        symbol.node, symbol.recording, symbol.topology = node, recording, topology
        recording.symbols.append(weakref.ref(symbol))
        return symbol

    def enter(self, recording: Recording) -> Node | Tensor:
        if recording is not self.recording:
            raise Unsupported("a mailbox is used outside its reducer")
        return self.node

    def _stop(self, reason: str) -> BaseException:
        if self.recording.is_over:
            return RuntimeError(
                "this value was kept from inside a reducer, and holds no data; return it from the reducer instead"
            )
        return Abandon(reason)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with no_overrides():
            if function in views.METADATA:
                return function(*args, **kwargs)
            symbol = next(item for item in views.operands(args, kwargs) if isinstance(item, Symbol))
            recording = symbol.recording
            if function == _SHAPE or function is Tensor.size:
                shape = _HiddenDegree(symbol.shape) if recording.is_degree(symbol.node, 0) else symbol.shape
                return shape[dim[0]] if (dim := [*args[1:], *kwargs.values()]) else shape
            try:
                if recording.is_over:
                    raise Unsupported("its recording is over")
                if function is Tensor.__len__ or views.is_view_call(function, args):
                    return function(*args, **kwargs)
                return record(recording, function, args, kwargs, lambda node: Symbol.of(node, recording))
            except Unsupported as reason:
                raise symbol._stop(f"{getattr(function, '__name__', function)} doesn't fuse: {reason}") from None

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        symbol = next(item for item in views.operands(args, kwargs) if isinstance(item, Symbol))
        recording, node = symbol.recording, symbol.node
        if not operator.is_view:
            raise symbol._stop(f"{operator} doesn't fuse: it is not in the table of operations")
        if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:  # as inference mode leaves it
            return result
        with no_overrides():
            results = views.layouts(operator, args, kwargs)
            layouts = results if isinstance(results, list) else [results]
            expands_as_mailbox = recording.mailbox and layouts[0].shape[1:2] == (ANY_DEGREE,)
            if expands_as_mailbox and node.place is TARGET and node.shape[:1] == (1,):
                return Symbol.of(ir.expand(ir.gather(node), (1, *layouts[0].shape[2:])), recording)
            try:
                nodes = views.record_view(operator, node, args, layouts, 2 if recording.is_degree(node, 0) else 1)
                symbols = [Symbol.of(recording.finished(view), recording) for view in nodes]
            except Unsupported as reason:
                raise symbol._stop(f"{operator} doesn't fuse: {reason}") from None
        return symbols if isinstance(results, list) else symbols[0]


class _HiddenDegree(Sequence[int]):
    """A mailbox's shape. Any use of the degree in it ends the attempt."""

    def __init__(self, shape: torch.Size) -> None:
        self._shape = shape

    def __len__(self) -> int:
        return len(self._shape)

    def __getitem__(self, index: Any) -> Any:
        picked = range(len(self))[index]
        if picked == 1 or (isinstance(picked, range) and 1 in picked):
            self._refuse()
        return self._shape[index]

    def _refuse(self, *args: Any) -> Any:
        raise Abandon("the reducer reads the number of messages from a shape")

    __eq__ = __ne__ = __repr__ = __hash__ = __add__ = __radd__ = numel = _refuse
