"""Time, peak memory and agreement of several ways to compute one thing."""

import statistics
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor
from torch.profiler import profile

from edgefuse.engine.backends.cpu import memory, routine

OURS = "ours"
TOLERANCE = 5e-3  # on relative error; rounding alone can move a ReLU's kink or a maximum's winner
TURN_SECONDS = 0.02  # a contender repeats its step for this long before the next one has its turn
CELL_SECONDS = 1.0
MIN_ROUNDS, MAX_ROUNDS = 3, 9
OUT_OF_THE_RACE = 2.0  # a slow peer this many times behind the fastest peer is timed only once


@dataclass
class Step:
    """A forward pass, and the backward pass to `inputs`."""

    forward: Callable[[], Tensor | tuple[Tensor, ...]]
    inputs: Sequence[Tensor]
    _cotangents: list[Tensor] = field(default_factory=list, init=False)

    def _outputs(self) -> tuple[Tensor, ...]:
        result = self.forward()
        outputs = result if isinstance(result, tuple) else (result,)
        for output in outputs:
            output.data_ptr()  # a deferred output must be computed like any other
        return outputs

    def __call__(self) -> tuple[Tensor, ...]:
        outputs = self._outputs()
        if not self._cotangents:
            generator = torch.Generator(outputs[0].device).manual_seed(0)
            self._cotangents.extend(y.new_empty(y.shape).normal_(generator=generator) for y in outputs)
        return *outputs, *torch.autograd.grad(outputs, self._variables, self._cotangents)

    def __post_init__(self) -> None:
        self._variables = [tensor for tensor in self.inputs if tensor.requires_grad]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    error: float  # relative to the first contender's values and gradients

    @property
    def agrees(self) -> bool:
        return self.error <= TOLERANCE


def compare(steps: Mapping[str, Step], captured: bool = False) -> tuple[dict[str, Measurement], dict[str, str]]:
    """The measurements, and why some contenders have none. Steps that are `captured` are timed as CUDA graphs."""
    errors, failures = _errors(steps)  # also compiles and fills caches
    peaks = {name: peak_bytes(steps[name]) for name in errors}
    timed: dict[str, Callable[[], object]] = {}
    for name in errors:
        if captured and _waits_for_the_device(steps[name]):
            failures[name] = "can't be captured"
        else:
            timed[name] = _as_cuda_graph(steps[name]) if captured else steps[name]
    seconds = interleaved_seconds(timed)
    return {name: Measurement(seconds[name], peaks[name], errors[name]) for name in timed}, failures


def _waits_for_the_device(step: Step) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _as_cuda_graph(step: Step) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def seconds_of(step: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    step()
    wait()
    return time.perf_counter() - start


def peak_bytes(step: Step) -> int:
    """The most that PyTorch's allocator holds during a step, results included, beyond what it held before."""
    if step.inputs[0].is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    # Or blocks kept from earlier steps would go uncounted. Sorted edges stay, as they do for the peers.
    memory._kept.clear()
    routine._release_scratch()
    with profile(profile_memory=True) as recording:
        step()
    assert recording.profiler is not None
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))


def results_of(step: Step) -> list[Tensor] | str:
    """Its values and gradients, or why there are none. One contender's failure must not end a whole run."""
    try:
        return [(tensor.values() if tensor.is_sparse_csr else tensor).detach() for tensor in step()]
    except torch.OutOfMemoryError:
        return "out of memory"
    except Exception as error:
        traceback.print_exc()
        return f"FAILS with {type(error).__name__}"


def _errors(steps: Mapping[str, Step]) -> tuple[dict[str, float], dict[str, str]]:
    errors: dict[str, float] = {}
    failures: dict[str, str] = {}
    expected: list[Tensor] = []
    for name, step in steps.items():
        if isinstance(found := results_of(step), str):
            failures[name] = found
        else:
            expected = expected or found
            errors[name] = relative_error(found, expected)
    return errors, failures


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    sizes = torch.stack([tensor.float().norm() for tensor in expected])
    gaps = torch.stack([(a.flatten() - b.flatten()).float().norm() for a, b in zip(found, expected, strict=True)])
    # A gradient that is zero on paper, such as that of a bias under a softmax, holds only rounding noise.
    return float((gaps / sizes.clamp(min=1e-3 * sizes.max())).max())


def interleaved_seconds(steps: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Median times, from taking turns so that a change in the machine's speed hits everyone."""
    samples: dict[str, list[float]] = {name: [] for name in steps}
    racing = list(steps)
    deadline = time.perf_counter() + CELL_SECONDS
    for finished in range(1, MAX_ROUNDS + 1):
        for name in racing:
            turn_ends = time.perf_counter() + TURN_SECONDS
            while time.perf_counter() < turn_ends:
                samples[name].append(seconds_of(steps[name]))
        if finished >= MIN_ROUNDS and time.perf_counter() > deadline:
            break
        fastest_peer = min((min(samples[name]) for name in steps if name != OURS), default=0.0)
        limit = max(OUT_OF_THE_RACE * fastest_peer, 5 * TURN_SECONDS)
        racing = [name for name in racing if name == OURS or min(samples[name]) < limit]
    return {name: statistics.median(times) for name, times in samples.items()}
