import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics

from edgefuse.training import scores
from edgefuse.training.scores import Weights


def repeated(seed, rows=60):
    """Weights that are whole numbers, and the rows that they stand for."""
    random = np.random.default_rng(seed)
    counts = random.integers(1, 4, rows)
    return random, Weights(counts[:, None].astype(float), np.zeros((2, 1))), np.arange(rows).repeat(counts)


def plain(found):
    return {name: values.item() for name, values in found.items()}


@pytest.mark.parametrize("seed", range(2))
def test_scores_of_numbers_with_ties(seed):
    random, weights, rows = repeated(seed)
    actual = random.normal(size=60).round(1)
    predicted = (actual + random.normal(size=60)).round(1)
    found = scores.error_scores(actual, predicted, weights) | scores.agreement_scores(actual, predicted, weights)
    pair = actual[rows], predicted[rows]
    assert plain(found) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(*pair),
            "mae": metrics.mean_absolute_error(*pair),
            "r2": metrics.r2_score(*pair),
            "spearman": spearmanr(*pair).statistic,
        }
    )


@pytest.mark.parametrize("positive", [0, 1])
def test_scores_of_two_classes_with_ties(positive):
    random, weights, rows = repeated(positive)
    actual, chance = random.integers(2, size=60), random.random(60).round(1)
    probabilities = np.column_stack([1 - chance, chance])
    found = scores.binary_scores(actual, probabilities, weights, positive=positive, threshold=0.25)
    truth, own = actual[rows] == positive, probabilities[rows, positive]
    assert plain(found) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, own > 0.25),
            "f1": metrics.f1_score(truth, own > 0.25, average="macro"),
            "auc": metrics.roc_auc_score(truth, own),
            "pr_auc": metrics.average_precision_score(truth, own),
            "precision": metrics.precision_score(truth, own > 0.25),
            "recall": metrics.recall_score(truth, own > 0.25),
        }
    )


def test_scores_of_several_classes():
    random, weights, rows = repeated(0)
    actual, probabilities = random.integers(4, size=60), random.dirichlet(np.ones(4), 60)
    found = scores.class_scores(actual, probabilities, weights)
    actual, probabilities = actual[rows], probabilities[rows]
    means = metrics.precision_recall_fscore_support(actual, probabilities.argmax(1), average="macro")
    assert plain(found) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(actual, probabilities.argmax(1)),
            "auc": metrics.roc_auc_score(actual, probabilities, multi_class="ovr"),
            "pr_auc": metrics.average_precision_score(actual, probabilities),
            **dict(zip(["precision", "recall", "f1"], means, strict=False)),
        }
    )


@pytest.mark.filterwarnings("error")
def test_what_is_undefined_is_left_out():
    weights, same = Weights.equal(3), np.zeros(3, np.int64)
    assert scores.agreement_scores(same, np.arange(3.0), weights) == {}
    assert plain(scores.agreement_scores(np.arange(3.0), np.ones(3), weights)) == {"r2": 0, "spearman": 0}
    assert list(scores.binary_scores(same, np.eye(2)[same], weights, is_label=True)) == ["accuracy"]
