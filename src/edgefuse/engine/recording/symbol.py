"""Recording where no value can escape: the library's own functions, and custom reducers.

A symbol has no autograd node, copies nothing and can never be filled. What it can't record aborts the trace.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording import views
from edgefuse.engine.recording.arguments import Arguments, Keywords, first_of
from edgefuse.engine.recording.calls import record
from edgefuse.engine.recording.operands import Recording
from edgefuse.engine.recording.scope import Recorded, Scope
from edgefuse.engine.topology import EDGE, TARGET, Topology
from edgefuse.engine.torch_internals import is_composite, is_inside_custom_function, no_overrides, tensor_without_data

ANY_DEGREE = 1_000_003  # a mailbox's length as PyTorch's view operators see it; prime, so no reshape hides it
_PRODUCTS = (torch.bmm, Tensor.bmm, torch.matmul, Tensor.matmul, Tensor.__matmul__)


class AbortTrace(BaseException):
    """Ends a trace. It is no Exception, so that a handler in the user's reducer doesn't swallow it."""


class Trace(Scope):
    """The scope of all the symbols of one function."""

    def __init__(self, topology: Topology, mailbox: bool = False) -> None:
        super().__init__(topology)
        self.mailbox = mailbox
        self.symbols: list[weakref.ref[Symbol]] = []
        self.is_over = False


class Symbol(Recorded):
    node: Node
    scope: Trace
    is_aliased = False  # another tensor would have to see a write to it

    @staticmethod
    def of(node: Node, trace: Trace) -> Symbol:
        topology = trace.topology
        if trace.mailbox and is_inside_custom_function():
            raise Unsupported("it is part of an autograd Function, whose backward a kernel would pass over")
        if trace.mailbox and node.place is EDGE:
            shape = (topology.num_targets, ANY_DEGREE, *node.shape[1:])
        else:
            shape = (topology.count(node.place), *node.shape)
        symbol = tensor_without_data(Symbol, shape, dtype=node.dtype, device=topology.device)
        symbol.node, symbol.place, symbol.scope, symbol.topology = node, node.place, trace, topology
        trace.symbols.append(weakref.ref(symbol))
        return symbol

    def enter(self, scope: Scope) -> Node | Tensor:
        if scope is not self.scope:
            raise Unsupported("a mailbox is used outside its reducer")
        return self.node

    def can_be_overwritten(self, scope: Scope) -> bool:
        return not self.is_aliased and (torch.is_grad_enabled() or not scope.tracks_gradients)

    def overwrite(self, node: Node, scope: Scope) -> Tensor:
        if (node.dtype, node.shape, node.place) != (self.node.dtype, self.node.shape, self.place):
            raise Unsupported("its result doesn't fit the tensor that it writes to")
        self.node = node
        return self

    def _has_degree(self) -> bool:
        return self.scope.mailbox and self.place is EDGE

    def _stop(self, reason: str) -> BaseException:
        if self.scope.is_over:
            return RuntimeError(
                "this value was kept from inside a reducer, and holds no data; return it from the reducer instead"
            )
        return AbortTrace(reason)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with no_overrides():
            if function in views.METADATA:
                return function(*args, **kwargs)
            if _Transposed in types:
                return _product_over_messages(function, args, kwargs)
            symbol = first_of(Symbol, args, kwargs)
            assert symbol is not None
            if function == views.SHAPE or function is Tensor.size:
                shape = _HiddenDegree(symbol.shape) if symbol._has_degree() else symbol.shape
                return shape[dim[0]] if (dim := [*args[1:], *kwargs.values()]) else shape
            try:
                if symbol.scope.is_over:
                    raise Unsupported("its recording is over")
                if function is Tensor.__len__ or views.is_view_call(function, args):
                    return function(*args, **kwargs)
                return record(symbol.scope, function, args, kwargs, Symbol.of)
            except Unsupported as reason:
                raise symbol._stop(f"{getattr(function, '__name__', function)} doesn't fuse: {reason}") from None

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        symbol = first_of(Symbol, args, kwargs)
        assert symbol is not None
        if not operator.is_view:
            raise symbol._stop(f"{operator} doesn't fuse: it is not in the table of operations")
        if is_composite(operator):
            return operator.decompose(*args, **kwargs)
        with no_overrides():
            results = views.layouts(operator, args, kwargs)
            if symbol._has_degree() and not isinstance(results, list) and _moves_degree_last(symbol, results):
                return _Transposed.of(symbol, results.shape)
            try:
                nodes = symbol._viewed(operator, args, results if isinstance(results, list) else [results])
                symbols = [Symbol.of(node, symbol.scope) for node in nodes]
            except Unsupported as reason:
                raise symbol._stop(f"{operator} doesn't fuse: {reason}") from None
        for each in (symbol, *symbols):
            each.is_aliased = True
        return symbols if isinstance(results, list) else symbols[0]

    def _viewed(self, operator: Any, args: Arguments, layouts: Sequence[Tensor]) -> list[Node]:
        node, mailbox = self.node, self.scope.mailbox
        expands_as_mailbox = mailbox and layouts[0].shape[1:2] == (ANY_DEGREE,)
        if expands_as_mailbox and node.place is TARGET and node.shape[:1] == (1,):
            return [ir.expand(ir.gather(node), (1, *layouts[0].shape[2:]))]
        nodes = views.record_view(operator, node, args, layouts, 2 if self._has_degree() else 1)
        return list(map(Recording(self.topology, mailbox).finished, nodes))


class _Transposed(Recorded):
    """A mailbox as [nodes, k, degree]. All that it can be is the left factor of a product over the messages."""

    messages: Symbol  # as [nodes, degree, k]

    @staticmethod
    def of(mailbox: Symbol, shape: torch.Size) -> _Transposed:
        view = tensor_without_data(_Transposed, shape, dtype=mailbox.dtype, device=mailbox.device)
        node = Recording(mailbox.topology, mailbox=True).finished(ir.reshape(mailbox.node, (1, shape[1])))
        view.messages, mailbox.is_aliased = Symbol.of(node, mailbox.scope), True
        return view

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        return Symbol.__torch_function__(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _product_over_messages(operator, args, kwargs or {})


def _moves_degree_last(mailbox: Tensor, view: Tensor) -> bool:
    """Whether the view is the transpose of [nodes, degree, k], where k may be 1 or left out."""
    if view.dim() != 3 or view.shape[::2] != mailbox.shape[:2] or view.numel() != mailbox.numel():
        return False
    return view.shape[1] == 1 or view.stride() == (mailbox.stride(0), 1, view.shape[1])


def _product_over_messages(function: Any, args: Arguments, kwargs: Keywords) -> Tensor:
    if function in _PRODUCTS and len(args) == 2 and type(args[0]) is _Transposed and type(args[1]) is Symbol:
        return Symbol.__torch_function__(torch.einsum, (Symbol,), ("ndk,ndm->nkm", args[0].messages, args[1]))
    view = first_of(_Transposed, args, kwargs)
    assert view is not None
    raise view.messages._stop("it moves a mailbox's degree axis, other than for a product over the messages")


class _HiddenDegree(Sequence[int]):
    """A mailbox's shape. Any use of the degree in it aborts the trace."""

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
        raise AbortTrace("the reducer reads the number of messages from a shape")

    __eq__ = __ne__ = __repr__ = __hash__ = __add__ = __radd__ = numel = _refuse
