"""The deferred tensor: when its expression is inlined into a later one, and when it is computed and stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine import report
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.deferred.expression import DELIBERATE, Expression
from edgefuse.engine.deferred.interception import OnEdges, recorded
from edgefuse.engine.execution import autograd, borrowing, planner
from edgefuse.engine.execution.watching import Watch, gradient_proxy
from edgefuse.engine.indices import OpenEdges
from edgefuse.engine.modes import KERNEL_TYPES, Unsupported, state, why_eager, why_no_kernel_reads
from edgefuse.engine.recording import views
from edgefuse.engine.recording.arguments import Arguments, Keywords, replaced
from edgefuse.engine.recording.scope import Scope
from edgefuse.engine.topology import Topology, is_capturing
from edgefuse.engine.torch_internals import (
    is_composite,
    never_compiled,
    no_dispatch_modes,
    no_func_transforms,
    no_overrides,
    saved_tensor_hooks,
    tensor_without_data,
)

aten = torch.ops.aten


class _NeedsCopy(Exception):
    """A call such as `reshape` has found that it can't make a view."""


class Deferred(OnEdges):
    """A value on the edges that holds an expression and no data, until something needs its data.

    Then it is filled, once, and from there on acts as its buffer. A view of it is a view of that buffer.
    docs/architecture.md has a diagram of these states.
    """

    _expression: Expression | None = None  # until it is filled
    _buffer: Tensor | None = None
    _base_value: Deferred | None = None  # of a view
    _writes = 0  # recorded so far. A view has its base's count when it was made, and is out of date once they differ
    _writable_in: bool | None = (
        None  # of a view: the grad mode in which autograd takes a write to it as one to its base
    )
    _is_new_view = False  # made by the viewing call that is under way
    _was_inlined = False
    _watch: Watch | None = None
    # How autograd saw it when it was made. Anything else means that it has a gradient which we know nothing of.
    _autograd_state: tuple[Any, bool] | None = None

    @staticmethod
    def of(node: Node, scope: Scope) -> Deferred:
        topology = scope.topology
        return _without_data(topology, node.dtype, (topology.num_edges, *node.shape))._stand_for(node, scope, True)

    deferring = of

    def _stand_for(self, node: Node, scope: Scope, is_new: bool) -> Deferred:
        scope.secure_inputs()
        expression = Expression(node, scope)
        if scope.tracks_gradients and node.dtype.is_floating_point and torch.is_grad_enabled():
            autograd.defer(node, scope.bindings, scope.topology, scope.ancestors, self, is_new)
        elif not is_new:
            torch.autograd.graph.increment_version(self)
        self._expression = expression
        self._record_autograd_state()
        borrowing.register(self, expression, self.grad_fn)
        return self

    # Writing to it

    def can_be_overwritten(self, scope: Scope) -> bool:
        if self._why_not_inlined(scope) or (
            self._base_value is not None and self._writable_in != torch.is_grad_enabled()
        ):
            return False
        if self.is_inference() != torch.is_inference_mode_enabled():
            return False
        return torch.is_grad_enabled() or not (self if self._base_value is None else self._base_value).requires_grad

    def overwrite(self, node: Node, scope: Scope) -> Tensor:
        if (node.dtype, node.shape) != (self.dtype, self.shape[1:]):
            raise Unsupported("its result doesn't fit the tensor that it writes to")
        base = self if self._base_value is None else self._base_value
        if base._expression is None or self._expression is None:
            raise Unsupported("another operand needed it stored")
        before, view = base._expression.node, self._expression.node
        after = node if base is self else ir.alias(views.written(before, view, node))
        # Nobody can ask for the gradient at what it and its views were. Kept, they would never be freed.
        for ancestors in (scope.ancestors, *(expression.ancestors for expression in scope.history)):
            for watch in [watch for watch, value in ancestors.items() if value is base or value._base_value is base]:
                del ancestors[watch]
        base._writes += 1
        base._stand_for(after, scope, False)
        if base is not self:
            base._inline(base._expression, scope := Scope(self.topology))
            self._writes, self._expression = base._writes, Expression(views.rebased(view, before, after), scope)
            self._record_autograd_state()
            borrowing.register(self, self._expression)
        return self

    # Its gradient

    def _record_autograd_state(self) -> None:
        """Its present `grad_fn`, or the lack of one, means what its expression does. A later one would not."""
        assert self._expression is not None
        self._autograd_state = self.grad_fn, self.requires_grad
        if self._autograd_state[0] is not None:
            self._watch = Watch(self._expression.node)

    def _has_recorded_autograd_state(self) -> bool:
        is_current = self._base_value is None or self._base_value._writes == self._writes
        return is_current and self._autograd_state == (self.grad_fn, self.requires_grad)

    def watch(self, must_be_whole: bool) -> None:
        if self._watch is None or not self._has_recorded_autograd_state():
            return
        if must_be_whole and self._watch.passed_over:
            raise RuntimeError(
                "a backward pass with create_graph=True has already passed over this deferred edge value; "
                "call .retain_grad() on it before that pass"
            )
        if self._watch.proxy is None:
            self._watch.proxy = gradient_proxy(self)

    # Inlining

    def enter(self, scope: Scope) -> Node | Tensor:
        expression = self._expression  # read first, as another thread may store the value
        if reason := self._why_not_inlined(scope):
            self.data_for(None if reason is DELIBERATE else reason)
            return self
        assert expression is not None
        self._inline(expression, scope)
        return expression.node

    def _inline(self, expression: Expression, scope: Scope) -> None:
        self._was_inlined = True
        scope.bindings |= expression.bindings
        scope.history |= expression.history
        scope.history.add(expression)
        if self._watch:
            ancestors = scope.ancestors
            for watch, ancestor in expression.ancestors.items():
                if watch not in ancestors and ancestor._watch is watch and ancestor._has_recorded_autograd_state():
                    ancestors[watch] = ancestor
            ancestors[self._watch] = self
            scope.tracks_gradients = True

    def _why_not_inlined(self, scope: Scope) -> str | None:
        base = self._base_value
        if self._expression is None or (base is not None and base._expression is None):
            return "its base is stored"
        if self.topology is not scope.topology and not _has_same_edges(self.topology, scope.topology):
            return "it is used on another graph"
        if not self._has_recorded_autograd_state() or (base is not None and not base._has_recorded_autograd_state()):
            is_outdated = base is not None and base._writes != self._writes
            return "its base has been written to" if is_outdated else "its gradient is defined elsewhere"
        if self._watch and self._watch.proxy is not None:
            return "its gradient is watched"
        return self._expression.why_not_inlined(scope)

    # Storing

    def store_if_cheaper(self) -> None:
        """An edge state is computed once, here, and not again by each reduce that reads it and by their gradients."""
        if self._base_value is None and self._expression and self._expression.is_cheaper_stored(self.topology):
            with no_overrides():
                self.data_for(None)

    def store_for_product(self) -> bool:
        if state.borrowed or saved_tensor_hooks() or type(self.topology) is OpenEdges:
            return False
        if not planner.is_in_the_cache(self.nbytes, self.device):
            return False
        if (expression := self._expression) and not expression.is_state_or_costly(self.topology):
            return False
        self.data_for(None)
        return True

    @staticmethod
    def store_edge_state(operands: Sequence[Tensor]) -> None:
        """Plain indexing code doesn't say which values it will use again. So guess, where one meets other rows."""
        values = [x for x in operands if isinstance(x, Deferred) and x._expression and x._base_value is None]
        expressions = {id(x): x._expression for x in values if x._expression}
        if any(own in other.history for own in expressions.values() for other in expressions.values()):
            return
        states = [x for x in values if type(x.topology) is OpenEdges and expressions[id(x)].is_edge_state(x.topology)]
        if len(states) == 1:  # two are the halves of one, as in a gate
            states[0].data_for(None)

    def data_for(self, reason: str | None) -> Tensor:
        if (expression := self._expression) is not None:
            with torch.inference_mode(self.is_inference()), torch.no_grad(), no_dispatch_modes():
                if self._base_value is not None:
                    whole = self._base_value.data_for(reason)
                    self._buffer = whole.as_strided(self.shape, self.stride(), self.storage_offset())
                else:
                    if reason:
                        is_trifle = type(self.topology) is OpenEdges and expression.node.size == 1
                        report.note(
                            "python" if is_trifle else "stored",
                            f"a tensor of shape {tuple(self.shape)} is stored, as {reason}",
                        )
                    with no_func_transforms(), no_overrides():
                        self._buffer = autograd.store(expression.node, expression.bindings, self.topology, self.grad_fn)
            self._expression = None
        assert self._buffer is not None
        return self._buffer

    def as_plain(self, reason: str) -> Tensor:
        self.data_for(reason)
        return aten.alias.default(self)

    def as_result(self) -> Tensor:
        """Stored. It stays itself if something was computed from it, so that its gradient can still be asked for."""
        is_used = self.requires_grad and (self._was_inlined or self._expression is None)
        self.data_for(None)
        return self if is_used else aten.alias.default(self)

    def for_pytorch(self) -> Tensor:
        return self  # so that autograd sees writes to it; its buffer is swapped in below autograd

    @classmethod
    @never_compiled
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        with no_overrides():
            if operator.is_view and isinstance(args[0], Deferred):
                return args[0]._view(operator, args, kwargs)
            if operator.overloadpacket in views.READS_LAYOUT:
                return views.layouts(operator, args, kwargs)
            if state.viewing and operator is aten.clone.default:
                raise _NeedsCopy
            return _on_buffers(operator, args, kwargs, state.fallback or f"{operator} runs in PyTorch")

    # Views

    def viewed(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        if why_eager(self.topology) or kwargs.get("memory_format") not in (None, torch.contiguous_format):
            return function(self, *args, **kwargs)
        state.viewing = True
        try:
            result = function(self, *args, **kwargs)
        except _NeedsCopy:
            result = None
        finally:
            state.viewing = False
        if result is None:
            return recorded(Tensor.clone, [self], {}).viewed(function, args, kwargs)
        for view in result if isinstance(result, tuple) else [result]:
            if isinstance(view, Deferred):
                view._adopt_new_view()
        return result

    def _adopt_new_view(self) -> None:
        """Autograd has seen a view once it is returned, or is viewed again in the same call, as by `m[:, 0, :3]`."""
        if self._is_new_view and self._expression:
            if self.grad_fn is None:
                self._expression.node = ir.detach(self._expression.node)
            self._record_autograd_state()
        self._is_new_view = False

    def _view(self, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
        """A view operator, which autograd has already seen."""
        if is_composite(operator):  # only in inference mode does one reach us whole
            return operator.decompose(*args, **kwargs)
        try:
            return self._recorded_view(operator, args, kwargs)
        except Unsupported as why:
            result = _on_buffers(operator, args, kwargs, state.fallback or f"{operator} runs in PyTorch: {why}")
        return replaced(Tensor, self._wrap_buffer_view, result) if state.viewing else result

    def _recorded_view(self, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
        self._adopt_new_view()
        scope, expression = Scope(self.topology), self._expression
        reason = self._why_not_inlined(scope)
        if reason and (state.viewing or expression is None):
            raise Unsupported(reason)
        assert expression is not None
        results = views.layouts(operator, args, kwargs)
        layouts = results if isinstance(results, list) else [results]
        nodes = views.record_view(operator, expression.node, args, layouts, 1)
        # PyTorch itself aliases tensors, as when it saves them. Autograd hasn't seen those, so none is inlined.
        if not reason:
            self._inline(expression, scope)
        mode = torch.is_grad_enabled()
        is_writable = self._base_value is None or self._writable_in == mode
        is_writable &= not isinstance(results, list) and operator is not aten.detach.default
        wrapped = [self._laid_out_as(layout) for layout in layouts]
        for view, node in zip(wrapped, nodes, strict=True):
            view._expression = Expression(ir.alias(node), scope)
            view._base_value = self if self._base_value is None else self._base_value
            view._is_new_view, view._writes = state.viewing, self._writes
            view._writable_in = mode if is_writable else None
            borrowing.register(view, view._expression)
        return wrapped if isinstance(results, list) else wrapped[0]

    def _wrap_buffer_view(self, view: Tensor) -> Tensor:
        """A view of the buffer. If it has the same rows, later work on it is recorded just as on a recorded view."""
        if view.shape[:1] != self.shape[:1] or why_no_kernel_reads(view):
            return view
        value = self._laid_out_as(view)
        value._buffer = view
        return value

    def _laid_out_as(self, view: Tensor) -> Deferred:
        layout = view.shape, view.stride(), view.storage_offset()
        if self.is_inference() == torch.is_inference_mode_enabled():
            return _without_data(self.topology, view.dtype, *layout)
        with torch.inference_mode(self.is_inference()):
            return _without_data(self.topology, view.dtype, *layout)


KERNEL_TYPES.add(Deferred)


def _has_same_edges(first: Topology, second: Topology) -> bool:
    return not is_capturing(first.device) and first.has_edges_of(second)


def _without_data(topology: Topology, dtype: torch.dtype, *layout: Any) -> Deferred:
    value = tensor_without_data(Deferred, *layout, dtype=dtype, device=topology.device)
    value.topology = topology
    return value


def _on_buffers(operator: Any, args: Arguments, kwargs: Keywords, reason: str) -> Any:
    name = operator.overloadpacket.__name__
    if torch.Tag.inplace_view in operator.tags and isinstance(args[0], Deferred):
        raise RuntimeError(
            f"cannot change the shape of a deferred edge value in place with {name}; use the out-of-place form"
        )
    plain_args, plain_kwargs = replaced(Deferred, lambda value: value.data_for(reason), (args, kwargs))
    result = operator(*plain_args, **plain_kwargs)
    for out in kwargs.values():
        if isinstance(out, Deferred) and out.data_for(reason).shape != out.shape:
            out.data_for(reason).resize_(out.shape)
            raise RuntimeError(f"cannot resize a deferred edge value of shape {tuple(out.shape)} as the out= of {name}")
    return result
