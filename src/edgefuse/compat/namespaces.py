"""DGL's modules, and the modules of edgefuse that hold their names."""

TOP = ("edgefuse", "edgefuse.compat.traversal", "edgefuse.compat.transforms", "edgefuse.compat.matrices")
LAYERS = ("edgefuse.nn", "edgefuse.nn.functional")
SAMPLING = ("edgefuse.compat.sampling", "edgefuse.sampling")
DATA = (
    "edgefuse.compat.files",
    "edgefuse.compat.dgl_dataset",
    "edgefuse.compat.graph_files",
    "edgefuse.formats.saved_graphs",
    "edgefuse.compat.datasets",
)
CONVOLUTIONS = """
    agnn appnp atomic cf cheb densecheb densegraph densesage dgn dotgat edge edgegat egat egnn gat gatedgcn gatedgraph
    gatv2 gcn2 gin gine gmm graph hgt nn pna relgraph sage sg tag
"""
LAYER_MODULES = " ".join(
    ["conv explain explain.gnnexplainer factory functional glob gt hetero linear link network_emb softmax utils"]
    + ["link.edgepred link.transe link.transr"]
    + [f"conv.{name}conv" for name in CONVOLUTIONS.split()]
)


def _package(name: str, sources: tuple[str, ...], submodules: str = "") -> dict[str, tuple[str, ...]]:
    """DGL's packages export the names of their submodules, so one list serves them all."""
    return dict.fromkeys([name, *(f"{name}.{submodule}" for submodule in submodules.split())], sources)


NAMESPACES = {
    **_package("dgl", TOP, "base batch convert generators heterograph merge propagate readout subgraph"),
    **_package("dgl", TOP, "homophily label_informativeness partition"),
    **_package("dgl", TOP, "transform transforms transforms.functional transforms.module traversal"),
    **_package("dgl.backend", ("edgefuse.compat.backend",), "pytorch pytorch.tensor"),
    **_package("dgl.data", DATA, "adapter citation_graph dgl_dataset gindt graph_serialize ppi reddit tu utils"),
    **_package("dgl.data", DATA, "tensor_serialize"),
    **_package("dgl.dataloading", ("edgefuse.dataloading",), "base dataloader graphsaint neighbor_sampler shadow"),
    **_package("dgl.dataloading.negative_sampler", ("edgefuse.dataloading.negative_sampler",)),
    **_package("dgl.frame", ("edgefuse.init", "edgefuse.graphs.access.schema")),
    **_package("dgl.function", ("edgefuse.function",), "base message reducer"),
    **_package("dgl.geometry", ("edgefuse.geometry",), "fps"),
    **_package("dgl.init", ("edgefuse.init",)),
    **_package("dgl.multiprocessing", ("torch.multiprocessing",)),
    **_package("dgl.nn", LAYERS, LAYER_MODULES),
    **_package("dgl.nn.pytorch", LAYERS, LAYER_MODULES),
    **_package("dgl.ops", ("edgefuse.ops",), "edge_softmax gather_mm sddmm segment spmm"),
    **_package("dgl.random", ("edgefuse", "edgefuse.compat.sampling")),
    **_package("dgl.sampling", SAMPLING, "negative neighbor node2vec_randomwalk pinsage randomwalks"),
    **_package("dgl.sparse", ("edgefuse.sparse",), "sparse_matrix"),
    **_package("dgl.udf", ("edgefuse.udf",)),
    **_package("dgl.utils", ("edgefuse.utils",), "internal"),
}
# Modules that can be imported from, but whose name in their package is that of a function.
SHADOWED = {"dgl.batch", "dgl.heterograph", "dgl.merge", "dgl.ops.edge_softmax", "dgl.ops.gather_mm"}


def not_covered(name: str) -> str:
    return f"edgefuse stands in for DGL here, and has no {name}; its docs/migrating.md lists what is covered"
