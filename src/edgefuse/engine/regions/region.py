"""Steps that run as one. On small graphs they are a single node of autograd, and a single native call each way."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine import report
from edgefuse.engine.backends import reference
from edgefuse.engine.backends.devices import backend_for
from edgefuse.engine.backends.failures import Overflow
from edgefuse.engine.compiler.plan import Add
from edgefuse.engine.execution import autograd, programs, spare_inputs
from edgefuse.engine.modes import why_nothing_is_recorded
from edgefuse.engine.regions.cutting import likely_takes_forces
from edgefuse.engine.regions.native import Flags, NativePlan, NotNative, Request
from edgefuse.engine.regions.steps import Step, live_steps, reads, writes
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_internals import (
    direct_apply,
    never_compiled,
    no_overrides,
)


class Region:
    """From its inputs, which are the values numbered from 0, to `outputs`."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int], is_gradient: bool = False) -> None:
        self._steps, self._outputs, self._is_gradient = live_steps(steps, outputs), outputs, is_gradient
        self._last_reader = {value: step for step in self._steps for value in reads(step) if value not in outputs}
        self._plans: dict[Flags, NativePlan] = {}
        self._gradients: dict[tuple[NativePlan, Request, bool], tuple[Region, list[int]]] = {}

    def __call__(self, values: Sequence[Any], topologies: Sequence[Topology]) -> Sequence[Tensor]:
        wanted = autograd.wanted_gradients(values)
        if (plan := self._plans.get(wanted)) is None:
            plan = NativePlan(self._steps, self._outputs, wanted, backend_for(topologies[0].device))
            if not self._is_gradient and plan.has_backward and likely_takes_forces(self._steps, wanted):
                plan = plan.cut_for_second_derivatives()
            self._plans[wanted] = plan
        if plan.suits(topologies):
            try:
                if not plan.has_backward:
                    return plan.run(None, values, topologies)
                outputs = _apply(self, plan, topologies, *values)
                if plan.spare_tensors:
                    spare = {at: values[plan.saved_tensors[at]] for at in plan.spare_tensors}
                    spare_inputs.allow_writes(outputs[plan.differentiable.index(True)].grad_fn, spare)
                return outputs[: len(self._outputs)]
            except (NotNative, Overflow):
                pass
        return self._step_by_step(values, topologies)

    def _step_by_step(
        self, values: Sequence[Any], topologies: Sequence[Topology], in_pytorch: bool = False
    ) -> Sequence[Tensor]:
        """Each step is planned for its own graph, and what it has read is freed. That suits large graphs, and GPUs."""
        known = dict(enumerate(values))
        for step in self._steps:
            args, topology = [known[value] for value in reads(step)], topologies[step.topology]
            results: Sequence[Tensor]
            if isinstance(step, Add):
                results = [sum(args[1:], args[0]) if args[1:] else args[0].clone()]
            elif in_pytorch:
                results = reference.results(
                    step.formula.roots, dict(zip(step.formula.leaves, args, strict=True)), topology
                )
            else:
                results = autograd.compute(step.formula, args, topology)
                autograd.allow_writes_to_spare_inputs(step.formula, args, results)
            known.update(zip(writes(step), results, strict=True))
            for value in reads(step):
                if self._last_reader.get(value) is step:
                    known.pop(value, None)
        return [known[value] for value in self._outputs]

    def backward(self, ctx: Any, values: list[Any], saved: Sequence[Tensor]) -> Iterable[tuple[int, Tensor]]:
        """The position of each input that gets a gradient, with that. `values` are the inputs and the cotangents."""
        _, plan, topologies, _ = ctx.call
        cotangents, reason = values[plan.count :], why_nothing_is_recorded()
        given = tuple([cotangent is not None for cotangent in cotangents])
        for cotangent in cotangents:
            reason = reason or (None if cotangent is None else autograd.why_no_kernel_takes(cotangent))
        request, literal = Request(given, tuple(autograd.asked_gradients(ctx)[3:])), bool(reason)
        if not reason and not torch.is_grad_enabled():
            try:
                results = plan.run(request, [*values, *saved[len(plan.saved_tensors) :]], topologies)
                return zip(plan.served(request), results, strict=True)
            except (NotNative, Overflow):
                literal = True
        if spare_inputs.were_written_to(ctx, saved):
            raise RuntimeError(spare_inputs.ERROR)
        if reason:
            report.note("eager", f"backward runs in PyTorch: {reason}")

        def gradients(is_retry: bool) -> Iterable[tuple[int, Tensor]]:
            region, served = self._gradient_region(plan, request, literal or is_retry)
            passed = [*values, *saved[len(plan.saved_tensors) :][: len(plan.saved_outputs)]]
            if not served or reason:
                return zip(served, region._step_by_step(passed, topologies, in_pytorch=True), strict=True)
            results = region(passed, topologies)
            if not (literal or is_retry) and plan.backward_may_overflow and programs.has_overflowed(results):
                raise Overflow
            return zip(served, results, strict=True)

        return programs.unless_overflow(gradients)

    def _gradient_region(self, plan: NativePlan, request: Request, literal: bool) -> tuple["Region", list[int]]:
        """The backward pass as a region like any other, and so with derivatives of its own."""
        if (key := (plan, request, literal)) not in self._gradients:
            steps, gradients = plan.gradient_steps(request.given, literal)
            served = [position for position in gradients if request.asked[position]]
            self._gradients[key] = Region(steps, [gradients[position] for position in served], True), served
        return self._gradients[key]


class _RunRegion(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, region: Region, plan: NativePlan, topologies: Sequence[Topology], *values: Any) -> Any:
        results = plan.run(None, values, topologies)
        outputs, block = results[: len(plan.differentiable)], results[len(plan.differentiable) :]
        ctx.call = region, plan, topologies, [values[position] for position in plan.saved_numbers]
        # Autograd refuses to save a tensor that was made in inference mode.
        inputs = [x.clone() if (x := values[position]).is_inference() else x for position in plan.saved_tensors]
        ctx.save_for_backward(*inputs, *map(outputs.__getitem__, plan.saved_outputs), *block)
        ctx.set_materialize_grads(False)
        if False in plan.differentiable:
            ctx.mark_non_differentiable(
                *[x for x, is_so in zip(outputs, plan.differentiable, strict=True) if not is_so]
            )
        return tuple(outputs)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        (region, plan, _, numbers), saved = ctx.call, ctx.saved_tensors
        values: list[Any] = [None] * plan.count
        for position, value in zip(plan.saved_numbers + plan.saved_tensors, (*numbers, *saved), strict=False):
            values[position] = value
        values += cotangents
        gradients: list[Tensor | None] = [None] * (3 + plan.count)
        with no_overrides():
            for position, gradient in region.backward(ctx, values, saved):
                gradients[3 + position] = gradient
        return tuple(gradients)


_apply = direct_apply(_RunRegion)
