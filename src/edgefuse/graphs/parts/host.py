"""What samplers, which run on the CPU, need there: the edges, their weights, a key for random numbers, and threads."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.backends.cpu.threads import Entry, run_on_threads
from edgefuse.engine.topology import Topology

READS_PER_THREAD = 100_000


def on_host(topology: Topology) -> Topology:
    """The edges on the CPU, where sampling runs. Those of another device are copied once."""
    if not topology.check():
        raise InvalidValueError("a graph can't be sampled while PyTorch traces the code, or on the meta device")
    return topology if topology.sources.is_cpu else topology.derived("on host", lambda: topology.to("cpu"))


def as_weights(weights: Tensor) -> ndarray:
    if weights.numel() != len(weights):
        raise InvalidValueError(f"expected one sampling weight for each edge, got shape {tuple(weights.shape)}")
    is_half = weights.is_floating_point() and weights.itemsize < 4
    return (weights.float() if is_half else weights).numpy(force=True).ravel()


def bad_weight(weights: ndarray, edge: int) -> Exception:
    return InvalidValueError(f"edge {edge} has the weight {weights[edge]}; expected a finite number, at least 0")


def draw_key(generator: torch.Generator | None = None) -> int:
    """The one number that a sample takes from PyTorch's generator."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def on_threads(loop: Callable[..., Any], count: int, reads: int, *arguments: Any) -> list[Any]:
    """The results of a compiled `loop(first, last, *arguments)` for parts of `range(count)`.

    They run on PyTorch's threads if their number of `reads` from all over memory repays that.
    """
    threads = min(torch.get_num_threads(), reads // READS_PER_THREAD)
    if threads <= 1:
        return [loop(0, count, *arguments)]
    bounds = [count * part // threads for part in range(threads + 1)]
    parts, results, errors = iter(list(itertools.pairwise(bounds))), [], []

    def work(_: object) -> None:
        try:
            for first, last in parts:
                results.append(loop(first, last, *arguments))
        except BaseException as error:  # it can't pass through the native code that calls this
            errors.append(error)

    run_on_threads(Entry(work), 0, threads)
    if errors:
        raise errors[0]
    return results
