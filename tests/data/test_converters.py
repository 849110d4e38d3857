import numpy as np
import pandas as pd
import pytest
import torch

import edgefuse as ef
from edgefuse.data import from_pandas, from_pyg, read_graph, to_pandas, to_pyg, to_scipy


@pytest.fixture
def graph():
    graph = ef.graph(([0, 0, 2], [1, 1, 0]), num_nodes=4)
    graph.ndata["feat"], graph.edata["feat"] = torch.randn(4, 2), torch.randn(3, 2, requires_grad=True)
    graph.edata["weight"] = torch.tensor([1.0, 2, 4])
    return graph


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric.data")


def test_to_scipy_sums_parallel_edges(graph):
    assert to_scipy(graph).toarray().tolist() == [[0, 2, 0, 0], [0] * 4, [1, 0, 0, 0], [0] * 4]
    assert to_scipy(graph, "weight").data.tolist() == [3, 4]
    with pytest.raises(ValueError, match="one number for each edge"):
        to_scipy(graph, "feat")


def test_through_pandas(graph, edge_list):
    back = from_pandas(to_pandas(graph), nodes=to_pandas(graph, "nodes"))
    assert (edge_list(back), back.num_nodes()) == (edge_list(graph), 4)
    torch.testing.assert_close(dict(back.edata), dict(graph.edata))
    torch.testing.assert_close(back.ndata["feat"], graph.ndata["feat"])


def test_pandas_keeps_names_and_text(tmp_path):
    edges = pd.DataFrame({"kind": ["x", None], "to": ["007", "NA"], "from": [7, 7], "n": pd.array([1, None], "Int64")})
    nodes = pd.DataFrame({"age": [30, 40]}, index=["NA", "alone"])
    graph = from_pandas(edges, nodes=nodes)
    assert graph.ids.tolist() == ["NA", "alone", "7", "007"]
    np.testing.assert_equal(
        to_pandas(graph, "nodes")["age"].to_dict(), {"NA": 30, "alone": 40, "7": np.nan, "007": np.nan}
    )
    assert to_pandas(graph).to_csv(index=False).split() == ["source,target,kind,n", "7,007,x,1.0", "7,NA,,"]
    to_pandas(graph).to_csv(tmp_path / "edges.csv")
    pd.testing.assert_frame_equal(
        to_pandas(read_graph(tmp_path / "edges.csv", columns=["kind", "n"])), to_pandas(graph)
    )


def test_bad_frames():
    with pytest.raises(ValueError, match="row 1 of 'b' is missing"):
        from_pandas(pd.DataFrame({"a": [1, 2], "b": [2, None]}))
    with pytest.raises(ValueError, match="'c'"):
        from_pandas(pd.DataFrame({"a": [1], "b": [2]}), "c")


def test_through_pyg(graph, edge_list, pyg):
    data = to_pyg(graph)
    assert data.validate() and data.feat is graph.ndata["feat"] and data.edge_feat is graph.edata["feat"]
    back = from_pyg(data)
    assert (edge_list(back), back.num_nodes()) == (edge_list(graph), 4)
    assert (list(back.ndata), list(back.edata)) == (["feat"], ["edge_feat", "weight"])


def test_pyg_batches_keep_their_members(pyg, edge_list):
    index = torch.tensor([[0, 1], [1, 0]])
    members = [
        pyg.Data(torch.randn(2, 3), index, torch.randn(2, 1)),
        pyg.Data(torch.randn(1, 3), index[:, :0], torch.randn(0, 1)),
    ]
    batch = from_pyg(made := pyg.Batch.from_data_list(members))
    first, second = ef.unbatch(batch)
    assert (edge_list(first), edge_list(second), list(batch.ndata)) == ([(0, 1), (1, 0)], [], ["x"])
    torch.testing.assert_close(to_pyg(batch).to_dict(), {**made.to_dict(), "num_nodes": 3})
    assert (list(from_pyg(members[0]).ndata), list(from_pyg(members[0]).edata)) == (["x"], ["edge_attr"])


def test_typed_graphs_through_pyg(pyg):
    data = pyg.HeteroData()
    data["user"].x, data["film"].num_nodes = torch.randn(3, 2), 5
    data["user", "rates", "film"].update({"edge_index": torch.tensor([[0, 2], [4, 4]]), "stars": torch.ones(2)})
    torch.testing.assert_close(to_pyg(from_pyg(data)).to_dict()["user", "rates", "film"], data["rates"].to_dict())
    assert (from_pyg(data).num_nodes("film"), to_pyg(from_pyg(data))["user"].x is data["user"].x) == (5, True)
