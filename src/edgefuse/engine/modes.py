"""When work is deferred, and when it is left to plain PyTorch."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.backends.devices import why_no_backend
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_checks import why_unsupported
from edgefuse.engine.torch_internals import is_forward_mode_on, is_tracing

KERNEL_DTYPES = frozenset(
    {torch.bool, torch.int8, torch.int16, torch.int32, torch.int64}
    | {torch.float16, torch.bfloat16, torch.float32, torch.float64}
)
PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})
# Ours join these. Other subclasses give their own meaning to operations, which a kernel would pass over.
KERNEL_TYPES: set[type] = set(PLAIN_TYPES)
_TRACING = "PyTorch is tracing or transforming this code"


class Unsupported(Exception):
    """An operation can't be recorded. The message says why."""


class _State(threading.local):
    def __init__(self) -> None:
        self.eager = False
        self.recording: Any = None  # while a `single_step` function is being recorded
        self.tracer: Any = None  # while an `ef.fused` function is being traced
        self.watching: Any = None  # while an accelerated model runs: its `Capture`, or False if it is too small for one
        self.capture: Any = None  # the same `Capture`, but not inside the library's own steps
        self.borrowed: Any = None  # inside `borrowing`
        self.targets: Any = None  # inside `remembering_targets`
        self.reports: tuple[Any, ...] = ()  # inside `explain`
        self.viewing = False  # inside a call that views a deferred value
        self.fallback: str | None = None  # why the operation now running in PyTorch wasn't recorded


state = _State()


@contextlib.contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, before)


@contextlib.contextmanager
def setting_through_backward(name: str, value: Any) -> Iterator[None]:
    """A GPU's backward would run on another thread, which has its own state."""
    with setting(name, value), torch.autograd.set_multithreading_enabled(False):
        yield


def eager() -> contextlib.AbstractContextManager[None]:
    """Run message passing in plain PyTorch on this thread, storing every message. A context manager or decorator.

    Use it to debug a message function, or to compare a fused result with PyTorch's.

    >>> with ef.eager():
    ...     type(ef.source(ef.graph(([0], [1])), torch.ones(2, 4)))
    <class 'torch.Tensor'>
    """
    return setting_through_backward("eager", True)


def why_eager(topology: Topology) -> str | None:
    """Why message passing on that graph runs in plain PyTorch now, or None."""
    if reason := why_nothing_is_recorded():
        return reason
    return why_no_backend(topology.device) if topology.checked or topology.check() else _TRACING


def why_nothing_is_recorded() -> str | None:
    if is_tracing():
        return _TRACING
    if state.eager:
        return "ef.eager() is on"
    return why_unsupported() or ("forward-mode differentiation is on" if is_forward_mode_on() else None)


def why_no_kernel_reads(tensor: Tensor) -> str | None:
    if type(tensor) not in KERNEL_TYPES:
        return f"{type(tensor).__name__} is a tensor subclass"
    if tensor.dtype not in KERNEL_DTYPES:
        return f"kernels don't compute in {tensor.dtype}"
    if tensor.layout is not torch.strided or tensor.is_nested or not (tensor.is_cpu or tensor.is_cuda):
        return f"a {tensor.layout} tensor on {tensor.device} is not a dense one on a CPU or a GPU"
    return "a feature axis is empty" if not tensor.numel() and 0 in tensor.shape[1:] else None
