"""Fusing PyG's own layers, by making the tensors that they gather onto edges deferred ones.

All changes are attributes of the instance that shadow methods. Each is a partial of a function of this module, so
that it survives copying and pickling; stored pickles name these functions. PyG is never imported here: whoever has one
of its layers has done that.
"""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from edgefuse.engine import report
from edgefuse.engine.capture.mode import is_large
from edgefuse.engine.capture.shadows import remove_shadows
from edgefuse.engine.deferred.targets import note_targets, remembering_targets
from edgefuse.engine.execution.borrowing import borrowing
from edgefuse.engine.indices import plain_ids
from edgefuse.engine.modes import state
from edgefuse.engine.recording.arguments import all_of
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.topology import TARGET, Place, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.pyg.edges import (
    FLOWS,
    SIDES,
    defer_if_on_edges,
    gather,
    node_counts,
    topology_between,
)
from edgefuse.pyg.groups import fusing_groups
from edgefuse.pyg.ids import check_edge_index
from edgefuse.pyg.message_passing import MessagePassing

_STEP_HOOKS = "_propagate", "_message", "_aggregate"


class _Step(NamedTuple):
    """The edges of the `propagate` or `edge_updater` that is running."""

    topology: Topology
    ids: dict[Place, Tensor]


_running: ContextVar[_Step | None] = ContextVar("running", default=None)


def accelerate_layers(model: nn.Module) -> None:
    """Those of PyG's in it. Their results stay the same, also under PyG's hooks and explainers."""
    pyg = sys.modules.get("torch_geometric")
    if pyg is None:
        return
    for layer in model.modules():
        if not isinstance(layer, pyg.nn.MessagePassing):
            continue
        if not isinstance(layer, MessagePassing):
            _accelerate_layer(layer, pyg.utils.softmax)
        for module in layer.modules():
            if isinstance(module, pyg.nn.aggr.Aggregation):
                if type(module).reduce is pyg.nn.aggr.Aggregation.reduce:
                    _shadow(module, "reduce", _reduce)
                for name in _methods_calling(pyg.utils.softmax, module):
                    _shadow(module, name, _run_with_fusing_softmax, name)


def _accelerate_layer(layer: nn.Module, softmax: Callable[..., Tensor]) -> None:
    _shadow(layer, "propagate", _run_step, "propagate")
    _shadow(layer, "edge_updater", _run_step, "edge_updater")
    _shadow(layer, "_index_select", _gather)
    # Scores are not deferred in a layer's forward, and other tools read its signature.
    for name in set(_methods_calling(softmax, layer)) - {"forward", "propagate", "edge_updater"}:
        _shadow(layer, name, _run_with_fusing_softmax, name)
    if "_acceleration_hook" not in vars(layer):
        vars(layer)["_acceleration_hook"] = layer.register_forward_pre_hook(_stay_accelerated)
    _shadow(layer, "__prepare_scriptable__", _prepare_for_torchscript)


def _shadow(module: nn.Module, name: str, function: Callable[..., Any], *arguments: Any) -> None:
    """Make the method `name`, of this instance only, call `function(module, *arguments, ...)`."""
    if _needs_shadow(module, name):
        vars(module)[name] = partial(function, module, *arguments)


def _needs_shadow(module: nn.Module, name: str) -> bool:
    """Whether that method is PyG's, or ours for another instance. One that the user has set on the instance stays."""
    own = vars(module).get(name)
    if isinstance(own, partial) and getattr(own.func, "__module__", None) == __name__:
        return own.args[0] is not module
    if isinstance(own, MethodType):
        return own.__func__ in (getattr(type(module), known, None) for known in (name, "_orig_propagate"))
    return own is None


def _stay_accelerated(layer: nn.Module, inputs: Any) -> None:
    """PyG resets `propagate` when an explainer starts or ends, and a shallow copy has the original's shadows."""
    if not is_tracing() and _needs_shadow(layer, "propagate"):
        accelerate_layers(layer)


def _prepare_for_torchscript(layer: Any) -> nn.Module:
    """TorchScript compiles the class's own methods, but would stop at our hook."""
    vars(layer).pop("_acceleration_hook").remove()
    del layer.__prepare_scriptable__
    remove_shadows(layer)
    return layer


@outside_compiler
def _run_step(layer: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    # The `propagate` that PyG generates for each class knows neither edge masks nor decomposition.
    needs_general = method == "propagate" and (layer.explain or layer.decomposed_layers != 1)
    original = getattr(type(layer), "_orig_propagate" if needs_general else method)
    if is_tracing() or state.watching is False:
        return original(layer, *args, **kwargs)
    if "_acceleration_hook" not in vars(layer):  # in a pickle of release 0.1.0, or after TorchScript
        accelerate_layers(layer)

    reduces = method == "propagate"
    names = layer._user_args if reduces else layer._edge_user_args
    gathered = {name[:-2] for name in names if name[-2:] in SIDES}
    try:
        step = _step_for(layer, args, kwargs, names, reduces) if _is_worth_fusing(layer, args, kwargs) else None
    except (TypeError, ValueError) as reason:
        # PyG has its own paths for sparse matrices, and its own errors for bad input.
        report.note("eager", f"PyG runs this step: {reason}")
        step = None

    if step and state.watching:
        state.watching.has_helped = True
    if step and reduces and args and _may_forget_order(layer, args[0]):
        args = (type(args[0])(args[0].as_tensor(), sparse_size=args[0].sparse_size()),)

    def prepared(name: str, value: Any) -> Any:
        return defer_if_on_edges(step.topology, value) if step and name in names and name not in gathered else value

    token = _running.set(step)
    try:
        with borrowing() if reduces else nullcontext(), remembering_targets():
            if step:
                note_targets(step.topology, step.ids[TARGET])
            return original(layer, *args, **{name: prepared(name, value) for name, value in kwargs.items()})
    finally:
        _running.reset(token)


def _is_worth_fusing(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    edges = args[0] if args else kwargs.get("edge_index")
    if not isinstance(edges, Tensor) or edges.layout != torch.strided or edges.dim() != 2:
        return True  # so that it is reported
    tensors = [x for x in all_of(Tensor, (), kwargs) if x.numel() and x.is_floating_point()]
    if not tensors or any(isinstance(x, Recorded) for x in tensors):
        return True
    widths = (x.numel() // x.shape[layer.node_dim] if -x.dim() <= layer.node_dim < x.dim() else 1 for x in tensors)
    return is_large(edges.shape[1], max(widths), tensors[0])


def _step_for(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str], reduces: bool) -> _Step:
    if len(args) > 1:  # what they mean depends on the code that PyG generated for the class
        raise TypeError(f"expected only the edges as a positional argument, got {len(args)}")
    edges: Any = args[0] if args else kwargs.get("edge_index")
    size = kwargs.get("size")
    if _is_edge_index(edges):
        edges, size = edges.as_tensor(), edges.sparse_size()  # PyG takes its size, and ignores the one given
    if type(edges) is not Tensor:
        raise TypeError(f"edge_index must be a tensor or an EdgeIndex, got {type(edges).__name__}")
    check_edge_index(edges)
    ends = edges.unbind()
    counts = node_counts(layer, names, kwargs, size)
    topology = topology_between(layer, ends, counts, reduces)
    return _Step(topology, {side: ends[position] for side, position in FLOWS[layer.flow].items()})


def _is_edge_index(edges: Any) -> bool:
    return isinstance(edges, getattr(sys.modules["torch_geometric"], "EdgeIndex", ()))


def _may_forget_order(layer: Any, edges: Any) -> bool:
    """Some layers take a sorted `EdgeIndex` to a sparse product, which in PyG's own means what their messages do."""
    if not (_is_edge_index(edges) and edges.is_sorted_by_col and getattr(layer, "SUPPORTS_FUSED_EDGE_INDEX", False)):
        return False
    hooks = [value for name, value in vars(layer).items() if name.startswith(_STEP_HOOKS) and name.endswith("_hooks")]
    is_changed = any(hooks) or "message" in vars(layer) or "message_and_aggregate" in vars(layer)
    return type(layer).__module__.startswith("torch_geometric.") and not is_changed


def _gather(layer: Any, features: Tensor, index: Tensor) -> Tensor:
    step = None if torch.compiler.is_compiling() else _running.get()
    if step is not None and not is_tracing() and features.layout == torch.strided:
        for side, ids in step.ids.items():
            # A hook may have swapped the edges or the features since the step began.
            same_edges = type(plain_ids(index)) is Tensor and plain_ids(index).is_set_to(ids)
            if same_edges and features.size(layer.node_dim) == step.topology.count(side):
                return gather(step.topology, side, features, layer.node_dim)
    return type(layer)._index_select(layer, features, index)


def _reduce(
    module: Any,
    x: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    dim_size: int | None = None,
    dim: int = -2,
    reduce: str = "sum",
) -> Tensor:
    """One step in place of PyG's several scatters, each of which would be recorded by itself."""
    may_fuse = (
        type(x) is not Tensor and not is_tracing() and reduce in ("sum", "mean", "max", "min") and x.is_floating_point()
    )
    groups = fusing_groups(x, index, dim_size, dim) if may_fuse else None
    if groups is None:
        return type(module).reduce(module, x, index, ptr, dim_size, dim, reduce)
    return groups.reduce(x, reduce)


def _methods_calling(softmax: Callable[..., Tensor], module: nn.Module) -> Iterator[str]:
    for name in dir(type(module)):
        method = inspect.getattr_static(type(module), name)
        if (
            isinstance(method, FunctionType)
            and "softmax" in method.__code__.co_names
            and method.__globals__.get("softmax") is softmax
            # Such a write would go to our copy of the globals.
            and not any(step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for step in dis.get_instructions(method))
        ):
            yield name


def _run_with_fusing_softmax(module: nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Layers import `softmax` by name, so the method runs on a copy of its globals and nobody else sees ours."""
    method = getattr(type(module), name)
    if is_tracing() or state.watching is False:
        return method(module, *args, **kwargs)
    scope = method.__globals__ | {"softmax": partial(_softmax, method.__globals__["softmax"])}
    rebound = FunctionType(method.__code__, scope, name, method.__defaults__, method.__closure__)
    rebound.__kwdefaults__ = method.__kwdefaults__
    return rebound(module, *args, **kwargs)


def _softmax(
    original: Callable[..., Tensor],
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    groups = fusing_groups(src, index, num_nodes, dim)
    return original(src, index, ptr, num_nodes, dim) if groups is None else groups.softmax(src)
