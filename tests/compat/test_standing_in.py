import copy
import importlib
import pickle
import sys
import types

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from benchmarks.importing import without_dgl
from edgefuse.compat.namespaces import NAMESPACES
from scripts import list_dgl_names
from tests.compat.layer_cases import LAYERS
from tests.support.twins import TYPED, twins


def test_imports_in_every_spelling(stand_in):
    import dgl.function as fn
    import dgl.nn.pytorch as dglnn
    from dgl import backend, heterograph
    from dgl.base import DGLError
    from dgl.data import DGLDataset
    from dgl.data.utils import Subset, load_graphs
    from dgl.heterograph import DGLGraph
    from dgl.nn.pytorch.conv.cfconv import ShiftedSoftplus
    from dgl.nn.pytorch.softmax import edge_softmax
    from dgl.utils import expand_as_pair

    assert stand_in.__version__.startswith("2.")
    assert (heterograph, DGLGraph, DGLError, load_graphs) == (ef.heterograph, ef.Graph, ef.DGLError, ef.load_graphs)
    assert dglnn.GraphConv is stand_in.nn.conv.GraphConv is dglnn.conv.graphconv.GraphConv is ef.nn.GraphConv
    assert (edge_softmax, stand_in.ops.edge_softmax) == (ef.ops.edge_softmax,) * 2
    assert (DGLDataset, Subset, expand_as_pair) == (ef.data.DGLDataset, ef.data.Subset, ef.utils.expand_as_pair)
    assert ShiftedSoftplus()(torch.zeros(1)).item() == pytest.approx(0, abs=1e-7)
    assert backend.asnumpy(backend.tensor(2.0).requires_grad_()).tolist() == [2]
    assert fn.src_mul_edge(src="h", edge="w", out="m") == fn.u_mul_e("h", "w", "m")
    assert (fn.copy_src("h", "m"), fn.copy_edge("w", "m")) == (fn.copy_u("h", "m"), fn.copy_e("w", "m"))


@pytest.mark.parametrize("module", sorted({sources: name for name, sources in NAMESPACES.items()}.values()))
def test_star_imports(stand_in, module):
    names = {}
    exec(f"from {module} import *", names)
    assert len(names) > 1


def test_older_attributes(stand_in):
    g = stand_in.DGLGraph()
    g.add_nodes(2)
    g.add_edge(0, 1)
    assert (g.in_degree(1), g.has_edge_between(0, 1), g.edge_id(0, 1)) == (1, True, 0)
    layer = stand_in.nn.GATConv(4, 3, 2)
    assert (layer._out_feats, layer._num_heads) == (3, 2)
    layer._out_feats = 5
    assert (layer._out_feats, layer.out_feats) == (5, 3)


ROWS, MATRICES, IDS = torch.arange(6.0).view(3, 2), torch.arange(8.0).view(2, 2, 2), torch.tensor([1, 0, 1])
HELPERS = {
    "reorder_nodes": lambda lib, g: [(h := lib.partition.reorder_nodes(g, [2, 0, 1])).edges(), h.ndata["orig_id"]],
    "find_exclude_eids": lambda lib, g: lib.dataloading.find_exclude_eids(g, IDS[:1], "reverse_id", IDS[:2]),
    "recursive_apply": lambda lib, g: lib.utils.recursive_apply({"a": [1, (2, 3)]}, pow, 2),
    "matmul": lambda lib, g: [lib.nn.utils.matmul_maybe_select(x, MATRICES[0]) for x in (ROWS, IDS)],
    "bmm": lambda lib, g: [lib.nn.utils.bmm_maybe_select(x, MATRICES, 1 - IDS) for x in (ROWS, IDS)],
    "take": lambda lib, g: lib.backend.take(MATRICES, IDS[None], 1),
    "pad": lambda lib, g: [lib.backend.pad_packed_tensor(ROWS, [1, 2], -1, least) for least in (None, 4)],
    "pack": lambda lib, g: lib.backend.pack_padded_tensor(MATRICES, [1, 2]),
    "sparse_matrix": lambda lib, g: lib.backend.sparse_matrix(ROWS[1], ("coo", torch.stack(g.edges())), (3, 3)),
}


@pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)
def test_a_small_helper_gives_what_dgls_does(dgl, stand_in, helper):
    assert_close(*(helper(library, library.graph(([0, 1], [1, 2]))) for library in (stand_in, dgl)))


def test_a_sampler_that_names_its_lazy_features_has_them(stand_in, g):
    class Sampler(stand_in.dataloading.BlockSampler):
        def sample(self, g, seeds):
            block = stand_in.to_block(stand_in.in_subgraph(g, seeds), seeds)
            stand_in.set_src_lazy_features(block, ["id"])
            return self.assign_lazy_features(block)

    g.ndata["id"] = g.nodes()
    loader = stand_in.dataloading.DataLoader(g, [0], Sampler())
    with loader.enable_cpu_affinity():
        [block] = loader
    assert_close(block.srcdata["id"], block.srcdata[ef.NID])


def test_changing_a_private_option_changes_the_layer(dgl, stand_in, g, dgl_g):
    ours, theirs = (library.nn.APPNPConv(1, 0.1) for library in (stand_in, dgl))
    for layer in ours, theirs:
        layer._k, layer._alpha = 3, 0.5
    x = torch.randn(12, 2)
    assert_close(ours(g, x), theirs(dgl_g, x))


def test_only_a_block_is_a_dglblock(stand_in, g):
    from dgl.heterograph import DGLBlock

    assert isinstance(ef.to_block(g), DGLBlock) and not isinstance(g, DGLBlock)


def test_what_is_lacking_says_so(stand_in, g):
    assert not hasattr(stand_in, "graphbolt") and not hasattr(g, "shared_memory")
    for statement, error, name in [
        ("dgl.metis_partition", AttributeError, "dgl.metis_partition"),
        ("g.shared_memory('name')", AttributeError, "DGLGraph.shared_memory"),
        ("import dgl.distributed", ImportError, "dgl.distributed"),
        ("from dgl.nn.pytorch import TWIRLSConv", ImportError, "dgl.nn.pytorch.TWIRLSConv"),
    ]:
        with pytest.raises(error, match=f"edgefuse stands in for DGL here, and has no {name};"):
            exec(statement, {"dgl": stand_in, "g": g})


def test_a_second_call_changes_nothing(stand_in):
    path = sys.path.copy()
    ef.install_as_dgl()
    assert sys.modules["dgl"] is stand_in and sys.path == path


def test_real_dgl_is_not_replaced(dgl):
    with pytest.raises(RuntimeError, match="DGL is already imported"):
        ef.install_as_dgl()
    assert sys.modules["dgl"] is dgl


def test_the_remains_of_a_failed_import_are_cleared():
    with without_dgl():
        sys.modules["dgl._ffi"] = types.ModuleType("dgl._ffi")
        ef.install_as_dgl()
        assert "dgl._ffi" not in sys.modules


@pytest.mark.full
def test_a_spawned_worker_finds_it(stand_in, tmp_path):
    (tmp_path / "stranded.py").write_text(
        "import dgl\nclass Rings(list):\n __getitem__ = lambda _, n: dgl.graph(([0], [n]))"
    )
    sys.path.append(str(tmp_path))
    rings = importlib.import_module("stranded").Rings(range(3))
    [batch] = stand_in.dataloading.GraphDataLoader(rings, batch_size=3, num_workers=1, multiprocessing_context="spawn")
    assert batch.batch_num_nodes().tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_that_dgl_pickled(dgl, endpoints, name):
    edges, (arguments, inputs) = (endpoints[0], torch.arange(43) % 12), LAYERS[name]
    theirs = getattr(dgl.nn, name)(*arguments(dgl)).eval()
    pickled = pickle.dumps(theirs)
    with without_dgl(), ef.eager():
        ef.install_as_dgl()
        ours = copy.deepcopy(pickle.loads(pickle.dumps(pickle.loads(pickled))))
        found = ours(ef.graph(edges), *inputs)
    assert type(ours) is getattr(ef.nn, name)
    assert_close(found, theirs(dgl.graph(edges), *inputs))


def attributes(layer):
    return {**vars(layer), **layer._modules, **layer._buffers}


@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"HeteroGraphConv"}))
def test_a_layer_has_the_attributes_of_dgls(dgl, stand_in, endpoints, name):
    (arguments, inputs), g = LAYERS[name], ef.graph((endpoints[0], torch.arange(43) % 12))
    ours, theirs = (getattr(library.nn, name)(*arguments(library)).eval() for library in (stand_in, dgl))
    for attribute, expected in attributes(theirs).items():
        found = getattr(ours, attribute)
        assert (found is None) == (expected is None), attribute
        assert not isinstance(expected, int | float | str) or found == expected, attribute
    ours.load_state_dict(theirs.state_dict())
    with ef.eager():
        assert_close(ours(g, *inputs), theirs(dgl.graph(g.edges()), *inputs))


def test_a_layers_arguments_may_all_be_named(stand_in):
    assert stand_in.nn.GCN2Conv(in_feats=3, layer=2)._in_feats == 3


def test_a_message_method_that_would_be_skipped_is_refused(stand_in):
    class Layer(stand_in.nn.GINEConv):
        def message(self, edges):
            return {"m": edges.src["hn"]}

    with pytest.raises(TypeError, match="calls no method `message`"):
        Layer()


def test_private_names_of_a_graph(dgl, stand_in):
    ours, theirs = twins(dgl, TYPED)
    for name in "_etype2canonical", "_canonical_etypes", "_etypes", "_ntypes":
        assert getattr(ours, name) == getattr(theirs, name)


def test_a_message_function_finds_its_graph(g):
    g.apply_edges(lambda edges: {"count": edges._graph.batch_num_edges().expand(len(edges))})
    assert g.edata["count"].tolist() == [43] * 43


def test_the_list_of_what_is_covered_is_current(dgl):
    page = list_dgl_names.PAGE.read_text(encoding="utf-8")
    assert list_dgl_names.HEADER in page
    assert list_dgl_names.updated(page, dgl) == page, "run python -m scripts.list_dgl_names"
