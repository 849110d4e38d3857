"""Every private name of PyTorch's that edgefuse uses, under a name that says what it is for.

A newer PyTorch may lack any of them. Then edgefuse still imports, `missing` lists the name, and message passing runs in
plain PyTorch. Those that are needed even then have a safe substitute. `torch_checks` tests the ones that are there.

Nothing here imports `torch._dynamo`, which takes over a second, until it is already at work.
"""

import contextlib
import ctypes
import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, UntypedStorage, nn
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])

missing: list[str] = []


def _optional(path: str) -> Any:
    """The object at `module:attribute`, or None."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return None


def _required(path: str, substitute: Any = None) -> Any:
    found = _optional(path)
    if found is None:
        missing.append(path.replace(":", "."))
    return substitute if found is None else found


def _never(*args: Any) -> bool:
    return False


# Context managers that switch one layer of PyTorch's dispatch off or on

no_overrides = _required("torch:_C.DisableTorchFunctionSubclass", contextlib.nullcontext)
no_torch_function = _required("torch:_C.DisableTorchFunction", contextlib.nullcontext)
with_torch_function = _required("torch:_C._EnableTorchFunction")
no_torch_dispatch = _required("torch:_C._DisableTorchDispatch")
_no_dispatch_modes = _required("torch.utils._python_dispatch:_disable_current_modes", contextlib.nullcontext)
no_func_transforms = _required("torch:_C._DisableFuncTorch")
no_autocast = _required("torch:_C._DisableAutocast")
below_autograd = _required("torch:_C._AutoDispatchBelowADInplaceOrView")

_count_function_modes = _required("torch:_C._len_torch_function_stack")
_function_mode_at = _required("torch:_C._get_function_stack_at")
are_overrides_on = _required("torch:_C._is_torch_function_enabled")


def as_overrides_see_it(namespace: Any, name: str) -> Any:
    """A function of PyTorch's, even if a library has put a wrapper in its place, as PyG does with `index_select`."""
    function = getattr(namespace, name)
    is_replaced = namespace is torch and not f"{function.__module__}.".startswith("torch.")
    return getattr(_optional("torch:_C._VariableFunctions"), name, function) if is_replaced else function


def is_innermost(mode: torch.overrides.TorchFunctionMode) -> bool:
    count = _count_function_modes()
    return count > 0 and _function_mode_at(count - 1) is mode


def around_scripted_functions(prefers_python: Callable[[tuple[Any, ...]], bool]) -> None:
    """Have each function of `torch.jit.script` run as the Python that it came from, if its arguments ask for that."""
    scripted: Any = torch.jit.ScriptFunction.__call__

    @functools.wraps(scripted)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if prefers_python((*args, *kwargs.values())) and (python := vars(self).get("_torchdynamo_inline")):
            return python(*args, **kwargs)
        return scripted(self, *args, **kwargs)

    torch.jit.ScriptFunction.__call__ = call  # type: ignore[method-assign, assignment]


# The modes that the running code is in

_count_dispatch_modes = _required("torch:_C._len_torch_dispatch_stack", _never)
_is_transformed = _required("torch:_C._are_functorch_transforms_active", _never)
_jit_tracing_state = _required("torch:_C._get_tracing_state", _never)
_tracks_tangents = _required("torch:_C._is_fwd_grad_enabled")
_top_saved_tensor_hooks = _required("torch:_C._autograd._top_saved_tensors_default_hooks")
_required("torch.autograd.forward_ad:_current_level")
is_any_autocast_enabled = _required("torch:_C._is_any_autocast_enabled")


def is_tracing() -> bool:
    """Whether PyTorch is tracing or transforming the running code, so that tensors may hold no plain values."""
    return (
        torch.compiler.is_compiling() or _count_dispatch_modes() > 0 or _is_transformed() or bool(_jit_tracing_state())
    )


def no_dispatch_modes() -> contextlib.AbstractContextManager[Any]:
    """Its first use imports much of PyTorch, so it is entered only where there may be a mode."""
    return _no_dispatch_modes() if is_tracing() else contextlib.nullcontext()


def is_forward_mode_on() -> bool:
    return forward_ad._current_level >= 0


def is_inside_custom_function() -> bool:
    """Unlike `no_grad`, the forward of an `autograd.Function` turns forward-mode differentiation off as well."""
    return not _tracks_tangents() and not torch.is_inference_mode_enabled()


def saved_tensor_hooks() -> Any:
    """Which checkpointed or offloaded region, if any, this code runs in."""
    return _top_saved_tensor_hooks(False)


# Tensors

_make_wrapper = _required("torch:Tensor._make_wrapper_subclass")
_refuse_data_ptr = _required("torch:_C._set_throw_on_mutable_data_ptr")
_is_batched = _required("torch:_C._functorch.is_legacy_batchedtensor")
_is_symbolic_zero = _required("torch:Tensor._is_zerotensor")
_version = _required("torch:Tensor._version")
_parse_to = _required("torch:_C._nn._parse_to")
_will_execute = _optional("torch:_C._will_engine_execute_node")
keeps_graph = _required("torch:_C._autograd._get_current_graph_task_keep_graph")  # whether this backward may run again
_assert_async = _optional("torch:_assert_async")
_storage_use_count = _optional("torch:_C._storage_Use_Count")


def tensor_without_data(subclass: type[Tensor], *layout: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """`layout` is a shape, and perhaps strides and an offset. Asking for its address is an error, not a crash."""
    tensor = _make_wrapper(subclass, *layout, dtype=dtype, device=device)
    _refuse_data_ptr(tensor)
    return tensor


def is_batched_or_symbolic(gradient: Tensor) -> bool:
    """As `jacobian(vectorize=True)` passes gradients. Such a tensor has no plain memory."""
    return _is_batched(gradient) or _is_symbolic_zero(gradient)


def version_of(tensor: Tensor) -> int:
    """A count that each write in place raises."""
    return tensor._version


def parse_to(*args: Any, **kwargs: Any) -> tuple[torch.device | None, torch.dtype | None, torch.memory_format | None]:
    """The device, dtype and memory format that the arguments of `Tensor.to` ask for."""
    device, dtype, _, memory_format = _parse_to(*args, **kwargs)
    return device, dtype, memory_format


def assert_async(condition: Tensor, message: str) -> None:
    """Raise unless a scalar is true, if possible without waiting for a GPU."""
    if _assert_async:
        _assert_async(condition, message)
    elif not condition:
        raise RuntimeError(message)


def count_storage_users(storage: UntypedStorage) -> int:
    """How many references PyTorch's C++ holds to it: one for each tensor."""
    return _storage_use_count(storage._cdata)


# Operators

_COMPOSITE = _required("torch:_C.DispatchKey.CompositeImplicitAutograd")
_SUBCLASSES_ONLY = _required("torch:_C.DispatchKey.PythonTLSSnapshot")
_MAY_SHARE_DATA = _required("torch:ops.aten._has_compatible_shallow_copy_type.default")
_has_kernel = _required("torch:_C._dispatch_has_kernel_for_dispatch_key", _never)
UNSAFE_VIEW = _optional("torch:ops.aten._unsafe_view.default")
_aten = torch.library.Library("aten", "IMPL")


@functools.cache
def is_composite(operator: Any) -> bool:
    """Whether an ATen operator is made of others."""
    return operator.has_kernel_for_dispatch_key(_COMPOSITE)


def is_autocast_on_cuda(name: str) -> bool:
    """Whether CUDA's autocast has a rule for the ATen operator of that name."""
    return _has_kernel(f"aten::{name}", "AutocastCUDA")


def before_data_assignment(check: Callable[[Tensor], None]) -> None:
    """Call `check(value)` on `tensor.data = value`, if either is a tensor subclass.

    That assignment reaches no override. But it first asks an operator whether the two tensors are compatible, and that
    operator can be given a kernel which runs only when a subclass or a dispatch mode is involved.
    """

    def is_compatible(keys: Any, tensor: Tensor, value: Tensor) -> bool:
        check(value)
        with no_torch_function():
            return _MAY_SHARE_DATA.redispatch(keys.remove(_SUBCLASSES_ONLY), tensor, value)

    if not missing:
        _aten.impl(_MAY_SHARE_DATA, is_compatible, _SUBCLASSES_ONLY.name, with_keyset=True)


# Autograd and modules

_required("torch:_C._FunctionBase._raw_saved_tensors")
_required("torch.autograd:Function._backward_cls")


def direct_apply(function: Any) -> Callable[..., Any]:
    """`function.apply`, without the Python that PyTorch wraps around it and its `backward` for `torch.func`."""
    if missing:
        return function.apply
    function._backward_cls.apply = function.backward
    return super(torch.autograd.Function, function).apply


def will_use_gradients(nodes: Sequence[Any]) -> list[bool]:
    """Whether the running backward pass may need the gradients that go to these nodes of autograd."""
    answers, raised = [True] * len(nodes), 0
    for position, node in enumerate(nodes):
        try:
            answers[position] = _will_execute(node)
        except (RuntimeError, TypeError):  # for a leaf that `autograd.grad` was asked about
            if (raised := raised + 1) > 1:  # that takes 20 µs, and if it asks for several it asks for the weights
                break
    return answers


def stop_checking_saved_tensor(node: Any, position: int) -> None:
    """Let a write to a tensor that a custom function has saved pass, as autograd does for any that has hooks."""
    node._raw_saved_tensors[position].register_hooks(Tensor.detach, Tensor.detach)


def replace_saved_tensors(ctx: Any, replacements: list[Tensor | None]) -> None:
    """Have backward read these in place of the tensors that it saved. None keeps the saved one."""
    for slot, replacement in zip(ctx._raw_saved_tensors, replacements, strict=True):
        if replacement is not None:
            slot.register_hooks(lambda _, replacement=replacement: replacement, lambda packed: packed)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module may run a hook, of its own or of all modules."""
    everywhere = nn.modules.module
    try:
        return bool(
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or everywhere._global_forward_hooks
            or everywhere._global_forward_pre_hooks
            or everywhere._global_backward_hooks
            or everywhere._global_backward_pre_hooks
        )
    except AttributeError:
        return True


# torch.compile

_set_frame_strategy = _required("torch:_C._dynamo.eval_frame.set_code_exec_strategy")
_FrameStrategy = _required("torch:_C._dynamo.eval_frame._FrameExecStrategy")
_SKIP_FRAME = _required("torch:_C._dynamo.eval_frame._FrameAction.SKIP")


def never_compiled(function: Function) -> Function:
    """Hide a function, and all that it calls, from `torch.compile`. This costs nothing per call."""
    if not missing:
        try:
            _set_frame_strategy(function.__code__, _FrameStrategy(_SKIP_FRAME, _SKIP_FRAME))
            function._torchdynamo_disable = True  # type: ignore[attr-defined]
        except TypeError:
            missing.append("set_code_exec_strategy with the arguments that it used to take")
    return function


def constant_when_compiled(function: Function) -> Function:
    """Have `torch.compile` run a function, not trace it, and compile again for other objects as its arguments."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def needs_whole_graph() -> bool:
    """Whether the `torch.compile` or `torch.export` that is now tracing allows no break in its graph."""
    try:
        from torch._dynamo.symbolic_convert import InstructionTranslator
        from torch._dynamo.utils import _get_error_on_graph_break

        tracer = InstructionTranslator.current_tx()
        return bool(tracer.one_graph or tracer.export or _get_error_on_graph_break())
    except (ImportError, AttributeError):
        return True


# Threads and streams


def openmp_parallel() -> Any:
    """`GOMP_parallel` of the OpenMP runtime that PyTorch is linked with, or None."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@functools.cache
def openmp_thread_number() -> int | None:
    """The address of that runtime's `omp_get_thread_num`, or None."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "omp_get_thread_num", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


# Each takes a device's index, and is much quicker than its public form. A build without CUDA lacks them.
enter_cuda_device = _optional("torch:cuda._exchange_device")
leave_cuda_device = _optional("torch:cuda._maybe_exchange_device")
current_cuda_stream = _optional("torch:_C._cuda_getCurrentRawStream")
