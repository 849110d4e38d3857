"""Record views at the level of ATen, where their many Python spellings have become a few operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.compiler import formulas, ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.torch_internals import UNSAFE_VIEW, as_overrides_see_it, no_torch_dispatch

aten = torch.ops.aten

_VIEWING = (
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as broadcast_to permute "
    "transpose swapaxes movedim t narrow select split split_with_sizes chunk unbind detach contiguous __getitem__"
)
VIEW_FUNCTIONS = frozenset(
    {as_overrides_see_it(space, name) for name in _VIEWING.split() for space in (torch, Tensor) if hasattr(space, name)}
    | {Tensor.data.__get__, Tensor.mT.__get__}  # type: ignore[attr-defined]
)
# Operators that need only the shape and type of their argument.
READS_LAYOUT = frozenset(
    getattr(aten, name)
    for stem in ("empty", "zeros", "ones", "full")
    for name in (f"new_{stem}", f"{stem}_like", "rand_like", "randn_like")
)

_RESHAPES = (aten.view.default, UNSAFE_VIEW, aten.alias.default, aten.unsqueeze.default)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)


def layouts(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run a view operator on a tensor that has no data, for the sizes and strides of its results."""
    with no_torch_dispatch():
        return operator(*args, **kwargs)


def record_view(operator: Any, x: Node, args: Sequence[Any], results: Sequence[Tensor], lead: int) -> list[Node]:
    """The nodes for a view's results. The first `lead` dimensions stand for the rows, and must stay as they are."""
    source, *args = args
    rank = source.dim()

    def feature_axis(dim: int) -> int:
        if dim % rank < lead:
            raise Unsupported("it picks out rows")
        return dim % rank - 1

    shapes, rows = [], tuple(source.shape)[:lead]
    for result in results:
        shape = tuple(result.shape)
        if shape[:lead] != rows or 0 in shape[lead:]:
            raise Unsupported("it changes the rows")
        shapes.append((1,) * (lead - 1) + shape[lead:])
    if operator is aten.detach.default:
        return [ir.detach(x)]
    unchanged = operator is aten.slice.Tensor and results[0].shape == source.shape
    if operator in _RESHAPES or operator.overloadpacket is aten.squeeze or unchanged:
        return [ir.reshape(x, shapes[0])]
    if operator is aten.expand.default and results[0].dim() == rank:
        return [ir.expand(x, shapes[0])]
    if operator is aten.permute.default and [dim % rank for dim in args[0][:lead]] == list(range(lead)):
        return [ir.permute(x, [dim % rank - 1 for dim in args[0][1:]])]
    if operator is aten.transpose.int:
        order, first, second = list(range(rank - 1)), feature_axis(args[0]), feature_axis(args[1])
        order[first], order[second] = second, first
        return [ir.permute(x, order)]
    if operator is aten.select.int:
        axis = feature_axis(args[0])
        return [ir.reshape(ir.narrow(x, axis, args[1] % x.shape[axis], 1), shapes[0])]
    if operator is aten.slice.Tensor:
        axis = feature_axis(args[0] if args else 0)
        return [sliced(x, axis, range(x.shape[axis])[slice(*[*args[1:], None, None, None][:3])])]
    if operator in _SPLITS:
        unbinds = operator is aten.unbind.int
        dim = args if unbinds else args[1:]  # a split takes its sizes first
        axis = feature_axis(dim[0] if dim else 0)
        lengths = [1 if unbinds else shape[axis] for shape in shapes]
        return [ir.reshape(ir.narrow(x, axis, sum(lengths[:i]), lengths[i]), shape) for i, shape in enumerate(shapes)]
    raise Unsupported("this view is not in the table of operations")


def sliced(x: Node, axis: int, positions: range) -> Node:
    """Evenly spaced positions along an axis: one column of it, when it is folded into rows as long as the step."""
    count, step, length = len(positions), positions.step, x.shape[axis]
    if not count or step < 1:
        raise Unsupported("its slice is empty or runs backwards")
    if step == 1 or count == 1:
        return ir.narrow(x, axis, positions.start, count)
    if count * step > length:
        return ir.cat([sliced(x, axis, positions[:-1]), sliced(x, axis, positions[-1:])], axis)
    start = min(positions.start, length - count * step)
    folded = ir.reshape(ir.narrow(x, axis, start, count * step), (*x.shape[:axis], count, step, *x.shape[axis + 1 :]))
    return ir.reshape(ir.narrow(folded, axis + 1, positions.start - start, 1), ir.resized(x.shape, axis, count))


def written(whole: Node, view: Node, value: Node) -> Node:
    """`whole`, after `value` has been written to a view of it."""
    if view.size == whole.size:
        value = formulas.with_zero_gradient(value, view)
    while view is not whole:
        if view.op not in ("alias", "detach", "reshape", "permute", "narrow"):
            raise Unsupported("it writes to a view that is expanded, or in several parts")
        (x,) = view.args
        if view.op == "narrow":
            axis, start = view.params
            end = start + view.shape[axis]
            parts = ir.narrow(x, axis, 0, start), value, ir.narrow(x, axis, end, x.shape[axis] - end)
            value = ir.cat([part for part in parts if part.size], axis)
        elif view.op == "permute":
            value = ir.permute(value, [view.params.index(axis) for axis in range(len(x.shape))])
        else:
            value = ir.reshape(value, x.shape)
        view = x
    return value


def rebased(view: Node, before: Node, after: Node) -> Node:
    """The same view of what has been written in place of `before`, which may have gained a gradient."""
    return ir.transform([view], lambda node: node.args[0] if node.op == "detach" else node, {before: after})[0]


def is_view_call(function: Any, args: Sequence[Any]) -> bool:
    """Whether this call views its first argument. Indexing does unless it is by tensors or lists."""
    if function is not Tensor.__getitem__:
        return function in VIEW_FUNCTIONS
    items = args[1] if isinstance(args[1], tuple) else args[1:]
    return not any(isinstance(index, (Tensor, list, tuple)) for index in items)


def getters(names: str) -> set[Any]:
    """What `__torch_function__` is given when one of those properties of a tensor is read."""
    return {getattr(Tensor, name).__get__ for name in names.split()}


def methods(names: str) -> set[Any]:
    return {getattr(Tensor, name) for name in names.split()}


(SHAPE,) = getters("shape")
METADATA = frozenset(
    getters("dtype device ndim layout is_cpu is_cuda is_sparse is_nested")
    | methods("dim is_floating_point is_complex element_size __hash__")
    | {torch.is_floating_point}
)
