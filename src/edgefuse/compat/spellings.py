"""Names from earlier releases of DGL, and private ones that projects use, for things that edgefuse has."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import edgefuse as ef
from edgefuse import function as fn
from edgefuse.common.errors import DGLWarning
from edgefuse.compat import sampling
from edgefuse.compat.namespaces import not_covered
from edgefuse.compat.pickles import PICKLED_NAMES
from edgefuse.dataloading.loader import collate_graphs
from edgefuse.graphs.endpoints import inverse_permutation
from edgefuse.graphs.parts.ids import Ids, as_ids, is_all
from edgefuse.graphs.passing.builtins import BuiltinMessage, BuiltinReduce
from edgefuse.graphs.structure import Graph
from edgefuse.nn import set_transformer
from edgefuse.nn.atomic_conv import RadialPooling
from edgefuse.nn.pna_conv import PNAConvTower


def apply_each(data: Mapping[Any, Any] | Sequence[Any], fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`fn` of each value of a dict, of each item of a list, or of anything else as a whole."""
    if isinstance(data, Mapping):
        return {key: fn(value, *args, **kwargs) for key, value in data.items()}
    return [fn(item, *args, **kwargs) for item in data] if isinstance(data, Sequence) else fn(data, *args, **kwargs)


def recursive_apply(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`apply_each`, also to the dicts, lists and tuples within."""
    if not isinstance(data, Mapping | list | tuple):
        return fn(data, *args, **kwargs)
    applied = apply_each(data, recursive_apply, fn, *args, **kwargs)
    return tuple(applied) if isinstance(data, tuple) else applied


def seed(val: int) -> None:
    torch.manual_seed(val)


def reorder_nodes(g: Graph, new_node_ids: Ids) -> Graph:
    """The bare graph in which node i is node `new_node_ids[i]`. The field "orig_id" holds the old ids."""
    old_ids = inverse_permutation(as_ids(new_node_ids, "node"), g.num_nodes(), "new_node_ids")
    new_ids = old_ids.argsort()
    reordered = ef.graph(tuple(new_ids[end] for end in g.edges()), num_nodes=g.num_nodes(), idtype=g.idtype)
    reordered.ndata["orig_id"] = old_ids
    return reordered


def matmul_maybe_select(A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
    """`A @ B`, where ids stand for one-hot rows."""
    return B[A] if _are_ids(A) else A @ B


def bmm_maybe_select(A: torch.Tensor, B: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """Each row of `A` times its matrix in `B[index]`, where ids stand for one-hot rows."""
    return B[index, A] if _are_ids(A) else ef.ops.gather_mm(A, B, idx_b=index)


def _are_ids(rows: torch.Tensor) -> bool:
    return rows.dtype == torch.int64 and rows.dim() == 1


class _MatchesBlocks(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Graph) and instance.is_block


class DGLBlock(metaclass=_MatchesBlocks):
    """For `isinstance`. A block is a `Graph` here, and has no class of its own."""


def dgl_warning(message: str, category: type[Warning] = DGLWarning, stacklevel: int = 2) -> None:
    warnings.warn(message, category, stacklevel + 1)


def is_sorted_srcdst(src: torch.Tensor, dst: torch.Tensor, *counts: int | None) -> tuple[bool, bool]:
    """Whether edges come in order of source; and whether they also do in order of target, for each source."""
    by_source = bool((src.diff() >= 0).all())
    return by_source, by_source and bool(((src.diff() > 0) | (dst.diff() >= 0)).all())


# These tell DGL which fields to fetch for a sample. Here a sample always has them all.
_LAZY_FEATURES = {f"set_{kind}_lazy_features": lambda g, feature_names: None for kind in ("node", "edge", "src", "dst")}

# By the module of edgefuse that each adds to.
OLDER_NAMES = {
    "edgefuse": SimpleNamespace(
        BatchedDGLGraph=Graph,
        DGLBlock=DGLBlock,
        DGLWarning=DGLWarning,
        apply_each=apply_each,
        as_heterograph=lambda g: g,
        as_immutable_graph=lambda g: g,
        backend_name="pytorch",
        batch_hetero=ef.batch,
        dgl_warning=dgl_warning,
        is_all=is_all,
        is_libxsmm_enabled=lambda: False,
        laplacian_pe=ef.lap_pe,
        reorder_nodes=reorder_nodes,
        seed=seed,
        to_hetero=ef.to_heterogeneous,
        to_homo=ef.to_homogeneous,
        to_simple_graph=ef.to_simple,
        unbatch_hetero=ef.unbatch,
        use_libxsmm=lambda flag: None,
        **_LAZY_FEATURES,
    ),
    "edgefuse.compat.files": SimpleNamespace(
        generate_mask_tensor=lambda mask: torch.as_tensor(mask).bool(),
        idx2mask=lambda idx, len: np.isin(np.arange(len), idx).astype(float),
        loadtxt=lambda path, delimiter, dtype=None: np.loadtxt(path, dtype or float, delimiter=delimiter, ndmin=2),
    ),
    "edgefuse.dataloading": SimpleNamespace(
        GraphCollator=lambda: SimpleNamespace(collate=collate_graphs),
        find_exclude_eids=sampling.find_exclude_eids,
        **_LAZY_FEATURES,
    ),
    "edgefuse.function": SimpleNamespace(
        BuiltinFunction=BuiltinMessage | BuiltinReduce,
        copy_edge=lambda edge, out: fn.copy_e(edge, out),
        copy_src=lambda src, out: fn.copy_u(src, out),
        src_mul_edge=lambda src, edge, out: fn.u_mul_e(src, edge, out),
    ),
    "edgefuse.nn": SimpleNamespace(
        Identity=torch.nn.Identity,
        InducedSetAttentionBlock=set_transformer.InducedSetAttentionBlock,
        MultiHeadAttention=set_transformer.MultiHeadAttention,
        PMALayer=set_transformer.PMALayer,
        PNAConvTower=PNAConvTower,
        SetAttentionBlock=set_transformer.SetAttentionBlock,
        RadialPooling=RadialPooling,
        expand_as_pair=ef.utils.expand_as_pair,
        knn_graph=ef.knn_graph,
        matmul_maybe_select=matmul_maybe_select,
        bmm_maybe_select=bmm_maybe_select,
        pairwise_squared_distance=lambda x: torch.cdist(x, x).square(),
        radius_graph=ef.radius_graph,
        segmented_knn_graph=ef.segmented_knn_graph,
        **PICKLED_NAMES,
    ),
    "edgefuse.utils": SimpleNamespace(
        recursive_apply=recursive_apply,
        get_num_threads=torch.get_num_threads,
        is_sorted_srcdst=is_sorted_srcdst,
        set_num_threads=torch.set_num_threads,
    ),
}

GRAPH_METHODS = {
    "add_edge": "add_edges",
    "edge_id": "edge_ids",
    "has_edge_between": "has_edges_between",
    "has_node": "has_nodes",
    "in_degree": "in_degrees",
    "out_degree": "out_degrees",
}
GRAPH_FUNCTIONS = (
    ef.sampling.global_uniform_negative_sampling,
    ef.sampling.select_topk,
    sampling.sample_neighbors,
    sampling.sample_neighbors_fused,
)
GRAPH_ATTRIBUTES: dict[str, Callable[[Graph], Any]] = {
    "_canonical_etypes": attrgetter("canonical_etypes"),
    "_edge_frames": lambda g: [relation.edata for relation in g.relations],
    "_etype2canonical": lambda g: {own[1]: own if len(g.etype_ids(own[1])) == 1 else () for own in g.canonical_etypes},
    "_etypes": attrgetter("etypes"),
    "_node_frames": Graph.all_node_frames,
    "_ntypes": attrgetter("ntypes"),
    "is_pinned": lambda g: lambda: False,
    "readonly": lambda g: lambda readonly_state=True: g,
    # These only tune where and when DGL keeps its data.
    **dict.fromkeys(["materialize_data", "pin_memory_", "unpin_memory_"], lambda g: lambda: g),
}
UNSUPPORTED_METHODS = """
    _graph get_edge_storage get_node_storage sample_etype_neighbors sample_labors sample_neighbors_biased shared_memory
    to_cugraph
"""


class Computed:
    """An attribute that is worked out when it is read, unless the instance has its own."""

    def __init__(self, get: Callable[[Any], Any]) -> None:
        self._get = get

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self._get(instance)


def add_older_attributes() -> None:
    """Give the Graph, the samplers and the loader their other names."""

    def add(owner: type, name: str, get: Callable[[Any], Any]) -> None:
        if not hasattr(owner, name):
            setattr(owner, name, Computed(get))

    def refusal(name: str) -> Callable[[Graph], None]:
        def refuse(g: Graph) -> None:
            raise AttributeError(not_covered(f"DGLGraph.{name}"))

        return refuse

    for old, new in GRAPH_METHODS.items():
        add(Graph, old, attrgetter(new))
    for name in UNSUPPORTED_METHODS.split():
        add(Graph, name, refusal(name))
    for name, get in GRAPH_ATTRIBUTES.items():
        add(Graph, name, get)
    for function in GRAPH_FUNCTIONS:
        add(Graph, function.__name__, function.__get__)
    add(ef.dataloading.BlockSampler, "assign_lazy_features", lambda sampler: lambda result: result)
    add(ef.dataloading.DataLoader, "enable_cpu_affinity", lambda loader: lambda *args, **kwargs: nullcontext())
