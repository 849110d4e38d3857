"""The contraction with a sparse constant, for which PyTorch has no function."""

from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from edgefuse.engine.backends import plain
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.polynomials import Polynomial
from edgefuse.engine.recording.calls.registry import RECORDERS, floating, same_dtype
from edgefuse.engine.recording.operands import Recording


def contract(polynomial: Polynomial, *operands: Tensor) -> Tensor:
    """Each operand is [rows or 1, components, channels or 1]. Tensors that record their calls see this as one."""
    if has_torch_function(operands):
        return handle_torch_function(contract, operands, polynomial, *operands)
    return plain.contract(polynomial, *operands)


def _record(r: Recording, polynomial: Polynomial, *operands: Tensor) -> Node:
    same_dtype(*operands)
    distinct = list({id(x): x for x in operands}.values())
    nodes = {id(x): floating(node) for x, node in zip(distinct, r.aligned(distinct), strict=True)}
    return ir.contract(polynomial, [nodes[id(x)] for x in operands])


RECORDERS[contract] = _record
