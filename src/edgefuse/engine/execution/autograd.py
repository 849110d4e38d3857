"""Run an expression as one step of autograd.

Gradients normally go straight to the tensors that an expression reads, passing over the deferred values in between.
Those are inputs of the step all the same, so that one which the user turns out to watch can be given its gradient.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.engine import report
from edgefuse.engine.backends import reference
from edgefuse.engine.backends.failures import CompileError, Overflow
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.derivatives import differentiate
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.program import Backward, Program
from edgefuse.engine.execution import borrowing, distinct_rows, macros, spare_inputs
from edgefuse.engine.execution.endpoints import Endpoints, are_open
from edgefuse.engine.execution.programs import PROGRAMS, Formula, run, run_forward, unless_overflow
from edgefuse.engine.execution.watching import Ancestors, Watch, gradients_as_expressions
from edgefuse.engine.indices import Index
from edgefuse.engine.modes import why_eager, why_no_kernel_reads
from edgefuse.engine.topology import EDGE, TARGET, Place, Topology
from edgefuse.engine.torch_internals import (
    direct_apply,
    is_batched_or_symbolic,
    keeps_graph,
    never_compiled,
    no_overrides,
    replace_saved_tensors,
    saved_tensor_hooks,
    will_use_gradients,
)

Bindings = Mapping[Node, Any]


def evaluate(roots: Sequence[Node], bindings: Bindings, topology: Topology, ancestors: Ancestors) -> Sequence[Tensor]:
    """Compute now. The results are ordinary tensors with a fused backward."""
    step = _Step(roots, list(bindings), topology, ancestors)
    formula, step.leaves, values = step.formula_with(bindings.values())
    return _compute(formula, step, values, ancestors)


def compute(formula: Formula, values: Sequence[Any], topology: Topology) -> Sequence[Tensor]:
    """The same, given a tensor or a number for each of a formula's leaves."""
    return _compute(formula, _Step(formula.roots, formula.leaves, topology, {}), values, {})


def store(root: Node, bindings: Bindings, topology: Topology, grad_fn: Any) -> Tensor:
    """The data of a deferred value. If `defer` has made it that `grad_fn`, backward needn't repeat its products."""
    step = getattr(grad_fn, "step", None)
    if step is None or step.roots[0] is not root or saved_tensor_hooks():
        return evaluate([root], bindings, topology, {})[0]
    formula, leaves, own = step.tabulated(*step.formula_with(bindings.values()))
    wanted = dict(zip(step.leaves, grad_fn.needs_input_grad[2:], strict=False))
    if not wanted.keys() >= set(leaves):  # backward couldn't find the new ones
        return compute(formula, own, step.topology)[0]
    own = step.with_further_rows(leaves, own)

    def stored(literal: bool) -> Tensor:
        program = formula.program(tuple([wanted[leaf] for leaf in leaves]), step.topology, literal)
        result, *residuals = run_forward(program, own, step.topology)
        step.forward = _Forward(program, leaves, residuals)
        return result

    return unless_overflow(stored)


def allow_writes_to_spare_inputs(formula: Formula, values: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Of the step that `compute` has just made."""
    node: Any = next((x.grad_fn for x in results if x.grad_fn), None)
    if node is not None:
        step, given = node.step, dict(zip(formula.leaves, values, strict=True))
        spare = {step.leaves[position] for position in step.forward.program.spare} & given.keys()
        spare_inputs.allow_writes(node, {at: given[leaf] for at, leaf in enumerate(step.saved) if leaf in spare})


def defer(
    root: Node, bindings: Bindings, topology: Topology, ancestors: Ancestors, value: Tensor, is_new: bool
) -> None:
    """Give a deferred value a real place in autograd's graph. It costs nothing more unless a gradient arrives.

    A value that is being overwritten must be one of the step's inputs. A new one must not, so a list hides it.
    """
    step = _Step([root], list(bindings), topology, ancestors)
    _apply_defer(step, [value] if is_new else value, *bindings.values(), *ancestors.values())


def _compute(formula: Formula, step: _Step, values: Sequence[Any], ancestors: Ancestors) -> Sequence[Tensor]:
    formula, step.leaves, values = step.tabulated(formula, step.leaves, values)
    wanted = wanted_gradients(values)

    def computed(literal: bool) -> Sequence[Tensor]:
        program = formula.program(wanted, step.topology, literal)
        if True not in program.differentiable:
            return run_forward(program, step.with_further_rows(step.leaves, values), step.topology)
        step.forward = _Forward(program, step.leaves, None)
        return _apply_compute(step, *values, *ancestors.values())

    return unless_overflow(computed)


def wanted_gradients(values: Sequence[Any]) -> tuple[bool, ...]:
    if not torch.is_grad_enabled():
        return (False,) * len(values)
    return tuple([getattr(value, "requires_grad", False) for value in values])


def asked_gradients(ctx: Any) -> Sequence[bool]:
    """For each input of a node. Forces ask for the positions' gradients, and for no weight's."""
    wanted = ctx.needs_input_grad
    if (count := wanted.count(True)) < 2:
        return wanted
    nodes = [node for node, _ in ctx.next_functions if node is not None]
    if len(nodes) != count:  # a view that was made under `no_grad` has the flag, but no node
        return wanted
    answers = iter(will_use_gradients(nodes))
    return [is_wanted and next(answers) for is_wanted in wanted]


class _Forward(NamedTuple):
    """The program that has run, with a step's leaves in its order. Autograd holds `residuals` that are None."""

    program: Program
    leaves: Sequence[Node]
    residuals: Sequence[Tensor] | None


class _Request(NamedTuple):
    """What one backward pass has for a step, and the leaves whose gradients it asks for."""

    cotangents: Sequence[Tensor | None]
    bindings: dict[Node, Any]
    variables: Sequence[Node]
    forward: _Forward | None  # with its residuals

    def given(self) -> tuple[bool, ...]:
        return tuple([cotangent is not None for cotangent in self.cotangents])


class _Step:
    """What backward needs besides tensors, which must go through `save_for_backward` for checkpoints to free them.

    The step of a deferred value has no `forward` until that is stored.
    """

    __slots__ = ("forward", "further", "leaves", "numbers", "roots", "saved", "topology", "watches")

    def __init__(
        self, roots: Sequence[Node], leaves: Sequence[Node], topology: Topology, watches: Iterable[Watch]
    ) -> None:
        self.roots, self.leaves, self.topology = roots, leaves, topology
        self.watches = {watch: watch.node for watch in watches}
        self.forward: _Forward | None = None
        self.further: Mapping[Node, Index] = {}
        self.numbers: dict[Node, float] = {}
        self.saved: list[Node] = []

    def choose_endpoints(self) -> None:
        """If it gathers by plain indices."""
        if are_open(self.leaves, self.topology):
            chosen = Endpoints(self.roots, self.topology)
            self.roots, self.topology, self.further = chosen.roots, chosen.topology, {**self.further, **chosen.further}
            self.leaves, self.saved = ([chosen.nodes.get(x, x) for x in own] for own in (self.leaves, self.saved))
            self.watches = {watch: chosen.nodes.get(node, node) for watch, node in self.watches.items()}

    def formula_with(self, values: Iterable[Any]) -> tuple[Formula, list[Node], list[Any]]:
        """Given a value for each leaf: its formula, with the leaves and the values that this reads."""
        self.choose_endpoints()
        given, (formula, leaves) = dict(zip(self.leaves, values, strict=True)), macros.formula_of(self.roots)
        borrowing.check_unchanged(leaves, read := [given[leaf] for leaf in leaves])
        return formula, leaves, read

    def tabulated(self, formula: Formula, leaves: Sequence[Node], values: Sequence[Any]) -> Any:
        if self.further:
            return formula, leaves, values
        return distinct_rows.with_table(formula, leaves, values, self.topology)

    def with_further_rows(self, leaves: Iterable[Node], values: Sequence[Any]) -> Sequence[Any]:
        """With the rows that a further index picks in place of its table."""
        if not self.further:
            return values
        pairs = zip(leaves, values, strict=True)
        return [_by_index(ir.gather, TARGET, self.further[leaf], x) if leaf in self.further else x for leaf, x in pairs]

    def save(self, ctx: Any, values: Sequence[Any], needed: Sequence[int], residuals: Sequence[Tensor]) -> None:
        tensors = []
        for position in needed:
            leaf, value = self.leaves[position], values[position]
            if leaf.op == "number":
                self.numbers[leaf] = value
            else:
                self.saved.append(leaf)
                tensors.append(value.clone() if value.is_inference() else value)  # autograd refuses to save those
        ctx.step = self
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *residuals)

    def replace_saved(self, ctx: Any, copies: Mapping[Node, Tensor | None]) -> None:
        """Have backward read copies in place of some saved tensors."""
        # It fails if backward has freed them, or if a checkpoint has taken them. Then there is nothing to replace.
        with contextlib.suppress(RuntimeError):
            replace_saved_tensors(ctx, [copies.get(leaf) for leaf in self.saved])

    def backward(self, ctx: Any, cotangents: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Tensor | None]:
        """A gradient for each leaf and each ancestor."""
        given = [cotangent for cotangent in cotangents if cotangent is not None]
        if not given:
            return [None] * len(wanted)
        self.choose_endpoints()
        tensors, variables = ctx.saved_tensors, list(itertools.compress(self.leaves, wanted))
        with no_overrides():
            reason = why_eager(self.topology) or next(filter(None, map(why_no_kernel_takes, given)), None)
            values = self.with_further_rows(self.saved, tensors[: len(self.saved)])
            bindings = dict(zip(self.saved, values, strict=True)) | self.numbers
            request = _Request(cotangents, bindings, variables, self._take_forward(tensors[len(self.saved) :]))
            if spare_inputs.were_written_to(ctx, tensors):
                gradients = self._without_spare_inputs(request, reason)
            else:
                gradients = self._as_expressions(request, reason) if reason else self._in_kernels(request)
            for leaf in self.further.keys() & gradients.keys():
                gradients[leaf] = _by_index(_summed, EDGE, self.further[leaf], gradients[leaf], reason)
        return [*map(gradients.get, self.leaves), *map(gradients.get, self.watches.values())]

    def _take_forward(self, saved: Sequence[Tensor]) -> _Forward | None:
        """The residuals that a stored value has left go when autograd's own would."""
        if (forward := self.forward) and forward.residuals is None:
            return _Forward(forward.program, forward.leaves, saved)
        if forward and not keeps_graph():
            self.forward = None
        return forward

    def _program(self, request: _Request, literal: bool) -> tuple[Program, Sequence[Node], bool]:
        """The program, our leaves in its order, and whether its forward has run."""
        if request.forward and not literal:
            return request.forward.program, request.forward.leaves, True
        formula, leaves = macros.formula_of(self.roots)
        wanted = tuple([leaf in request.variables for leaf in leaves])
        return formula.program(wanted, self.topology, literal), leaves, False

    def _in_kernels(self, request: _Request) -> dict[Node, Tensor]:
        if any(watch.proxy is not None for watch in self.watches):
            return self._as_expressions(request, None)

        def gradients(literal: bool) -> dict[Node, Tensor]:
            program, leaves, has_run = self._program(request, literal)
            if program.why_not_compiled:
                raise CompileError(program.why_not_compiled)
            found = self._planned(request, program, leaves, has_run)
            return self._with_derivatives(found, request, program, leaves) if torch.is_grad_enabled() else found

        try:
            return unless_overflow(gradients)
        except CompileError as error:
            return self._as_expressions(request, str(error))

    def _without_spare_inputs(self, request: _Request, why_not_in_kernels: str | None) -> dict[Node, Tensor]:
        if request.forward and not why_not_in_kernels and not torch.is_grad_enabled():
            with contextlib.suppress(CompileError, Overflow):
                return self._planned(request, *self._program(request, False))
        raise RuntimeError(spare_inputs.ERROR)

    def _planned(
        self, request: _Request, program: Program, leaves: Sequence[Node], has_run: bool
    ) -> dict[Node, Tensor]:
        """By the program's own backward plan, which reads the residuals if its forward made them."""
        unasked = frozenset([at for at in program.wanted if leaves[at] not in request.variables])
        backward = Backward(request.given(), has_run, unasked)
        if not (served := program.gradients(backward)):
            return {}
        values = [*map(request.bindings.get, leaves), *request.cotangents]
        values += request.forward.residuals or () if has_run and request.forward else ()
        return dict(zip(map(leaves.__getitem__, served), run(program, backward, values, self.topology), strict=True))

    def _with_derivatives(
        self, gradients: dict[Node, Tensor], request: _Request, program: Program, leaves: Sequence[Node]
    ) -> dict[Node, Tensor]:
        """As the results of a new step of autograd. Nothing is compiled for that unless a gradient reaches it."""
        served, roots = self._gradient_macro(request, program, leaves)
        if not roots:
            return gradients
        buffers, step = _buffers(program, leaves, request), _Step(roots, roots[0].args, self.topology, ())
        results = _apply_given(step, [gradients[leaf] for leaf in served], *map(buffers.__getitem__, step.leaves))
        return gradients | dict(zip(served, results, strict=True))

    def _gradient_macro(
        self, request: _Request, program: Program, leaves: Sequence[Node]
    ) -> tuple[list[Node], list[Node]]:
        """The leaves that get gradients, and those gradients in the program's own leaves and cotangents."""
        self._note_passed_over()
        asked = tuple([leaf in request.variables for leaf in leaves])
        served, formula = gradient_formula(program, request.given(), asked)
        roots = macros.macro(macros.builder_of(formula), tuple(formula.leaves), formula.roots)
        return [leaves[position] for position in served], roots

    def _as_expressions(self, request: _Request, why_not_in_kernels: str | None) -> dict[Node, Tensor]:
        """From the expression as it was written: for PyTorch to run, or so as to stop at the watched values."""
        proxies = {node: watch.proxy for watch, node in self.watches.items() if watch.proxy is not None}
        if not proxies:
            program, leaves, _ = self._program(request, True)
            served, macro = self._gradient_macro(request, program, leaves)
            values = self._values_of(why_not_in_kernels, macro, _buffers(program, leaves, request)) if macro else ()
            return dict(zip(served, values, strict=True))
        self._note_passed_over()
        expanded = macros.expand(self.roots, marked=proxies)  # rewriting would lose the watched nodes
        roots = [expanded[root] for root in self.roots]
        watched = {expanded[node]: proxy for node, proxy in proxies.items() if node in expanded}
        values_of = functools.partial(self._values_of, why_not_in_kernels)
        found = gradients_as_expressions(
            roots, request.cotangents, request.variables, watched, request.bindings, values_of
        )
        return found | {node: found[expanded[node]] for node in proxies if expanded.get(node) in found}

    def _note_passed_over(self) -> None:
        if torch.is_grad_enabled():
            for watch in self.watches:
                watch.passed_over |= watch.proxy is None

    def _values_of(self, why_not_in_kernels: str | None, nodes: Sequence[Node], bindings: Bindings) -> Sequence[Tensor]:
        if not why_not_in_kernels:
            return evaluate(nodes, bindings, self.topology, {})
        report.note("eager", f"backward runs in PyTorch: {why_not_in_kernels}")
        expanded = macros.expand(nodes)
        return reference.results([expanded[node] for node in nodes], bindings, self.topology)


def _summed(rows: Node) -> Node:
    return ir.reduce("sum", rows, TARGET)


def _by_index(
    move: Callable[[Node], Node], place: Place, index: Index, rows: Tensor, why_not_in_kernels: str | None = None
) -> Tensor:
    """Gather or sum the rows at a place, by itself."""
    formula, topology = _move_formula(move, place, tuple(rows.shape[1:]), rows.dtype), index.topology_from(index)
    if why_not_in_kernels or why_eager(topology):
        return reference.results(formula.roots, {formula.leaves[0]: rows}, topology)[0]
    return compute(formula, [rows], topology)[0]


@functools.lru_cache(PROGRAMS)
def _move_formula(move: Callable[[Node], Node], place: Place, shape: ir.Shape, dtype: torch.dtype) -> Formula:
    return Formula([move(ir.input_(shape, dtype, place))])


def _buffers(program: Program, leaves: Sequence[Node], request: _Request) -> dict[Node, Any]:
    """A step's values, under the program's own nodes."""
    values = *map(request.bindings.get, leaves), *request.cotangents
    return dict(zip((*program.leaves, *program.cotangents), values, strict=True))


@functools.lru_cache(PROGRAMS)
def gradient_formula(
    program: Program, given: tuple[bool, ...], asked: tuple[bool, ...] | None = None
) -> tuple[list[int], Formula]:
    """The positions of the leaves that get gradients, and those gradients in a form that can be differentiated."""
    cotangents = [node if is_given else None for node, is_given in zip(program.cotangents, given, strict=True)]
    gradients = zip(program.variables, differentiate(program.rewritten, cotangents, program.variables), strict=True)
    found = {program.leaves.index(variable): gradient for variable, gradient in gradients if gradient}
    found = {position: gradient for position, gradient in found.items() if asked is None or asked[position]}
    return list(found), Formula(list(found.values()))


def why_no_kernel_takes(gradient: Tensor) -> str | None:
    if is_batched_or_symbolic(gradient):
        return "the gradient is batched or symbolic"
    return why_no_kernel_reads(gradient)


class _Compute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *values: Any) -> tuple[Tensor, ...]:
        assert step.forward is not None
        program, own = step.forward.program, values[: len(step.leaves)]  # the rest are ancestors
        results = run_forward(program, step.with_further_rows(step.leaves, own), step.topology)
        outputs, residuals = results[: len(program.outputs)], results[len(program.outputs) :]
        step.save(ctx, values, program.needed, residuals)
        if not all(program.differentiable):
            ctx.mark_non_differentiable(
                *(out for out, is_so in zip(outputs, program.differentiable, strict=True) if not is_so)
            )
        return tuple(outputs)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.step.backward(ctx, cotangents, asked_gradients(ctx)[1:])


class _Defer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, value: Any, *values: Any) -> Tensor:
        step.save(ctx, values, range(len(step.leaves)), ())
        if isinstance(value, list):
            return value[0]
        ctx.mark_dirty(value)
        return value

    @staticmethod
    @never_compiled
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:  # as it is for every value that was fused
            return (None,) * len(ctx.needs_input_grad)
        return None, None, *ctx.step.backward(ctx, [cotangent], asked_gradients(ctx)[2:])


class _Given(torch.autograd.Function):
    """A step whose results have been computed already."""

    @staticmethod
    def forward(ctx: Any, step: _Step, results: list[Tensor], *values: Any) -> tuple[Tensor, ...]:
        step.save(ctx, values, range(len(values)), ())
        return tuple(results)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.step.backward(ctx, cotangents, asked_gradients(ctx)[2:])


_apply_compute, _apply_defer, _apply_given = map(direct_apply, (_Compute, _Defer, _Given))
