import gzip

import torch
from torch.testing import assert_close

from edgefuse.data import load_cora


def test_sizes_and_split():
    cora = load_cora()
    assert (cora.graph.num_nodes(), cora.graph.num_edges(), cora.features.shape) == (2708, 10556, (2708, 1433))
    assert_close(cora.features.to_dense().sum(1), torch.ones(2708))
    assert cora.labels[cora.splits["train"]].bincount().tolist() == [20] * 7
    assert (len(cora.splits["validation"]), len(cora.splits["test"])) == (500, 1000)
    assert len(torch.cat(list(cora.splits.values())).unique()) == 1640


def test_equals_the_published_files(data_dir):
    cora, folder = load_cora(), data_dir / "cora-linqs"
    with gzip.open(folder / "cora.content.gz", "rt") as file:
        papers = [line.split() for line in file]
    assert [cora.classes[label] for label in cora.labels] == [paper[-1] for paper in papers]
    assert (cora.features.to_dense() > 0).tolist() == [[word == "1" for word in paper[1:-1]] for paper in papers]

    cited = {tuple(line.split()) for line in (folder / "cora.cites").read_text().splitlines()}
    edges = {(papers[u][0], papers[v][0]) for u, v in torch.stack(cora.graph.edges(), 1).tolist()}
    assert edges == cited | {pair[::-1] for pair in cited}
