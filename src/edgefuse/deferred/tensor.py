"""The tensors that users hold: a deferred value on the edges, and edge data that starts deferring when used."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred import autograd, loans, report, views
from edgefuse.deferred.autograd import Watch
from edgefuse.deferred.calls import record
from edgefuse.deferred.modes import KERNEL_TYPES, Unsupported, saved_tensor_hooks, setting, state, why_eager
from edgefuse.deferred.recording import Recorded, Recording
from edgefuse.deferred.scatters import SCATTERS, scatter
from edgefuse.topology import EDGE, Topology

LONGEST_HISTORY = 64  # calls in one expression; a state carried through many layers is stored now and then

_no_overrides = torch._C.DisableTorchFunctionSubclass
_ASKS_FOR_GRADIENT = frozenset(
    {torch.autograd.grad, torch.autograd.backward, Tensor.backward, Tensor.retain_grad, Tensor.register_hook}
)
_GRAD_FN, _SET_DATA = Tensor.grad_fn.__get__, Tensor.data.__set__  # type: ignore
_READS_MEMORY = frozenset(
    getattr(Tensor, name)
    for name in "numpy tolist data_ptr untyped_storage storage __array__ __dlpack__ __repr__ __format__ apply_".split()  # noqa: SIM905
)
_READS_LAYOUT = frozenset(
    getattr(torch.ops.aten, name)
    for stem in ("empty", "zeros", "ones", "full")
    for name in (f"new_{stem}", f"{stem}_like", "rand_like", "randn_like")
)
_METADATA = views.METADATA | {Tensor.shape.__get__, Tensor.requires_grad.__get__, Tensor.size, Tensor.__len__}  # type: ignore[attr-defined]


class Expression:
    """What a deferred value will compute."""

    def __init__(self, node: Node, recording: Recording) -> None:
        self.node = ir.alias(node)
        self.bindings, self.ancestors, self.history = (
            dict(recording.bindings),
            dict(recording.ancestors),
            set(recording.history),
        )
        self.saved_tensor_hooks = saved_tensor_hooks()
        self.was_computed = False
        loans.register(self)

    def is_worth_storing(self) -> bool:
        """Whether building on this would make the cost of a deep stack of layers quadratic."""
        if len(self.history) >= LONGEST_HISTORY:
            return True
        return self.was_computed and any(
            node.op in ("linear", "matmul") and node.place is EDGE for node in ir.walk([self.node])
        )


class OnEdges(Recorded):
    """A tensor with one row per edge."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _METADATA:
            with _no_overrides():
                return function(*args, **kwargs)
        if not all(issubclass(kind, OnEdges) or kind is Tensor for kind in types):
            return NotImplemented
        with _no_overrides():
            if function in _ASKS_FOR_GRADIENT or function == _GRAD_FN:
                _watch(function, args, kwargs)
            elif function in _READS_MEMORY and isinstance(args[0], OnEdges):
                return function(args[0].as_plain(f"{function.__name__} reads its memory"), *args[1:], **kwargs)
            elif function == _SET_DATA and isinstance(args[0], Deferred):
                raise RuntimeError("cannot assign to .data of a deferred edge value; use .copy_() or a new variable")
            elif function == _SET_DATA:
                return function(args[0], args[1].as_plain("it is assigned to .data"))
            elif views.is_view_call(function, args) and args and isinstance(args[0], OnEdges):
                return args[0].viewed(function, args[1:], kwargs)
            else:
                try:
                    return _record(function, args, kwargs)
                except Unsupported as reason:
                    state.fallback = f"{getattr(function, '__name__', function)} runs in PyTorch: {reason}"
            try:
                return function(*args, **kwargs)
            finally:
                state.fallback = None

    def is_lazy(self) -> bool:
        """Whether an operation on this is worth recording."""
        return True

    def viewed(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def as_plain(self, reason: str) -> Tensor:
        """An ordinary tensor with the same memory and gradient."""
        raise NotImplementedError

    def _detached(self) -> Tensor:
        with _no_overrides():
            return self.as_plain("it is copied").detach().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._detached().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._detached(), memo)


class EdgeData(OnEdges):
    """An alias of a user's tensor. Writes go through to it, and other operations are deferred."""

    @staticmethod
    def of(tensor: Tensor, topology: Topology) -> EdgeData:
        data = tensor.as_subclass(EdgeData)
        data.topology = topology
        return data

    def enter(self, recording: Recording) -> Tensor:
        return self

    def viewed(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        view = function(self, *args, **kwargs)
        keeps_rows = type(view) is Tensor and view.shape[:1] == self.shape[:1]
        return EdgeData.of(view, self.topology) if keeps_rows else view

    def as_plain(self, reason: str) -> Tensor:
        return self.as_subclass(Tensor)


class Deferred(OnEdges):
    """A value on the edges that holds an expression and no data, until something needs its data.

    Then it is filled, once, and from there on acts as its buffer. A view of it is a view of that buffer.
    """

    _expression: Expression | None
    _buffer: Tensor | None = None
    _root: Deferred | None = None  # of a view
    _watch: Watch | None = None
    # How autograd saw it when it was made. Anything else means that it has a gradient which we know nothing of.
    _autograd_state: tuple[Any, bool] | None = None

    @staticmethod
    def of(node: Node, recording: Recording) -> Deferred:
        recording.secure_inputs()
        expression, topology = Expression(node, recording), recording.topology

        def wrap() -> Deferred:
            return Deferred._wrap(expression, topology, (topology.num_edges, *node.shape), dtype=node.dtype)

        tracked = recording.tracks_gradients and node.dtype.is_floating_point and torch.is_grad_enabled()
        value = (
            autograd.defer(expression.node, expression.bindings, topology, expression.ancestors, wrap)
            if tracked
            else wrap()
        )
        assert isinstance(value, Deferred)
        value._vouch()
        return value

    @staticmethod
    def _wrap(expression: Expression, topology: Topology, *layout: Any, dtype: torch.dtype) -> Deferred:
        value = Tensor._make_wrapper_subclass(Deferred, *layout, dtype=dtype, device=topology.device)  # type: ignore[misc]
        torch._C._set_throw_on_mutable_data_ptr(value)
        value._expression, value.topology = expression, topology
        return value

    def _vouch(self) -> None:
        self._autograd_state = self.grad_fn, self.requires_grad
        if self._expression and self._autograd_state[0] is not None:
            self._watch = Watch(self._expression.node)

    def _is_as_made(self) -> bool:
        return self._autograd_state == (self.grad_fn, self.requires_grad)

    def is_lazy(self) -> bool:
        return self._buffer is None and (self._root is None or self._root._buffer is None)

    def watch(self) -> None:
        if self._watch and self._is_as_made():
            self._watch.start(self)

    def enter(self, recording: Recording) -> Node | Tensor:
        expression = self._expression
        if reason := self._why_not_inlined(recording):
            self._filled(reason)
            return self
        assert expression is not None
        recording.bindings |= expression.bindings
        recording.history |= {*expression.history, expression}
        if self._watch:
            recording.ancestors |= {
                watch: value for watch, value in expression.ancestors.items() if value._is_as_made()
            }
            recording.ancestors[self._watch] = self
            recording.tracks_gradients = True
        return expression.node

    def _why_not_inlined(self, recording: Recording) -> str | None:
        expression = self._expression
        if expression is None or not self.is_lazy():
            return "its base is stored"
        if not self.topology.has_edges_of(recording.topology):
            return "it is used on another graph"
        if not self._is_as_made() or (self._root is not None and not self._root._is_as_made()):
            return "its gradient is defined elsewhere"
        if any(watch and watch.stand_in is not None for watch in (self._watch, *expression.ancestors)):
            return "its gradient is watched"
        if expression.saved_tensor_hooks != saved_tensor_hooks():
            return "it crosses the border of a checkpoint"
        if recording.builds_value and expression.is_worth_storing():
            return "it is a state that later layers build on"
        return None

    def viewed(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        value: Tensor = self
        if (
            function in views.COPYING_FUNCTIONS
            and self.is_lazy()
            and not self.is_contiguous()
            and not why_eager(self.topology)
        ):
            value = _record(Tensor.clone, [self], {})
        with setting("viewing", True):
            result = function(value, *args, **kwargs)
        for view in result if isinstance(result, tuple) else [result]:
            if isinstance(view, Deferred) and view._autograd_state is None and view._expression:
                if view.grad_fn is None:
                    view._expression.node = ir.detach(view._expression.node)
                view._vouch()
        return result

    def as_plain(self, reason: str) -> Tensor:
        return autograd.route(self._filled(reason), self) if self.requires_grad else self._filled(reason)

    def _filled(self, reason: str) -> Tensor:
        expression = self._expression
        if self._buffer is None:
            assert expression is not None
            with torch.inference_mode(self.is_inference()), torch.no_grad():
                if self._root is not None:
                    self._buffer = self._root._filled(reason).as_strided(
                        self.shape, self.stride(), self.storage_offset()
                    )
                else:
                    report.note("stored", f"a tensor of shape {tuple(self.shape)} is stored, as {reason}")
                    (self._buffer,) = autograd.evaluate([expression.node], expression.bindings, self.topology, {})
            self._expression = None
        return self._buffer

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        reason = state.fallback or f"{operator} runs in PyTorch"
        with _no_overrides():
            if torch.Tag.inplace_view in operator.tags and isinstance(args[0], Deferred):
                name = operator.overloadpacket.__name__
                raise RuntimeError(
                    f"cannot change the shape of a deferred edge value in place with {name}; use the out-of-place form"
                )
            if operator.overloadpacket in _READS_LAYOUT:
                return views.layouts(operator, args, kwargs)
            if operator.is_view and isinstance(args[0], Deferred) and args[0].is_lazy():
                if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:  # as inference mode leaves it
                    return result
                try:
                    return args[0]._view(operator, args, kwargs)
                except Unsupported as why:
                    reason = f"{operator} runs in PyTorch: {why}"
            plain_args, plain_kwargs = tree_map_only(Deferred, lambda value: value._filled(reason), (args, kwargs))
            return operator(*plain_args, **plain_kwargs)

    def _view(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        assert self._expression is not None
        results = views.layouts(operator, args, kwargs)
        layouts = results if isinstance(results, list) else [results]
        recording = Recording(self.topology)
        if why := self._why_not_inlined(recording):
            if state.viewing:
                raise Unsupported(why)
            # PyTorch itself aliases tensors, as when it saves them. No such alias is vouched for, so none is inlined.
            recording.bindings |= self._expression.bindings
        else:
            self.enter(recording)
        wrapped = []
        for node, layout in zip(
            views.record_view(operator, self._expression.node, args, layouts, 1), layouts, strict=True
        ):
            with torch.inference_mode(self.is_inference()):
                view = self._wrap(
                    Expression(node, recording),
                    self.topology,
                    layout.shape,
                    layout.stride(),
                    layout.storage_offset(),
                    dtype=node.dtype,
                )
            view._root = self if self._root is None else self._root
            wrapped.append(view)
        return wrapped if isinstance(results, list) else wrapped[0]


KERNEL_TYPES.update((EdgeData, Deferred))


def _record(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    lazy = [item for item in views.operands(args, kwargs) if isinstance(item, OnEdges) and item.is_lazy()]
    if not lazy:
        raise Unsupported("its operands are stored")
    topology = next((item for item in lazy if isinstance(item, Deferred)), lazy[0]).topology
    if reason := why_eager(topology):
        raise Unsupported(reason)
    if function in SCATTERS:
        return scatter(function, *args, **kwargs)
    recording = Recording(topology)
    recording.builds_value = True
    return record(recording, function, args, kwargs, lambda node: Deferred.of(node, recording))


def _watch(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Note the values whose gradients this call asks for. Those that it only starts from need nothing."""
    if function is torch.autograd.grad:
        asked = args[1]
    else:
        asked = kwargs.get("inputs") if function in (torch.autograd.backward, Tensor.backward) else args[0]
    for value in tree_leaves(asked):
        if isinstance(value, Deferred):
            if function in _ASKS_FOR_GRADIENT and value._watch and value._watch.passed_over:
                raise RuntimeError(
                    "a backward pass with create_graph=True has already passed over this deferred edge value; "
                    "call .retain_grad() on it before that pass"
                )
            value.watch()
