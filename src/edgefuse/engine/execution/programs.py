"""Find the program for an expression, and run its plans."""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from edgefuse.engine import report
from edgefuse.engine.backends import reference, runner
from edgefuse.engine.backends.devices import Linked, backend_for
from edgefuse.engine.backends.failures import CompileError, Overflow
from edgefuse.engine.backends.pieces import has_hub
from edgefuse.engine.backends.target_ranges import run_by_target_range
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Procedure, Run
from edgefuse.engine.compiler.program import Backward, Options, Program
from edgefuse.engine.modes import PLAIN_TYPES, state
from edgefuse.engine.topology import SOURCE, TARGET, Topology
from edgefuse.engine.torch_internals import below_autograd, no_torch_function

T = TypeVar("T")

PROGRAMS = 512  # each takes some 180 kB, and a large model needs under a hundred
_GIVEN_AS_THEY_ARE = PLAIN_TYPES | {type(None), bool, int, float}
MASKED_EDGES = 32_768  # on fewer, masking nodes without edges costs less than looking for any
DENSE_DEGREE = 32
DENSE_EDGES = 250_000  # below this, one more launch costs more than it saves


class Formula:
    """`roots` as a function of their `leaves`. Formulas of the same structure are equal, and share a program."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.roots = roots
        self._key, self.leaves = ir.signature(roots)
        self._hash = hash(self._key)
        # Weakly, as far more formulas are remembered than programs may be.
        self._programs = weakref.WeakValueDictionary[Hashable, Program]()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        return self._key == other._key

    @functools.cached_property
    def _has_products(self) -> bool:
        return any(node.op == "linear" for node in ir.walk(self.roots))

    def program(self, wanted: tuple[bool, ...], topology: Topology, literal: bool = False) -> Program:
        """The program that gives gradients to the `wanted` leaves. Its own leaves match ours by position."""
        backend, edges = backend_for(topology.device), topology.num_edges
        limit, may_look = backend.KERNEL_PRODUCT_LIMIT, backend.PLANS_FOR_THE_GRAPH
        dense = edges >= DENSE_EDGES and may_look and _is_dense(topology)
        rest = literal, edges >= MASKED_EDGES and may_look and self._has_products and _has_no_isolated_node(topology)
        program = self.planned(wanted, (limit, dense, False, *rest))
        stored_bytes = program.product_bytes * edges + program.wide_row_bytes * topology.num_targets
        can_store = program.product_bytes or program.wide_row_bytes
        if can_store and stored_bytes < backend.STORED_BYTES and not has_hub(topology):
            return self.planned(wanted, (limit, dense, True, *rest))
        return program

    def planned(self, wanted: tuple[bool, ...], options: tuple[Any, ...]) -> Program:
        """`options` has the fields of `Options`."""
        key = wanted, options
        return self._programs.get(key) or self._programs.setdefault(key, _program(self, wanted, options))


def _is_dense(topology: Topology) -> bool:
    return topology.num_edges >= DENSE_DEGREE * max(topology.num_sources, topology.num_targets)


def _has_no_isolated_node(topology: Topology) -> bool:
    return topology.derived("none isolated", lambda: all(topology.degrees(side).all() for side in (SOURCE, TARGET)))


@functools.lru_cache(PROGRAMS)
def _program(formula: Formula, wanted: tuple[bool, ...], options: tuple[Any, ...]) -> Program:
    return Program(formula.leaves, formula.roots, wanted, Options(*options))


def run_forward(program: Program, values: Sequence[Any], topology: Topology) -> list[Tensor]:
    """A program's outputs and residuals, given a value for each leaf. PyTorch runs it if kernels can't."""
    if not program.why_not_compiled:
        try:
            return run(program, None, values, topology)
        except CompileError:
            pass
    report.note("eager", program.why_not_compiled or "")
    with no_torch_function():
        buffers = dict(zip(program.leaves, _with_data(values), strict=False))
        with below_autograd():
            return reference.results(program.plan(None, False).outputs, buffers, topology)


def run(program: Program, backward: Backward | None, values: Sequence[Any], topology: Topology) -> list[Tensor]:
    """Run a program's forward, or a backward, in kernels. `values` are for `program.inputs`; autograd sees none of it.

    It raises `Overflow` if the program may overflow where its expression doesn't, and a result is not finite.
    """
    try:
        with no_torch_function():
            values = _with_data(values)
            is_whole = is_ordinary(topology) and not _targets_in_a_range(program, topology)
            linked = is_whole and _linked(program, backward, topology.device)
            results = linked(values, (topology,), False) if linked else None
            if results is None:
                results = _run_stages(program, backward, dict(zip(program.inputs, values, strict=False)), topology)
    except CompileError as error:
        program.why_not_compiled = str(error)
        raise
    if state.reports:
        plan = runner.suitable_plan(functools.partial(program.plan, backward), topology)
        report.note_plans("backward" if backward else "forward", [plan])
    return results


def is_ordinary(topology: Topology) -> bool:
    """Whether no plan cuts its edges into pieces, and the ids have their usual type."""
    return topology.sources.dtype is torch.int32 and not runner.may_cut(topology)


def _targets_in_a_range(program: Program, topology: Topology) -> int:
    """How many the program takes at a time, or 0 if it takes all at once."""
    size = backend_for(topology.device).tile_edges(program.wide_row_bytes) if program.goes_by_range else 0
    return size if size < topology.num_targets else 0


@functools.lru_cache(PROGRAMS // 2)
def _linked(program: Program, backward: Backward | None, device: torch.device) -> Linked | None:
    plan, inputs = program.plan(backward, False), range(len(program.inputs))
    outputs = range(len(inputs), len(inputs) + len(plan.outputs))
    step = Run(plan, 0, dict(zip(program.inputs, inputs, strict=True)), outputs, program.count_checked(backward))
    return backend_for(device).link(Procedure([step], inputs, outputs))


def _run_stages(
    program: Program, backward: Backward | None, buffers: dict[Node, Any], topology: Topology
) -> list[Tensor]:
    plan_on = functools.partial(runner.suitable_plan, functools.partial(program.plan, backward))
    with below_autograd():
        if size := _targets_in_a_range(program, topology):
            results = run_by_target_range(plan_on, buffers, topology, size)
        else:
            results = runner.run(plan_on(topology), buffers, topology)
    if (checked := program.count_checked(backward)) and has_overflowed(results[:checked]):
        raise Overflow
    return results


def unless_overflow(attempt: Callable[[bool], T]) -> T:
    """`attempt(literal=False)` or, if that raises `Overflow`, the same with the sums in the order as written."""
    try:
        return attempt(False)
    except Overflow:
        pass
    return attempt(True)


def has_overflowed(results: Iterable[Tensor]) -> bool:
    """Whether any holds an infinity or a NaN. On a GPU, looking would make the host wait, so the answer is no."""
    with no_torch_function(), below_autograd():
        floats = [x.float() if x.dtype is torch.float16 else x for x in results if x.is_cpu and x.is_floating_point()]
        return not all(math.isfinite(x.sum().item()) for x in floats)  # a sum is the quickest look at them all


def _with_data(values: Sequence[Any]) -> list[Any]:
    return [x.data_for("a kernel reads it") if type(x) not in _GIVEN_AS_THEY_ARE else x for x in values]
