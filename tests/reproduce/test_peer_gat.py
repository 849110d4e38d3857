from types import SimpleNamespace

import pytest
import torch

import edgefuse as ef
from edgefuse.models import GAT
from edgefuse.training import NodeClassification, evaluate
from reproduce.peer_gat import PeerGAT, TwoHops

pytestmark = [pytest.mark.parametrize("peer", ["dgl", "pyg"]), pytest.mark.filterwarnings("ignore:Sparse CSR")]


@pytest.fixture(autouse=True)
def installed(peer):
    pytest.importorskip({"dgl": "dgl", "pyg": "torch_geometric"}[peer])


@pytest.fixture
def data():
    torch.manual_seed(0)
    return SimpleNamespace(
        graph=ef.graph(tuple(torch.randint(60, (2, 120))), num_nodes=60),  # directed, so a reversed edge shows
        features=torch.randn(60, 10).relu(),
        labels=torch.arange(60) % 3,
        classes=list("abc"),
        splits={"train": torch.tensor([41, 7, 20, 3]), "validation": torch.arange(60) > 50},
    )


def test_two_hops_on_a_peer_give_the_whole_graphs_scores_and_gradients(peer, data):
    ours = GAT(10, 3, num_output_heads=2, dropout=0.0)
    theirs, whole, two_hops = PeerGAT(ours, peer), NodeClassification(data), TwoHops(data, "cpu")
    expected = torch.autograd.grad(next(whole.losses(ours)), ours.hidden.fc.weight)
    weight = theirs.hidden.conv.fc.weight if peer == "dgl" else theirs.hidden.conv.lin.weight
    torch.testing.assert_close(torch.autograd.grad(next(two_hops.losses(theirs)), weight), expected)
    assert evaluate(theirs, two_hops, "validation") == pytest.approx(evaluate(ours, whole, "validation"), rel=1e-5)


def test_the_peer_drops_messages_in_training_only(peer, data):
    theirs, task = PeerGAT(GAT(10, 3, dropout=0.0, message_dropout=1.0), peer), TwoHops(data, "cpu")
    even_odds = pytest.approx(torch.tensor(3.0).log().item())
    assert next(task.losses(theirs)).item() == even_odds
    assert evaluate(theirs, task, "train")["loss"] != even_odds
