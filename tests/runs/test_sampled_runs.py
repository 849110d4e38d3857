import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import edgefuse as ef
from edgefuse import runs
from edgefuse.cli import main
from edgefuse.formats.tables import stream_table
from edgefuse.runs.kinds import sampled, stored_graph
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from tests.support.communities import write_communities
from tests.support.tables import read_csv, write_csv


def chances(path):
    return {row["id"]: float(row["probability_label_odd"]) for row in read_csv(path) if not row.get("reason")}


def test_sampled_training_learns_and_predicts_with_every_neighbour(monkeypatch):
    for module in (sampled, stored_graph):
        monkeypatch.setattr(module, "stream_table", partial(stream_table, rows=17))
    edges, nodes = write_communities(Path())
    run = runs.train(runs.SampledNodes(edges, nodes, fanout=[2, 2]), out="run", epochs=8)
    assert run.result["test"]["accuracy"] == 1
    assert "1 nodes of the edges have no row in the table." in run.result["notes"]

    ids = [row["id"] for row in read_csv(nodes)] + ["unlisted"]
    ends = torch.tensor([[ids.index(name) for name in row.values()] for row in read_csv(edges)])
    whole = ef.to_bidirected(ef.graph(tuple(ends.T), num_nodes=len(ids))).remove_self_loop()
    scaling = run.folds[0].fitted["featuriser"]
    x = (torch.tensor([[float(row["x"])] for row in read_csv(nodes)]) - scaling["mean"][0]) / scaling["scale"][0]
    outputs = run.models[0](whole, torch.cat([x, torch.zeros(1, 1)])).softmax(1)[:, 1]
    expected = pytest.approx(dict(zip(ids, outputs.tolist(), strict=True)), abs=1e-5)

    shutil.move("run", "moved")
    runs.predict("moved", write_csv("ids.csv", ["id"], [[name] for name in ["new", *ids]]), "out.csv", embeddings=True)
    assert chances("out.csv") == expected
    assert read_csv("out.csv")[0]["reason"] == "the graph has no node 'new'"
    assert chances("out.csv") | chances("moved/test_predictions.csv") == expected
    runs.predict("moved", nodes, "other.csv", edges=edges)
    assert chances("other.csv") | {"unlisted": chances("out.csv")["unlisted"]} == expected


def test_predicting_gives_no_file_a_name_in_the_cache(tmp_path, monkeypatch):
    """So nothing is left there if it is killed."""
    edges, nodes = write_communities(Path())
    run = runs.train(runs.SampledNodes(edges, nodes), out="run", epochs=1)
    (cache := tmp_path / "cache").mkdir()
    monkeypatch.setattr(stored_graph, "cache_folder", lambda: cache)
    listings, featurise = [], NodeFeaturiser.__call__
    monkeypatch.setattr(NodeFeaturiser, "__call__", lambda *x: listings.append([*cache.iterdir()]) or featurise(*x))
    runs.predict(run, nodes, "out.csv", edges=edges)
    runs.predict(run, write_csv("new.csv", ["id", "x"], [("new", 1)]), "out.csv")
    assert len(listings) == 2 and not any(cache.iterdir())
    assert listings == [[], []] or sys.platform == "win32"  # there they have names, until the system deletes them


def test_a_graph_that_cannot_be_built_leaves_nothing():
    _, nodes = write_communities(Path())
    with pytest.raises(ValueError, match="no id in column 'id', such as 'n0', has an edge"):
        runs.train(runs.SampledNodes(write_csv("other.csv", ["source", "target"], [(1, 2)]), nodes), out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(("fanout", "status"), [("3,-1,3", 0), ("ten", 2), ("10,0", 1)])
def test_the_command_takes_a_number_for_each_layer(fanout, status):
    edges, nodes = write_communities(Path())
    assert (
        main(f"train nodes --edges {edges} --nodes {nodes} --label label --epochs 1 --fanout {fanout}".split())
        == status
    )


def test_ids_that_the_first_release_stored_keep_their_meaning():
    numbers = NodeNumbers(["7", "7.0", "8.0", "'@ann", "x"])
    assert numbers.ids_meant(["7", "7.0", "8", "8.0", "@ann", "9.0"]) == ["7", "7.0", "8.0", "8.0", "'@ann", "9"]


def test_ids_get_the_same_numbers_as_text_and_as_whole_numbers():
    numbers = NodeNumbers(["7", "007", "a"])
    assert numbers.add(np.array([3, 7, 3])).tolist() == [3, 0, 3]
    assert numbers.add(np.array(["b", "3", "007", "9"], object)).tolist() == [4, 3, 1, 5]
    assert numbers.add(np.array([9, 10**15])).tolist() == [5, 6]
    assert numbers.add(np.array([100, 9, 7])).tolist() == [7, 5, 0]
    assert numbers.ids() == ["7", "007", "a", "3", "b", "9", str(10**15), "100"]
