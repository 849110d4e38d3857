"""The GPU back end: kernels rendered to Triton, for NVIDIA's devices."""

import torch

from edgefuse.engine.backends.gpu.launcher import allocate, launch
from edgefuse.engine.backends.pieces import edges_in_tile
from edgefuse.engine.backends.plain import linear, outer
from edgefuse.engine.compiler.plan import Procedure
from edgefuse.engine.torch_internals import current_cuda_stream, enter_cuda_device, leave_cuda_device

__all__ = ["allocate", "launch", "linear", "outer"]

KERNEL_PRODUCT_LIMIT = 0
PLANS_FOR_THE_GRAPH = False  # a kernel splits hubs by itself, and compiling a second one takes seconds
LEAST_DEFERRED_BYTES = 64 << 20
STORED_BYTES = 0
TILE_BYTES = 2 << 30  # a tile must keep the device busy while Python launches the next
OLDEST_CAPABILITY = (8, 0)


def tile_edges(row_bytes: int) -> int:
    return edges_in_tile(TILE_BYTES, row_bytes)


def link(procedure: Procedure) -> None:
    return None


def why_unavailable(device: torch.device) -> str | None:
    if torch.version.hip:
        return "there is no back end for AMD's GPUs"
    if (capability := torch.cuda.get_device_capability(device)) < OLDEST_CAPABILITY:
        return "Triton needs compute capability {}.{}, and this GPU has {}.{}".format(*OLDEST_CAPABILITY, *capability)
    if not (enter_cuda_device and leave_cuda_device and current_cuda_stream):
        return f"PyTorch {torch.__version__} lacks the calls that launch a kernel on its current stream"
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # builds its bindings, with the host's C compiler
    except Exception as error:
        return f"Triton can't run here ({type(error).__name__}: {error})"
    return None
