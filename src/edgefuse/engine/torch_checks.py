"""What edgefuse assumes of PyTorch's private names. It is checked once, before anything is recorded."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine import torch_internals as internals


@functools.cache
def why_unsupported() -> str | None:
    """Why nothing can be deferred on this PyTorch, or None if all is as expected."""
    if internals.missing:
        return f"PyTorch {torch.__version__} has no {internals.missing[0]}"
    with ThreadPoolExecutor(1) as thread:  # which is in none of the caller's modes, such as `no_grad`
        broken = thread.submit(_first_broken).result()
    return broken and f"on PyTorch {torch.__version__} it doesn't hold that {broken.__name__.replace('_', ' ')}"


def _first_broken() -> Callable[[], bool] | None:
    for assumption in ASSUMPTIONS:
        with contextlib.suppress(Exception):
            if assumption():
                continue
        return assumption
    return None


class _Saves(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.was_noticed = internals.is_inside_custom_function()
        ctx.save_for_backward(x)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0]


class _Probe(Tensor):
    """Answers each call with the name of the override that it reached."""

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        return "function"

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        raise LookupError("dispatch")


def _probe() -> Tensor:
    return internals.tensor_without_data(_Probe, (2, 3), dtype=torch.int16, device=torch.device("cpu"))


def _raises(error: type[Exception], call: Callable[[], object]) -> bool:
    with contextlib.suppress(error):
        call()
        return False
    return True


def a_tensor_without_data_refuses_its_address() -> bool:
    with internals.no_overrides():
        probe = _probe()
        return (probe.shape, probe.dtype) == ((2, 3), torch.int16) and _raises(RuntimeError, probe.data_ptr)


def overrides_can_be_switched_off_and_on() -> bool:
    probe: Any = _probe()
    with internals.no_overrides():
        with internals.with_torch_function():
            is_back_on = probe.dim() == "function"
        is_off = probe.dim() == 2
    with internals.no_torch_function():
        is_dispatched = _raises(LookupError, probe.t)
        with internals.no_torch_dispatch(), internals.no_dispatch_modes(), internals.no_func_transforms():
            return is_back_on and is_off and is_dispatched and probe.t().shape == (3, 2)


def autograd_and_autocast_can_be_switched_off() -> bool:
    x, was_on = torch.ones(1, 1, requires_grad=True), internals.is_any_autocast_enabled()
    with torch.autocast("cpu"), internals.below_autograd():
        is_on = internals.is_any_autocast_enabled()
        with internals.no_autocast():
            product = x @ x
    return is_on and not was_on and product.dtype == x.dtype and not product.requires_grad


def a_write_raises_a_tensors_version() -> bool:
    x = torch.ones(2)
    before = internals.version_of(x)
    x[0] = 2
    return internals.version_of(x) > before


def a_saved_tensor_can_go_unchecked_and_still_show_a_write() -> bool:
    x = torch.ones(1, requires_grad=True).clone()
    result, before = _Saves.apply(x), internals.version_of(x)
    internals.stop_checking_saved_tensor(result.grad_fn, 0)
    x.add_(1)
    return internals.version_of(result.grad_fn.saved_tensors[0]) > before


def a_gradient_that_was_asked_for_counts_as_used() -> bool:
    leaf = torch.ones(1, requires_grad=True)
    inner, answers = leaf.clone(), list[bool]()
    result: Any = leaf * inner
    nodes = [node for node, _ in result.grad_fn.next_functions]
    result.register_hook(lambda _: answers.extend(internals.will_use_gradients(nodes)))
    torch.autograd.grad(result, leaf, retain_graph=True)
    torch.autograd.grad(result, inner)
    return answers[0] and answers[1] and answers[3]


def checkpoints_can_be_told_apart() -> bool:
    outside = internals.saved_tensor_hooks()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        return internals.saved_tensor_hooks() == internals.saved_tensor_hooks() != outside


def a_custom_function_can_be_noticed_and_its_saved_tensors_replaced() -> bool:
    result = internals.direct_apply(_Saves)(torch.ones(1, requires_grad=True))
    internals.replace_saved_tensors(result.grad_fn, [torch.full((1,), 5.0)])
    is_noticed = result.grad_fn.was_noticed and not internals.is_inside_custom_function()
    return is_noticed and result.grad_fn.apply(torch.ones(1)).item() == 5


def calls_and_operators_can_be_inspected() -> bool:
    aten = torch.ops.aten
    return (
        internals.parse_to("cpu", torch.int8) == (torch.device("cpu"), torch.int8, None)
        and internals.is_composite(aten.reshape.default)
        and not internals.is_composite(aten.view.default)
        and not internals.is_batched_or_symbolic(torch.ones(1))
        and isinstance(internals.is_forward_mode_on(), bool)
    )


ASSUMPTIONS = [
    a_tensor_without_data_refuses_its_address,
    overrides_can_be_switched_off_and_on,
    autograd_and_autocast_can_be_switched_off,
    a_write_raises_a_tensors_version,
    a_saved_tensor_can_go_unchecked_and_still_show_a_write,
    a_gradient_that_was_asked_for_counts_as_used,
    checkpoints_can_be_told_apart,
    a_custom_function_can_be_noticed_and_its_saved_tensors_replaced,
    calls_and_operators_can_be_inspected,
]
