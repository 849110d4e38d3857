"""What becomes of each PyTorch call on a tensor that lives on the edges: it is recorded if it can be, or else run."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge, get_gradient_edge

from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.deferred.batch_norm import batch_norm
from edgefuse.engine.deferred.scatters import SCATTERS, scatter
from edgefuse.engine.execution import borrowing
from edgefuse.engine.execution.watching import gradient_proxy
from edgefuse.engine.indices import OpenEdges
from edgefuse.engine.modes import Unsupported, state, why_eager
from edgefuse.engine.recording import views
from edgefuse.engine.recording.arguments import Arguments, Keywords, all_of, first_of, replaced, writes_in_place
from edgefuse.engine.recording.calls import record
from edgefuse.engine.recording.scope import Recorded, Scope
from edgefuse.engine.recording.views import getters, methods
from edgefuse.engine.torch_internals import never_compiled, no_overrides

NEEDS_NO_DATA = views.METADATA | getters("shape requires_grad") | methods("size __len__ numel new_zeros new_ones")
STARTS_BACKWARD = {torch.autograd.grad, torch.autograd.backward, Tensor.backward}
_ASKS_FOR_GRADIENT = methods("retain_grad register_hook")
_READS_MEMORY = {torch.tensor_split} | methods(
    "numpy tolist data_ptr untyped_storage storage storage_type is_shared share_memory_ apply_ map_ map2_ "
    "tensor_split __array__ __dlpack__ __repr__ __format__"
)
(_READS_GRAD_FN,) = getters("grad_fn")
_SETS_DATA = Tensor.data.__set__  # type: ignore[attr-defined]


class OnEdges(Recorded):
    """A tensor with one row per edge. Call its own methods with overrides off."""

    @staticmethod
    def deferring(node: Node, scope: Scope) -> Tensor:
        """The result of a recorded call."""
        raise NotImplementedError

    def viewed(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The result of a call that makes a view of this."""
        raise NotImplementedError

    def for_pytorch(self) -> Tensor:
        """What PyTorch gets in its place, in a call that isn't recorded."""
        raise NotImplementedError

    def as_plain(self, reason: str) -> Tensor:
        """An ordinary tensor with the same memory and gradient."""
        raise NotImplementedError

    @staticmethod
    def store_edge_state(operands: Sequence[Tensor]) -> None:
        """Among the operands with a row per edge of one call, or of a scatter."""

    def store_for_product(self) -> bool:
        """Whether its product with a weight is best computed at once. If so, it is stored now.

        Between library calls, such a product is built on several times, and each use would repeat it and all before it
        in every order of derivative.
        """
        return False

    def watch(self, must_be_whole: bool) -> None:
        """Have backward passes deliver its gradient. `must_be_whole` makes it an error if it is too late for that."""

    @classmethod
    @never_compiled
    def __torch_function__(cls, function: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in NEEDS_NO_DATA:
            with no_overrides():
                return function(*args, **kwargs)
        if function in STARTS_BACKWARD:
            return _start_backward(function, args, kwargs)
        for kind in types:
            if kind is not Tensor and not issubclass(kind, OnEdges):
                return NotImplemented if issubclass(kind, Recorded) else _call_with(kind, function, args, kwargs)
        with no_overrides():
            return _intercept(function, args, kwargs)

    def _detached(self) -> Tensor:
        with no_overrides():
            return self.data_for("it is copied").detach().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._detached().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._detached(), memo)


def _intercept(function: Any, args: Arguments, kwargs: Keywords) -> Any:
    if not args and "input" in kwargs and "condition" not in kwargs:
        args = [kwargs.pop("input")]
    if views.is_view_call(function, args) and isinstance(args[0], OnEdges):
        return args[0].viewed(function, args[1:], kwargs)
    if function in _READS_MEMORY:
        return _call_on(lambda value: value.as_plain(f"{function.__name__} reads its memory"), function, args, kwargs)
    if function == _SETS_DATA and args[0].for_pytorch() is args[0]:
        raise RuntimeError("cannot assign to .data of a deferred edge value; use .copy_() or a new variable")
    if function in _ASKS_FOR_GRADIENT or function == _READS_GRAD_FN:
        args[0].watch(must_be_whole=function in _ASKS_FOR_GRADIENT)
        if function == _READS_GRAD_FN and isinstance(args[0].grad_fn, BackwardCFunction):
            return args[0].grad_fn  # a module's backward hook looks for its own node here
    try:
        return recorded(function, args, kwargs)
    except Unsupported as why:
        state.fallback = f"{getattr(function, '__name__', function)} runs in PyTorch: {why}"
    try:
        if writes_in_place(function, kwargs):
            borrowing.before_write()
        if function is torch.nn.functional.one_hot:  # it doesn't check the labels of a tensor subclass
            return _call_on(lambda value: value.as_plain("one_hot checks its labels"), function, args, kwargs)
        return _call_on(lambda value: value.for_pytorch(), function, args, kwargs)
    finally:
        state.fallback = None


def recorded(function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Whether a call can be recorded never depends on what has been stored, as a checkpoint must repeat the choice."""
    first = first_of(OnEdges, args, kwargs)
    if first is None:
        raise Unsupported("it is not in the table of operations")
    if type(first.topology) is OpenEdges:
        first = _among_open_edges(first, function, all_of(Tensor, args, kwargs))
    if reason := why_eager(first.topology):
        raise Unsupported(reason)
    if function is torch.nn.functional.linear and args and first is args[0] and first.store_for_product():
        return record(Scope(first.topology), function, args, kwargs, first.deferring).as_result()
    if function is torch.nn.functional.batch_norm and kwargs["training"]:
        return batch_norm(*args, **kwargs)
    if function in SCATTERS:
        return scatter(function, args, kwargs)
    return record(Scope(first.topology, builds_value=True), function, args, kwargs, first.deferring)


def _among_open_edges(first: OnEdges, function: Any, tensors: Sequence[Tensor]) -> OnEdges:
    """The operand whose edges the result is on. Open edges can join a graph's own, but those can't join them."""
    rows = [x for x in tensors if x.dim() and len(x) == len(first) and x.is_floating_point()]
    ours = [x for x in tensors if isinstance(x, OnEdges)]
    if len(rows) > 1 or function in SCATTERS:
        for store_edge_state in dict.fromkeys(x.store_edge_state for x in ours):
            store_edge_state(rows)
    return next((x for x in ours if type(x.topology) is not OpenEdges), first)


def _call_with(stranger: type, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    return _call_on(lambda value: value.as_plain(f"it meets a {stranger.__name__}"), function, args, kwargs)


def _start_backward(function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Restate the call without our tensors, so that it can run with overrides on, as checkpoints need them."""
    is_grad = function is torch.autograd.grad
    asked = args[1] if is_grad else kwargs.pop("inputs", None)

    def edge_of(value: OnEdges) -> GradientEdge:
        value.watch(must_be_whole=True)
        if not is_grad:
            value.for_pytorch().retain_grad()
        return get_gradient_edge(value.for_pytorch())

    with no_overrides():
        outputs, inputs = replaced(OnEdges, gradient_proxy, args[0]), replaced(OnEdges, edge_of, asked)
    if not is_grad:
        return function(outputs, inputs=inputs, **kwargs)
    wants_zeros = kwargs.pop("materialize_grads", False)  # PyTorch can't make them for an edge
    return tuple(
        torch.zeros_like(value, requires_grad=kwargs["create_graph"]) if gradient is None and wants_zeros else gradient
        for value, gradient in zip(asked, function(outputs, inputs, **kwargs), strict=True)
    )


def _call_on(substitute: Callable[[OnEdges], Tensor], function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Call with a substitute for each of our tensors. A call that returns its first argument still does."""
    with no_overrides():
        new_args, new_kwargs = replaced(OnEdges, substitute, (args, kwargs))
    result = function(*new_args, **new_kwargs)
    return args[0] if args and result is new_args[0] else result
