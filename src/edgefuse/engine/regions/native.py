"""A region planned for small graphs: forward and backward are each one procedure, which a back end links."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from edgefuse.engine import report
from edgefuse.engine.backends.devices import Backend, Linked
from edgefuse.engine.backends.failures import CompileError
from edgefuse.engine.backends.pieces import HUB_DEGREE
from edgefuse.engine.compiler.plan import Add, Procedure, Run
from edgefuse.engine.compiler.program import Backward, Program
from edgefuse.engine.execution import autograd, distinct_rows, programs
from edgefuse.engine.modes import state
from edgefuse.engine.regions.cutting import cut_at_products
from edgefuse.engine.regions.steps import Apply, Step, in_reverse, likes_of, live_steps, reads, renumbered, writes
from edgefuse.engine.topology import Topology

Flags = tuple[bool, ...]


class NotNative(Exception):
    """This call must run step by step."""


class Request(NamedTuple):
    """Of a backward pass: the outputs whose cotangents are given, and the inputs whose gradients are asked for."""

    given: Flags
    asked: Flags


class _Pass(NamedTuple):
    """Forward, or backward with the inputs whose gradients it gives."""

    linked: Linked | None
    procedure: Procedure
    served: Sequence[int]


class NativePlan:
    """Steps from as many inputs as `wanted` has flags, to `outputs`. The flags say which inputs need gradients.

    Backward gets the `saved_numbers` and `saved_tensors` among the inputs, the `saved_outputs`, and one tensor with all
    else that it needs, which forward gives after its outputs. The `spare_tensors` are the positions of those saved
    tensors that only `gradient_steps` read.
    """

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int], wanted: Flags, backend: Backend) -> None:
        self.count, self._steps, self._outputs, self._backend = len(wanted), steps, outputs, backend
        self._wanted, self._active = wanted, set(itertools.compress(range(self.count), wanted))
        self._applies = {position: step for position, step in enumerate(steps) if isinstance(step, Apply)}
        self._programs: dict[int, Program] = {}
        for position, step in enumerate(steps):
            if isinstance(step, Apply):
                program = self._programs[position] = self._program(step, literal=False)
                self._active.update(itertools.compress(step.outputs, program.differentiable))
            elif self._active.intersection(step.terms):
                self._active.add(step.total)
        self.differentiable = [value in self._active for value in outputs]
        self.has_backward = any(self.differentiable)
        self.backward_may_overflow = any(program.backward_may_overflow for program in self._programs.values())
        new_values = itertools.count(1 + max(self.count, *(value for step in steps for value in writes(step))))
        self._residuals = {at: [next(new_values) for _ in program.residuals] for at, program in self._programs.items()}
        self._cotangents = [next(new_values) for _ in outputs]
        self._choose_what_to_save()
        self._limits = self._limits_of_topologies()
        self._passes: dict[Request | None, _Pass] = {}

    def suits(self, topologies: Sequence[Topology]) -> bool:
        for number, most_edges, most_targets in self._limits:
            topology = topologies[number]
            if topology.num_edges >= most_edges or topology.num_targets >= most_targets:
                return False
            is_plainly_small = topology.num_edges < HUB_DEGREE > topology.num_sources + topology.num_targets
            if not (is_plainly_small or programs.is_ordinary(topology)):
                return False
        return True

    def run(self, request: Request | None, values: Sequence[Any], topologies: Sequence[Topology]) -> list[Tensor]:
        """Forward, or else backward. It raises `NotNative` or `Overflow`."""
        linked, procedure, _ = self._passes.get(request) or self._link(request)
        results = linked(values, topologies, request is not None) if linked else None
        if results is None:
            raise NotNative
        if state.reports:
            plans = [step.plan for step in procedure.steps if isinstance(step, Run)]
            report.note_plans("forward" if request is None else "backward", plans)
        return results

    def cut_for_second_derivatives(self) -> "NativePlan":
        """The same outputs, and then every value between its steps, which are cut at their products."""
        reordered = [self._steps[at] for at, program in self._programs.items() if program.forward_may_overflow]
        steps = cut_at_products(self._steps, whole=reordered)
        between = [value for step in steps for value in writes(step) if value not in self._outputs]
        plan = NativePlan(steps, [*self._outputs, *between], self._wanted, self._backend)
        plan._limits += self._limits  # where the uncut steps would recompute their products, these must not store them
        return plan

    def served(self, request: Request) -> Sequence[int]:
        """The inputs whose gradients a backward that has run gives."""
        return self._passes[request].served

    def gradient_steps(self, given: Flags, literal: bool) -> tuple[list[Step], dict[int, int]]:
        """Steps from the inputs, the cotangents and the saved outputs to each input's gradient, with derivatives."""
        new_values = itertools.count(self._cotangents[-1] + 1)

        def differentiate(position: int, cotangents: list[int | None]) -> tuple[Apply, dict[int, int]]:
            step = self._applies[position]
            program = self._program(step, literal)
            served, formula = autograd.gradient_formula(program, _flags(cotangents))
            values: dict[Any, Any] = dict(zip(program.inputs, (*step.inputs, *cotangents), strict=False))
            gradients = dict(zip(served, new_values, strict=False))
            return Apply(
                formula, step.topology, [values[leaf] for leaf in formula.leaves], [*gradients.values()]
            ), gradients

        passed = self._passed_to_backward()
        positions = {value: position for position, value in enumerate(passed)}

        def written_as(value: int) -> int:
            return value + len(passed)

        def read_as(value: int) -> int:
            return positions.get(value, written_as(value))

        backward, gradients = in_reverse(self._steps, self._given(given), self._active, differentiate, new_values)
        steps = [renumbered(step, read_as, written_as) for step in (*self._steps, *backward)]
        return steps, {value: read_as(gradient) for value, gradient in gradients.items()}

    def _program(self, step: Apply, literal: bool) -> Program:
        wanted = tuple([value in self._active for value in step.inputs])
        return step.formula.planned(wanted, (self._backend.KERNEL_PRODUCT_LIMIT, False, True, literal))

    def _choose_what_to_save(self) -> None:
        likes, needed, read = likes_of(self._steps), set[int](), set[int]()
        for position, step in self._applies.items():
            program, residuals = self._programs[position], self._residuals[position]
            likes |= {value: (node, step.topology) for value, node in zip(residuals, program.residuals, strict=True)}
            if self.has_backward and any(program.differentiable):
                needed.update(map(step.inputs.__getitem__, program.needed), residuals)
                read.update(step.inputs[leaf] for leaf in program.needed if leaf not in program.spare)
        # A second derivative computes the other values again, from the inputs.
        inputs = needed.union(*map(reads, live_steps(self._steps, needed))).intersection(range(self.count))
        self.saved_numbers = sorted(value for value in inputs if likes[value][0].op == "number")
        self.saved_tensors = sorted(inputs.difference(self.saved_numbers))
        self.spare_tensors = [at for at, value in enumerate(self.saved_tensors) if value not in read]
        self.saved_outputs = [position for position, value in enumerate(self._outputs) if value in needed]
        self._saved = {value: likes[value] for value in sorted(needed.difference(inputs, self._outputs))}

    def _limits_of_topologies(self) -> list[tuple[int, float, float]]:
        """For each, the edges and the targets from which on a step is better planned for its own graph."""
        most_edges: dict[int, float] = defaultdict(lambda: programs.DENSE_EDGES)
        most_targets: dict[int, float] = defaultdict(lambda: math.inf)
        for position, step in self._applies.items():
            program = self._programs[position]
            tabulated = distinct_rows.fewest_edges(step.formula, [value in self._active for value in step.inputs])
            most_edges[step.topology] = min(most_edges[step.topology], self._storable(program.product_bytes), tabulated)
            most_targets[step.topology] = min(most_targets[step.topology], self._storable(program.wide_row_bytes))
        return [(topology, most, most_targets[topology]) for topology, most in most_edges.items()]

    def _storable(self, row_bytes: int) -> float:
        return self._backend.STORED_BYTES / row_bytes if row_bytes else math.inf

    def _link(self, request: Request | None) -> _Pass:
        procedure, served = (self._forward(), []) if request is None else self._backward(request)
        try:
            linked = self._backend.link(procedure)
        except CompileError:  # step by step, each says for itself why
            linked = None
        return self._passes.setdefault(request, _Pass(linked, procedure, served))

    def _forward(self) -> Procedure:
        def planned(position: int, step: Apply) -> Run:
            program, outputs = self._programs[position], [*step.outputs, *self._residuals[position]]
            inputs = dict(zip(program.leaves, step.inputs, strict=True))
            return Run(program.plan(None, False), step.topology, inputs, outputs, program.count_checked(None))

        steps = [step if isinstance(step, Add) else planned(at, step) for at, step in enumerate(self._steps)]
        return Procedure(steps, range(self.count), self._outputs, self._saved)

    def _backward(self, request: Request) -> tuple[Procedure, list[int]]:
        new_values, active = itertools.count(self._cotangents[-1] + 1), self._reached_from(request.asked)

        def differentiate(position: int, cotangents: list[int | None]) -> tuple[Run, dict[int, int]]:
            step, program = self._applies[position], self._programs[position]
            unasked = frozenset(leaf for leaf in program.wanted if step.inputs[leaf] not in active)
            backward = Backward(_flags(cotangents), True, unasked)
            values = *step.inputs, *cotangents, *self._residuals[position]
            inputs = {node: value for node, value in zip(program.inputs, values, strict=True) if value is not None}
            gradients = dict(zip(program.gradients(backward), new_values, strict=False))
            plan, checked = program.plan(backward, False), program.count_checked(backward)
            return Run(plan, step.topology, inputs, [*gradients.values()], checked), gradients

        steps, gradients = in_reverse(self._steps, self._given(request.given), active, differentiate, new_values)
        procedure = Procedure(steps, self._passed_to_backward(), [*gradients.values()], self._saved, reads_saved=True)
        return procedure, list(gradients)

    def _passed_to_backward(self) -> list[int]:
        return [*range(self.count), *self._cotangents, *map(self._outputs.__getitem__, self.saved_outputs)]

    def _reached_from(self, asked: Flags) -> set[int]:
        """The values whose gradients those of the `asked` inputs need."""
        reached = set(itertools.compress(range(self.count), asked))
        for step in self._steps:
            if reached.intersection(reads(step)):
                reached.update(self._active.intersection(writes(step)))
        return reached

    def _given(self, given: Flags) -> dict[int, int]:
        return dict(itertools.compress(zip(self._outputs, self._cotangents, strict=True), given))


def _flags(cotangents: Sequence[int | None]) -> Flags:
    return tuple([value is not None for value in cotangents])
