"""Run an expression as one step of autograd.

Gradients normally go straight to the tensors that an expression reads, passing over the deferred values in between.
Those are inputs of the step all the same, so that one which the user turns out to watch can be given its gradient.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.backends import cpu, reference, runner
from edgefuse.backends.pieces import has_hub
from edgefuse.compiler import ir
from edgefuse.compiler.derivatives import differentiate
from edgefuse.compiler.ir import Node
from edgefuse.compiler.plan import Plan
from edgefuse.compiler.program import Program
from edgefuse.deferred import loans, report
from edgefuse.deferred.modes import state, why_eager, why_no_kernel_reads
from edgefuse.topology import Topology

PROGRAMS = 1024
Bindings = Mapping[Node, Any]


class Watch:
    """Whether the user has asked for the gradient at one deferred value, and how to reach it then."""

    __slots__ = ("node", "passed_over", "stand_in")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.stand_in: Tensor | None = None  # sends its gradient to the value, without keeping that alive
        self.passed_over = False  # by a backward pass that built a graph

    def start(self, value: Tensor) -> None:
        if self.stand_in is None:
            with torch.inference_mode(False), torch.enable_grad():
                self.stand_in = route(
                    torch.empty((), dtype=value.dtype, device=value.device).expand(value.shape), value
                )


Ancestors = Mapping[Watch, Tensor]


def route(data: Tensor, gradient_to: Tensor) -> Tensor:
    """`data`, with its gradient sent to another tensor."""
    return _Route.apply(gradient_to, [data])


class _Route(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient_to: Tensor, data: list[Tensor]) -> Tensor:
        return data[0].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def evaluate(roots: Sequence[Node], bindings: Bindings, topology: Topology, ancestors: Ancestors) -> Sequence[Tensor]:
    """Compute now. The results are ordinary tensors with a fused backward."""
    key, leaves = ir.signature(roots)
    values = [bindings[leaf] for leaf in leaves]
    for leaf, value in zip(leaves, values, strict=True):
        loans.check_unchanged(leaf, value)
    tracking = torch.is_grad_enabled()
    wanted = tuple([tracking and isinstance(value, Tensor) and value.requires_grad for value in values])
    program = _program(_Request(key, wanted, leaves, roots))
    if not any(program.differentiable):
        return _run(
            "forward", program.forward(has_hub(topology)), dict(zip(program.leaves, values, strict=True)), topology
        )
    step = _Step(roots, leaves, topology, tuple(ancestors), program)
    return _Compute.apply(step, *values, *ancestors.values())


def defer(
    root: Node, bindings: Bindings, topology: Topology, ancestors: Ancestors, wrap: Callable[[], Tensor]
) -> Tensor:
    """Give a deferred value a real place in autograd's graph. It costs nothing more unless a gradient arrives."""
    step = _Step([root], list(bindings), topology, tuple(ancestors), None)
    return _Defer.apply(step, wrap, *bindings.values(), *ancestors.values())


class _Request:
    """A program to look up by its structure."""

    def __init__(self, key: Hashable, wanted: tuple[bool, ...], leaves: Sequence[Node], roots: Sequence[Node]) -> None:
        self.key, self.wanted, self.leaves, self.roots = (key, wanted), wanted, leaves, roots

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key


@functools.lru_cache(PROGRAMS)
def _program(request: _Request) -> Program:
    return Program(request.leaves, request.roots, request.wanted, cpu.KERNEL_PRODUCT_LIMIT)


def _run(kind: str, plan: Plan, buffers: dict[Node, Any], topology: Topology) -> list[Tensor]:
    if state.reports:
        report.note_plan(kind, plan)
    with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
        for node, value in buffers.items():
            if type(value) is not Tensor and isinstance(value, Tensor) and torch._C._dispatch_keys(value).has(_PYTHON):
                buffers[node] = value.detach()  # a filled deferred value gives its buffer
        return runner.run(plan, buffers, topology)


_PYTHON = torch._C.DispatchKey.Python


class _Step:
    """What backward needs besides tensors, which must go through `save_for_backward` for checkpoints to free them."""

    def __init__(
        self,
        roots: Sequence[Node],
        leaves: Sequence[Node],
        topology: Topology,
        watches: Sequence[Watch],
        program: Program | None,
    ) -> None:
        self.roots, self.leaves, self.topology, self.watches, self.program = roots, leaves, topology, watches, program
        self.numbers: dict[Node, float] = {}
        self.saved: list[Node] = []

    def save(self, ctx: Any, values: Sequence[Any], needed: Sequence[int], residuals: Sequence[Tensor]) -> None:
        tensors = []
        for position in needed:
            leaf = self.leaves[position]
            if leaf.op == "number":
                self.numbers[leaf] = values[position]
            else:
                self.saved.append(leaf)
                tensors.append(values[position])
        ctx.step = self
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *residuals)

    def backward(self, ctx: Any, cotangents: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Tensor | None]:
        """A gradient for each leaf and each ancestor."""
        nodes = [*self.leaves, *(watch.node for watch in self.watches)]
        given = [cotangent for cotangent in cotangents if cotangent is not None]
        if not given:
            return [None] * len(nodes)
        tensors = ctx.saved_tensors
        bindings = dict(zip(self.saved, tensors, strict=False)) | self.numbers
        variables = {leaf for leaf, is_wanted in zip(self.leaves, wanted, strict=False) if is_wanted}
        in_kernels = not why_eager(self.topology) and all(map(_kernels_can_read, given))
        if in_kernels and not torch.is_grad_enabled() and all(watch.stand_in is None for watch in self.watches):
            gradients = self._fused(cotangents, bindings, variables, tensors[len(self.saved) :])
        else:
            gradients = self._anew(cotangents, bindings, variables, in_kernels)
        return [gradients.get(node) for node in nodes]

    def _compiled(self, variables: set[Node]) -> tuple[Program, Sequence[Node]]:
        """The program, and our leaves in its order."""
        if self.program:
            return self.program, self.leaves
        key, leaves = ir.signature(self.roots)
        return _program(_Request(key, tuple(leaf in variables for leaf in leaves), leaves, self.roots)), leaves

    def _fused(
        self, cotangents: Sequence[Tensor | None], bindings: Bindings, variables: set[Node], residuals: Sequence[Tensor]
    ) -> dict[Node, Tensor]:
        program, leaves = self._compiled(variables)
        given = tuple([cotangent is not None for cotangent in cotangents])
        plan, served = program.backward(given, has_hub(self.topology), has_residuals=self.program is not None)
        buffers = {
            theirs: bindings[ours] for theirs, ours in zip(program.leaves, leaves, strict=True) if ours in bindings
        }
        buffers.update(zip(program.residuals, residuals, strict=False))
        buffers.update(zip(program.cotangents, cotangents, strict=True))
        gradients = _run("backward", plan, buffers, self.topology)
        return {leaves[position]: gradient for position, gradient in zip(served, gradients, strict=True)}

    def _anew(
        self, cotangents: Sequence[Tensor | None], bindings: dict[Node, Any], variables: set[Node], in_kernels: bool
    ) -> dict[Node, Tensor]:
        """Build the gradients as expressions of their own, which can stop at watched values and be differentiated."""
        watched = {watch.node: watch.stand_in for watch in self.watches if watch.stand_in is not None}
        roots = self.roots
        if not watched:
            program, leaves = self._compiled(variables)
            roots = ir.transform(program.rewritten, known=dict(zip(program.leaves, leaves, strict=True)))
        seeds = [
            None if cotangent is None else ir.input_like(root)
            for root, cotangent in zip(roots, cotangents, strict=True)
        ]
        bindings |= {seed: cotangent for seed, cotangent in zip(seeds, cotangents, strict=True) if seed}
        targets = [*(leaf for leaf in self.leaves if leaf in variables), *watched]
        found = {
            target: gradient
            for target, gradient in zip(targets, differentiate(roots, seeds, targets), strict=True)
            if gradient
        }
        gradients = list(found.values())

        def compute(nodes: Sequence[Node]) -> Sequence[Tensor]:
            if in_kernels:
                return evaluate(nodes, bindings, self.topology, {})
            return reference.evaluate(nodes, bindings, self.topology)

        if torch.is_grad_enabled():
            for watch in self.watches:
                watch.passed_over |= watch.stand_in is None
            # The next derivative must reach a watched value too, so it enters as a tensor of its own.
            entering = {node: ir.input_like(node) for node in ir.walk(gradients, stop=watched) if node in watched}
            for node, entry in entering.items():
                with torch.no_grad():
                    (value,) = compute([node])
                bindings[entry] = route(value, watched[node])
            gradients = ir.transform(gradients, known=entering)
        return dict(zip(found, compute(gradients) if gradients else [], strict=True))


def _kernels_can_read(gradient: Tensor) -> bool:
    batched = torch._C._functorch.is_legacy_batchedtensor(gradient)  # as jacobian(vectorize=True) passes them
    return not batched and not gradient._is_zerotensor() and not why_no_kernel_reads(gradient)


class _Compute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *values: Any) -> tuple[Tensor, ...]:
        program = step.program
        assert program is not None
        plan = program.forward(has_hub(step.topology))
        results = _run("forward", plan, dict(zip(program.leaves, values, strict=False)), step.topology)
        outputs, residuals = results[: len(program.outputs)], results[len(program.outputs) :]
        step.save(ctx, values, program.needed, residuals)
        if not all(program.differentiable):
            ctx.mark_non_differentiable(
                *(out for out, is_so in zip(outputs, program.differentiable, strict=True) if not is_so)
            )
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.step.backward(ctx, cotangents, ctx.needs_input_grad[1:])


class _Defer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, wrap: Callable[[], Tensor], *values: Any) -> Tensor:
        step.save(ctx, values, range(len(step.leaves)), ())
        return wrap()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.step.backward(ctx, [cotangent], ctx.needs_input_grad[2:])
