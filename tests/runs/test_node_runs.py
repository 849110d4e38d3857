from functools import partial

import numpy as np
import pytest

from edgefuse import runs
from edgefuse.data import DataError
from tests.support.tables import read_csv, write_csv

IDS = ["007", "7", "NA", *(f"n{number}" for number in range(3, 60))]
HEADER = ["name", "ID", "size", "colour", "team"]
ROWS = [(f"person {n}", name, n / 4, "rgb"[n % 3], "ab"[n % 2] if n < 50 else "") for n, name in enumerate(IDS)]
EDGES = [(IDS[n], IDS[(n + step) % 60]) for n in range(60) for step in (2, 6, 14)]  # within each team

train = partial(runs.train, epochs=2)


@pytest.fixture
def teams():
    write_csv("nodes.csv", HEADER, ROWS)
    write_csv("edges.csv", ["source", "target"], EDGES)
    return runs.Nodes("edges.csv", "nodes.csv", "team")


def predicted(run, header, rows, **options):
    runs.predict(run.folder, write_csv("new.csv", header, rows), "out.csv", **options)
    return [row["reason"] or pytest.approx(float(row["probability_team_a"]), abs=1e-5) for row in read_csv("out.csv")]


@pytest.mark.parametrize("model", runs.Nodes.recipes)
def test_nodes_without_features_or_labels_take_their_neighbours_class(teams, model):
    write_csv("nodes.csv", ["node", "team"], [(row[1], row[4]) for row in ROWS])
    run = train(teams, model=model, epochs=30)
    runs.predict(run, "nodes.csv", "out.csv", embeddings=True)
    assert [(row["node"], row["predicted_team"]) for row in read_csv("out.csv")] == list(
        zip(IDS, "ab" * 30, strict=True)
    )
    assert (run.result["left_out"], sum(run.result["rows"].values())) == ([], 50)


def test_features_are_fitted_on_training_rows(teams):
    write_csv("nodes.csv", [*HEADER, "part"], [(*row, "train" if n < 45 else "val") for n, row in enumerate(ROWS)])
    run = train(teams, split_column="part")
    sizes = np.arange(45) / 4
    assert run.folds[0].fitted["featuriser"] == {
        "numbers": ["size"],
        "mean": [pytest.approx(sizes.mean())],
        "scale": [pytest.approx(sizes.std())],
        "categories": {"colour": ["b", "g", "r"]},
        "dates": {},
        "lists": [],
        "missing": (),
        "version": 2,
        "currencies": {},
    }
    assert "Column 'name' is not used as a feature, since its values hardly recur." in run.result["notes"]


def test_some_nodes_get_what_they_get_among_all(teams):
    run = train(teams, folds=2)
    whole = predicted(run, HEADER, ROWS)
    assert predicted(run, HEADER, ROWS[2::-1]) == whole[2::-1]
    assert predicted(run, ["id"], [["7"], ["8"], ["7"]]) == [whole[1], "the graph has no node '8'", whole[1]]
    assert predicted(run, HEADER, [("", "007", 99, "g", "")]) != whole[:1]


def test_another_graph_with_other_ids_gives_the_same(teams):
    run = train(teams)
    write_csv("other.csv", ["source", "target"], [(f"x{a}", f"x{b}") for a, b in EDGES[::-1]])
    renamed = [(name, f"x{node}", *rest) for name, node, *rest in ROWS]
    assert predicted(run, HEADER, renamed, edges="other.csv") == predicted(run, HEADER, ROWS)
    assert predicted(run, ["id"], [["7"]], edges="edges.csv") == predicted(run, ["id"], [["7"]])
    with pytest.raises(DataError, match=r"none of its nodes, such as 'x.*', is known to the run"):
        predicted(run, ["id"], [["x7"]], edges="other.csv")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, ("", "7", 0, "r", "a")], "line 62: the id '7' is on line 3 too"),
        ([*ROWS, ("", "new", "big", "r", "a")], "line 62: expected a number .* 'size', got 'big'"),
        (
            [(name, f"x{node}", *rest) for name, node, *rest in ROWS],
            "no id in column 'ID', such as 'x007', has an edge",
        ),
    ],
)
def test_a_doubtful_table_is_refused(teams, rows, message):
    write_csv("nodes.csv", HEADER, rows)
    with pytest.raises(DataError, match=message):
        train(teams)


def test_numbers_as_ids_match_however_they_are_saved():
    write_csv("edges.csv", ["source", "target"], [(n, (n + 2) % 20) for n in range(20)])
    write_csv(
        "nodes.csv", ["id", "town", "team"], [(f"{n}.0", ["Rome", "Oslo"][n % 2], "ab"[n % 2]) for n in range(20)]
    )
    run = train(runs.Nodes("edges.csv", "nodes.csv", "team"))
    assert run.result["notes"] == []
    assert predicted(run, ["id", "town"], [("4", "ROME")]) == predicted(run, ["id"], [["4.0"]])
