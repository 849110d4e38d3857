"""Messages whose edges run along another axis than the first, as those of batched features [batch, nodes, width] do.

Kernels want the edges first. So such a message wraps a deferred value that has them there, and calls that don't care
where they are pass through to it. Any other call stores the message, laid out as PyG would have it.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.deferred.interception import NEEDS_NO_DATA, STARTS_BACKWARD, OnEdges
from edgefuse.engine.recording import views
from edgefuse.engine.recording.arguments import Arguments, Keywords, first_of, replaced
from edgefuse.engine.recording.calls import RECORDERS, activations, elementwise
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.torch_internals import never_compiled, no_overrides, tensor_without_data, version_of


def _spellings(names: str) -> set[Any]:
    return {getattr(space, name) for space in (torch, Tensor, F) for name in names.split() if hasattr(space, name)}


_METADATA = NEEDS_NO_DATA | views.getters("is_leaf") | {torch.numel}
_BROADCASTING = {
    function
    for function, recorder in RECORDERS.items()
    if getattr(recorder, "func", recorder).__module__ in (elementwise.__name__, activations.__name__)
} - _spellings("glu prelu to type_as")
_ALONG_DIM = _spellings("cat concat sum mean amax amin softmax norm")
_ABOUT_ITS_GRADIENT = _spellings("register_hook retain_grad requires_grad_ detach_") | views.getters("grad grad_fn")


class EdgesOnAxis(Recorded):
    """It stands for `rows.movedim(0, axis).contiguous()`."""

    rows: Tensor
    axis: int
    _buffer: Tensor | None = None
    _autograd_state: tuple[Any, bool]

    @staticmethod
    def of(rows: Tensor, axis: int) -> Tensor:
        if not isinstance(rows, OnEdges):
            return rows.movedim(0, axis).contiguous()
        value = _MoveEdges.apply(rows, axis % rows.dim())
        with no_overrides():
            value._autograd_state = value.grad_fn, value.requires_grad
        return value

    def is_deferred(self) -> bool:
        """Whether `rows` still means the same, to autograd too."""
        with no_overrides():
            return self._buffer is None and self._autograd_state == (self.grad_fn, self.requires_grad)

    def data_for(self, reason: str | None) -> Tensor:
        if self._buffer is None:
            with no_overrides(), torch.inference_mode(self.is_inference()), torch.no_grad():
                rows = self.rows.data_for(reason)  # type: ignore[attr-defined]
                self._buffer = rows.movedim(0, self.axis).clone(memory_format=torch.contiguous_format)
        return self._buffer

    def _as_plain(self, function: Any) -> Tensor:
        """An ordinary tensor with the same memory and gradient."""
        self.data_for(f"{getattr(function, '__name__', function)} doesn't fuse with the edges on axis {self.axis}")
        with no_overrides():
            return torch.ops.aten.alias.default(self)

    def _shares_gradient_with_rows(self) -> bool:
        """Calls that fused have passed over this tensor, so its whole gradient arrives only at `rows`."""
        with no_overrides():
            is_as_made = self._autograd_state == (self.grad_fn, self.requires_grad)
            return self.grad_fn is not None and is_as_made and not version_of(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().requires_grad_(self.requires_grad).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    @classmethod
    @never_compiled
    def __torch_function__(cls, function: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _METADATA:
            with no_overrides():
                return function(*args, **kwargs)
        if function in _ABOUT_ITS_GRADIENT:
            return _about_its_gradient(function, *args, **kwargs)
        if function in STARTS_BACKWARD:
            return _start_backward(function, args, kwargs)
        if (result := _with_edges_first(function, args, kwargs)) is not None:
            return result
        plain_args, plain_kwargs = replaced(EdgesOnAxis, lambda value: value._as_plain(function), (args, kwargs))
        result = function(*plain_args, **plain_kwargs)
        return args[0] if args and result is plain_args[0] else result

    @classmethod
    @never_compiled
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = replaced(
            EdgesOnAxis, lambda value: value.data_for(f"{operator} runs in PyTorch"), (args, kwargs)
        )
        return operator(*args, **kwargs or {})


class _MoveEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Any, axis: int) -> Tensor:
        edges, *shape = rows.shape
        shape.insert(axis, edges)
        value = tensor_without_data(EdgesOnAxis, shape, dtype=rows.dtype, device=rows.device)
        value.rows, value.topology = rows, rows.topology
        value.axis = ctx.axis = axis
        ctx.set_materialize_grads(False)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        return _moved(gradient, ctx.axis, 0), None


def rows_along(dim: int, value: Tensor) -> Tensor | None:
    """The deferred value behind a message whose edges run along that dimension."""
    is_such = isinstance(value, EdgesOnAxis) and dim in (value.axis, value.axis - value.dim())
    return value.rows if is_such and value.is_deferred() else None  # type: ignore[attr-defined]


def _with_edges_first(function: Any, args: Arguments, kwargs: Keywords) -> Tensor | None:
    """The call's result, if it treats the axes up to the edges' alike and so can be made on the deferred values."""
    main = first_of(EdgesOnAxis, args, kwargs)
    if main is None or kwargs.get("inplace") or kwargs.get("out") is not None or not args:
        return None
    dim, tensors = main.axis - main.dim(), list[Tensor]()
    replaced(Tensor, tensors.append, (args, kwargs))
    if any(isinstance(x, EdgesOnAxis) and rows_along(dim, x) is None for x in tensors):
        return None
    rank = max(x.dim() for x in tensors)
    if function in _ALONG_DIM:
        along = kwargs.get("dim", args[1] if len(args) > 1 and function not in (torch.norm, Tensor.norm) else None)
        fits = type(along) is int and -rank <= along < rank and along % rank > main.axis
        fits = fits and all(x.dim() == rank for x in tensors)
    elif function is F.linear or function is F.layer_norm:
        features = 1 if function is F.linear else len(args[1])
        fits = args[0] is main and dim < -features and all(x is main or x.dim() <= 2 for x in tensors)
    else:
        fits = function in _BROADCASTING
    if not fits:
        return None

    def moved(x: Tensor) -> Tensor:
        if x is not main and (x.dim() < -dim or function is F.linear):
            return x
        x = x.rows if isinstance(x, EdgesOnAxis) else x if x.dim() == -dim else x.movedim(dim, 0)
        return x if x.dim() == rank else x[(slice(None), *[None] * (rank - x.dim()))]

    try:
        new_args, new_kwargs = replaced(Tensor, moved, (args, kwargs))
        result = function(*new_args, **new_kwargs)
    except (RuntimeError, IndexError, TypeError, ValueError):
        return None  # PyTorch says what is wrong, with the shapes that the user knows
    if not isinstance(result, Tensor):
        return None
    return main if result is main.rows else EdgesOnAxis.of(result, rank + dim)


def _about_its_gradient(function: Any, value: EdgesOnAxis, *args: Any, **kwargs: Any) -> Any:
    axis = value.axis
    if value._shares_gradient_with_rows():
        if function is Tensor.register_hook:
            (hook,) = (*args, *kwargs.values())
            return value.rows.register_hook(lambda gradient: _moved(hook(_moved(gradient, 0, axis)), axis, 0))
        if function is Tensor.retain_grad:
            return value.rows.retain_grad()
        if function in views.getters("grad"):
            return _moved(value.rows.grad, 0, axis)
    if function is Tensor.register_hook or function is Tensor.retain_grad:
        value.data_for("its gradient is watched")
    with no_overrides():
        return function(value, *args, **kwargs)


def _start_backward(function: Any, args: Arguments, kwargs: Keywords) -> Any:
    def gradient_at(value: EdgesOnAxis) -> Any:
        if value._shares_gradient_with_rows():
            return value.rows
        with no_overrides():
            return torch.autograd.graph.get_gradient_edge(value)

    outputs, *rest = args
    outputs = replaced(EdgesOnAxis, lambda value: value._as_plain(function), outputs)
    new_rest, new_kwargs = replaced(EdgesOnAxis, gradient_at, (rest, kwargs))
    gradients = function(outputs, *new_rest, **new_kwargs)
    if function is not torch.autograd.grad:
        return gradients
    return tuple(
        _moved(gradient, 0, value.axis) if isinstance(value, EdgesOnAxis) and asked is value.rows else gradient
        for value, asked, gradient in zip(rest[0], new_rest[0], gradients, strict=True)
    )


def _moved(gradient: Any, source: int, destination: int) -> Any:
    return None if gradient is None else gradient.movedim(source, destination).contiguous()
