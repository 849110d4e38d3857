"""Batch normalisation of a value on the edges, in training: fused passes take its statistics, and it stays deferred."""

from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.compiler import formulas, ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.deferred.expression import formula_on
from edgefuse.engine.execution import planner
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.recording.operands import Recording
from edgefuse.engine.recording.scope import Recorded, Scope
from edgefuse.engine.recording.templates import template_for
from edgefuse.engine.topology import EDGE, Topology
from edgefuse.engine.torch_internals import with_torch_function

FEW_ELEMENTS = 1 << 17
PASSES = 5  # over its input, forward and backward


def batch_norm(input: Tensor, running_mean: Any, running_var: Any, **options: Any) -> Tensor:
    """With the arguments of `F.batch_norm`."""
    running = [] if running_mean is None and running_var is None else [running_mean, running_var]
    if not isinstance(input, Recorded) or len(input) < 2 or not options["eps"] > 0:
        raise Unsupported("it needs two or more edges, and a positive eps")
    arguments = input, options["weight"], options["bias"], options["eps"], running
    template, tensors = template_for(_statistics, None, input.topology, arguments, {})
    if any(statistic.requires_grad for statistic in running):
        raise Unsupported("its running statistics need gradients")
    values = template.values(tensors)
    roots = template.nodes(scope := Scope(input.topology), values)
    formula = formula_on(input.topology, next(x for x in roots[0].args if x.place is EDGE), scope.bindings)
    if planner.takes_no_more_memory(formula):
        input.data_for(None)  # deferring would save no memory, and later layers would repeat the work
        raise Unsupported("an edge state is quicker to normalise in PyTorch")
    if planner.is_quicker_stored(formula, repeats=PASSES):
        input.data_for(None)
        if input.numel() < FEW_ELEMENTS:
            raise Unsupported("so few stored values are quicker to normalise in PyTorch")
        roots = template.nodes(scope := Scope(input.topology), values)
    scope.history.clear()  # taking its statistics does not make a value a state that is worth storing
    centre, scale, offset, *of_batch = scope.evaluate(roots)
    for statistic, now in zip(running, of_batch, strict=True):
        statistic.data.lerp_(now, options["momentum"])  # like PyTorch, without a new version: earlier calls saved it
    with with_torch_function():
        return torch.addcmul(offset, input - centre, scale)


def _statistics(_: None, topology: Topology, args: Arguments, kwargs: Keywords) -> tuple[Any, dict[Node, Any]]:
    input, weight, bias, eps, running = args
    r = Recording(topology)
    x = r.own(input)
    if x.dtype not in (torch.float32, torch.float64) or not x.shape:
        raise Unsupported("it needs channels, in full precision")
    affine = [None if tensor is None else r.shared(tensor) for tensor in (weight, bias)]
    if any(node and (node.shape, node.dtype) != (x.shape[:1], x.dtype) for node in (*affine, *map(r.shared, running))):
        raise Unsupported("its statistics or weights don't match its input")
    centre, scale, offset, *moments = formulas.batch_statistics(x, r.number(eps, x.dtype), *affine)
    return (centre, scale, offset, *map(ir.detach, moments[: len(running)])), r.sources
