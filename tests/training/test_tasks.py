import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.data import TextFeaturiser, load_cora
from edgefuse.dataloading import GraphDataset, PackedGraphs
from edgefuse.models import HierarchicalMPAD
from edgefuse.training import GRAPH_RECIPES, GraphClassification, GraphRegression, evaluate, fit

SIZES = torch.arange(40) % 8 + 2
SPLITS = {"train": torch.arange(24), "validation": torch.arange(24, 32), "test": torch.arange(39, 31, -1)}


@pytest.fixture(scope="module")
def paths():
    """Paths of `SIZES` nodes, whose features are all 1."""
    graphs = PackedGraphs.of(ef.to_bidirected(ef.graph((torch.arange(n - 1), torch.arange(1, n)))) for n in SIZES)
    graphs.ndata["feat"] = torch.ones(int(SIZES.sum()), 1)
    graphs.edata["feat"] = torch.ones(int(graphs.batch_num_edges().sum()), 1)
    return graphs


class Constant(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(width))

    def forward(self, graph, x):
        return self.value.expand(graph.batch_size, -1)


def trained(name, task, *widths):
    torch.manual_seed(0)
    recipe = GRAPH_RECIPES[name]
    model = recipe.model(*widths, hidden_feats=32)
    fit(model, task, replace(recipe, learning_rate=0.01).optimizer(model), replace(recipe.schedule, epochs=40))
    return model


def test_classification_learns(paths):
    task = GraphClassification(GraphDataset(paths, (SIZES > 5).long()), SPLITS, batch_size=8)
    assert evaluate(trained("gin", task, 1, 2), task, "test")["accuracy"] == 1


def test_regression_learns_and_predicts_in_the_units_and_order_given(paths):
    targets = 1000 + 100.0 * SIZES.unsqueeze(1)
    task = GraphRegression(GraphDataset(paths, targets), SPLITS, batch_size=8, edge_field="feat")
    assert_close(
        task.predict(trained("dmpnn", task, 1, 1, 1), "test"), targets[SPLITS["test"]].double(), atol=49, rtol=0
    )


def test_regression_scales_by_the_training_graphs_and_skips_gaps(paths):
    nan = math.nan
    targets = torch.tensor([[1, 5], [5, nan], [nan, 5], [6, 9], [-1, nan]])
    splits = {"train": torch.arange(3), "test": torch.tensor([3, 4])}
    task, model = GraphRegression(GraphDataset(paths[:5], targets), splits), Constant(2)
    assert [(target.mean, target.scale) for target in task.objective.targets] == [(3, 2), (5, 1)]
    expected = {"rmse": (12.5**0.5 + 4) / 2, "mae": (3.5 + 4) / 2, "loss": (1.5**2 + 2**2 + 4**2) / 3}
    expected["error"] = (1.5 + 2 + 4) / 3
    assert evaluate(model, task, "test") == pytest.approx(expected)
    [loss] = task.losses(model)
    assert (loss.item(), torch.autograd.grad(loss, model.value)[0].tolist()) == (0.5, [0, 0])


@pytest.mark.parametrize(("epoch_batches", "expected"), [(None, 3), (7, 7)])
def test_the_length_is_the_number_of_batches(paths, epoch_batches, expected):
    task = GraphClassification(GraphDataset(paths, SIZES), SPLITS, batch_size=10, epoch_batches=epoch_batches)
    assert len(task) == len(list(task.losses(Constant(10)))) == expected


def test_a_split_may_be_a_mask(paths):
    task = GraphRegression(GraphDataset(paths, SIZES.float().unsqueeze(1)), {"train": SIZES > 7})
    assert task.objective.targets[0].mean == 8.5


def test_scoring_draws_no_random_numbers(paths):
    task, state = GraphClassification(GraphDataset(paths, SIZES), SPLITS), torch.get_rng_state()
    evaluate(Constant(10), task, "test")
    assert torch.equal(torch.get_rng_state(), state)


def test_documents_pass_their_sentence_counts_to_the_model():
    texts = ["a b. c", "b", "c a! a; b c"]
    documents = TextFeaturiser(2, directed=True, sentences=True).fit(texts)(texts)
    documents.graphs.ndata["feat"] = torch.randn(len(documents.graphs.ndata["word"]), 4)
    labels = torch.tensor([0, 1, 1])
    task = GraphClassification(documents.dataset(labels), {"train": torch.arange(3)}, edge_field="weight")
    model = HierarchicalMPAD(4, 2, hidden_feats=8).eval()
    g, counts = documents.dataset().batch()
    expected = torch.nn.functional.cross_entropy(model(g, g.ndata["feat"], g.edata["weight"], counts), labels)
    assert evaluate(model, task, "train")["loss"] == pytest.approx(expected.item())


@pytest.mark.parametrize("task_type", [GraphClassification, GraphRegression])
def test_a_training_step_reads_no_value_from_the_device(paths, task_type):
    targets = SIZES if task_type is GraphClassification else torch.randn(40, 10)
    task = task_type(GraphDataset(paths, targets), SPLITS, batch_size=8, device="meta")  # which holds no values
    assert [loss.device.type for loss in task.losses(Constant(10).to("meta"))] == ["meta"] * 3


def test_a_labelled_graph_moves_whole():
    cora = load_cora().to("meta")
    assert {part.device.type for part in (cora.graph, cora.features.values, cora.labels, *cora.splits.values())} == {
        "meta"
    }


def test_a_prediction_beyond_its_bound_has_no_error(paths):
    targets, bounds = torch.tensor([[-1.0], [1.0], [-1.0], [1.0]]), torch.tensor([[1], [-1], [0], [1]])
    splits, model = {"train": torch.arange(4)}, Constant(1)
    task = GraphRegression(GraphDataset(paths[:4], targets), splits, bounds=bounds)
    assert evaluate(model, task, "train") == pytest.approx({"rmse": 0.5**0.5, "mae": 0.5, "loss": 0.5})
    assert next(task.losses(model)).item() == 0.5


def test_bad_targets_and_splits_are_named(paths):
    with pytest.raises(ValueError, match=r"expected float targets \[graphs, targets\], got torch.int64 \[40\]"):
        GraphRegression(GraphDataset(paths, SIZES), SPLITS)
    with pytest.raises(ValueError, match="'column 1' is infinite, or missing"):
        GraphRegression(GraphDataset(paths, torch.tensor([[1, math.nan]]).repeat(40, 1)), SPLITS)
    with pytest.raises(ValueError, match=r"the shape \[8, 1\], got \[8, 2\]"):
        evaluate(Constant(2), GraphRegression(GraphDataset(paths, torch.ones(40, 1)), SPLITS), "test")
    with pytest.raises(ValueError, match="the split 'val' has no rows"):
        evaluate(Constant(10), GraphClassification(GraphDataset(paths, SIZES), SPLITS), "val")
