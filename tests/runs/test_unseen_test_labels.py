"""Whatever the test rows' labels are, a run chooses and predicts the same."""

import numpy as np
import pandas
import pytest

from edgefuse import runs
from tests.support.payments import payment_tables, saved

ROWS = 300
IS_TEST = np.arange(ROWS) >= 120  # most rows, so that they would outvote the others
USERS, _, PAYMENTS = payment_tables(users=ROWS // 2, merchants=10, each=1)
IS_SEVENTH = np.arange(ROWS) % 7 == 0

# A column's cells outside the test, and two choices of those in it.
RARE_OR_NOT = np.where(IS_SEVENTH, "cat", "dog"), "cat", "dog"
EVEN_OR_NOT = np.resize(["cat", "dog"], ROWS), "cat", np.resize(["cat", "dog"], ROWS)
WIDE_OR_NOT = np.linspace(1, 9, ROWS), np.resize(np.geomspace(0.01, 1e6, 50), ROWS), np.resize(["<2", "3", "4"], ROWS)

KINDS = {
    "texts": lambda labels: runs.Texts("rows.csv", label=labels, words="learned"),
    "nodes": lambda labels: runs.Nodes("payments.csv", "rows.csv", labels, features=["age"], edge_features=["amount"]),
    "edges": lambda labels: runs.Edges("rows.csv", label=labels, edge_features=["age"], fanout=[2]),
}


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        ("nodes", {"pet": RARE_OR_NOT}),
        ("texts", {"pet": EVEN_OR_NOT, "size": WIDE_OR_NOT}),
        pytest.param("edges", {"pet": RARE_OR_NOT}, marks=pytest.mark.full),
        pytest.param("nodes", {"pet": EVEN_OR_NOT}, marks=pytest.mark.full),
    ],
)
def test_other_test_labels_give_the_same_run(kind, columns):
    rows = USERS[["user_id"]].assign(friend_id=np.arange(ROWS) * 7 % ROWS, age=USERS["age"])
    rows["text"] = [f"aged {age} in row {row}" for row, age in enumerate(rows["age"])]
    rows["split"] = np.where(IS_TEST, "test", "train")  # so the validation rows are drawn, by their labels
    friends = PAYMENTS.rename(columns={"merchant_id": "friend_id"})[["user_id", "friend_id", "amount"]]
    choices, predictions = [], []
    for turn in (1, 2):
        labels = {
            name: pandas.Series(cells[0], dtype=object).mask(IS_TEST, cells[turn]) for name, cells in columns.items()
        }
        saved(rows=rows.assign(**labels), payments=friends)
        run = runs.train(KINDS[kind](list(columns)), epochs=2, out=f"run{turn}")
        choices.append((run.folds[0].objective.targets, run.result["headline"], run.result["validation"]))
        predictions.append(pandas.read_csv(run.folder / "test_predictions.csv").drop(columns=list(columns)))
    assert choices[0] == choices[1]
    pandas.testing.assert_frame_equal(*predictions, check_exact=True)
