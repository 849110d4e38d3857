"""Each model fits a small sample of the data that it was made for."""

import pytest
import torch
import torch.nn.functional as F

from edgefuse.data import MoleculeFeaturiser, TextFeaturiser, load_gin, load_moleculenet, load_texts, read_qm9
from edgefuse.models import DMPNN, GIN, MPAD, GilmerMPNN, HierarchicalMPAD, TextING

pytestmark = pytest.mark.sampled


def fit(model, arguments, targets, loss=F.mse_loss, steps=120):
    """The model's outputs, in evaluation mode, after training on one batch."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)  # so that BatchNorm's averages catch up
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model(*arguments), targets).backward()
        optimizer.step()
        decay.step()
    return model.eval()(*arguments)


def accuracy(model, arguments, labels):
    return (fit(model, arguments, labels, F.cross_entropy).argmax(1) == labels).float().mean()


def unexplained_variance(model, arguments, targets):
    targets = (targets - targets.mean(0)) / targets.std(0)
    return F.mse_loss(fit(model, arguments, targets), targets)


@pytest.mark.parametrize("learn_eps", [False, True])
def test_gin_learns_mutag(data_dir, learn_eps):
    data = load_gin("MUTAG", data_dir / "gin")
    g = data.graphs.batch(slice(None))
    model = GIN(g.ndata["feat"].shape[1], 2, 16, learn_eps=learn_eps)
    assert accuracy(model, (g, g.ndata["feat"]), data.labels) > 0.85  # the larger class has 0.66


def test_dmpnn_learns_freesolv(data_dir):
    data, ids = load_moleculenet("FreeSolv", data_dir / "moleculenet"), slice(50)
    g, model = data.graphs.batch(ids), DMPNN(data.featuriser.node_width, data.featuriser.edge_width, 1, 64)
    assert unexplained_variance(model, (g, g.ndata["feat"], g.edata["feat"]), data.targets[ids]) < 0.2


@pytest.fixture(scope="module")
def qm9(data_dir):
    data = read_qm9(data_dir / "qm9" / "qm9_10k.sdf.gz", without={f"gdb_{i}" for i in range(140_000) if i % 300})
    return data.sources, data.targets[:, [data.target_names.index("u0")]]


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        ("distances", {}),
        ("distances", {"towers": 2}),
        ("bins", {"message": "matrix", "readout": "gated"}),
        ("virtual", {"message": "matrix"}),
        ("bonds", {"master_feats": 8, "readout": "gated"}),
    ],
)
def test_gilmer_learns_qm9(qm9, edges, options):
    (molecules, energies), featuriser = qm9, MoleculeFeaturiser("gilmer", edges)
    g = featuriser(molecules).batch(slice(None))
    e, width = (
        (g.edata["feat"], featuriser.edge_width)
        if edges == "distances"
        else (g.edata["type"], featuriser.num_edge_types)
    )
    model = GilmerMPNN(
        featuriser.node_width,
        width,
        1,
        16,
        2,
        edge_hidden_feats=8,
        set2set_steps=2,
        edge_layers=1,
        output_hidden_feats=32,
        **options,
    )
    assert unexplained_variance(model, (g, g.ndata["feat"], e), energies) < 0.2


@pytest.mark.parametrize("variant", ["texting", "mpad", "sentence-att", "clique", "path"])
def test_text_models_learn_subjectivity(data_dir, variant):
    data, hierarchical = load_texts("subjectivity", data_dir / "mpad"), variant not in ("texting", "mpad")
    texts, labels = data.texts[::200], data.labels[::200]
    featuriser = TextFeaturiser() if variant == "texting" else TextFeaturiser(2, directed=True, sentences=hierarchical)
    featuriser = featuriser.fit(texts)
    g, *sentences = featuriser(texts).dataset().batch()
    x = torch.randn(len(featuriser.vocabulary), 32)[g.ndata["word"]]
    options = {"in_feats": 32, "out_feats": 2, "hidden_feats": 16, "dropout": 0.1}
    plain = {"texting": TextING, "mpad": MPAD}
    model = HierarchicalMPAD(variant=variant, **options) if hierarchical else plain[variant](**options)
    assert accuracy(model, (g, x, g.edata["weight"], *sentences), labels) > 0.9  # half are of each class
