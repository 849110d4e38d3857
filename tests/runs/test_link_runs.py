from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import edgefuse as ef
from edgefuse import runs
from edgefuse.cli import main
from edgefuse.models import LinkPredictor, links
from edgefuse.training.links import auc_and_hits
from tests.support.tables import read_csv, write_csv

# Twelve circles of ten friends.
FRIENDS = [(f"p{u}", f"p{v}") for u in range(120) for v in range(u // 10 * 10, u) if (u + v) % 3]


def write_edges(rows, *columns):
    return write_csv("edges.csv", ["source", "target", *columns], rows)


def as_links(rows, link="1"):
    return {frozenset((row["source"], row["target"])) for row in rows if row["link"] == link}


def test_links_are_learned_and_predicted_as_in_the_test():
    run = runs.train(runs.Links(write_edges([*FRIENDS, ("p1", "p1")])), out="run", epochs=3)
    assert run.result["test"]["auc"] > 0.95
    assert run.result["left_out"] == [{"edge": len(FRIENDS) + 1, "reason": "it links a node to itself"}]
    tested = read_csv("run/test_predictions.csv")
    assert not as_links(tested, "0") & set(map(frozenset, FRIENDS))

    pairs = [(row["target"], row["source"], "x") for row in tested] + [("p1", "new", ""), ("p1", "p1", "")]
    runs.predict("run", write_csv("pairs.csv", ["from", "to", "note"], pairs), "out.csv", embeddings=True)
    *predicted, unknown, loop = read_csv("out.csv")
    chances = [[float(row["probability_link_1"]) for row in rows] for rows in (predicted, tested)]
    assert chances[0] == pytest.approx(chances[1], abs=1e-5)
    assert (unknown["reason"], loop["reason"]) == ("the graph has no node 'new'", "it pairs a node with itself")

    runs.predict("run", "pairs.csv", "out.csv", edges=write_edges([("p1", "p50"), ("p1", "new")]))
    assert [float(row["probability_link_1"]) for row in read_csv("out.csv")[:-2]] != pytest.approx(chances[0], abs=0.1)


def test_no_pass_sees_the_links_that_it_scores_or_any_that_are_held_out(monkeypatch):
    passes, forward = [], LinkPredictor.forward

    def spy(model, graph, features, pairs):
        messages = torch.stack([*graph.edges()], 1)
        passes.append((model.training, *({frozenset(pair) for pair in p.tolist()} for p in (messages, pairs))))
        return forward(model, graph, features, pairs)

    monkeypatch.setattr(LinkPredictor, "forward", spy)
    runs.train(runs.Links(write_edges(FRIENDS + [pair[::-1] for pair in FRIENDS])), out="run", epochs=1)
    assert not any(messages & pairs for _, messages, pairs in passes)
    training_links = passes[-1][1]
    assert len(training_links) == 0.8 * len(FRIENDS)
    assert all(messages <= training_links for _, messages, _ in passes)
    assert set().union(*(pairs for is_training, _, pairs in passes if is_training)) > training_links


def test_users_are_paired_with_items_and_a_split_column_is_followed():
    parts = ["train"] * 4 + ["test"]
    rows = [(f"user{u}", f"item{(3 * u + i) % 20}", part) for u in range(20) for i, part in enumerate(parts)]
    nodes = write_csv("nodes.csv", ["id", "age"], [(f"user{u}", u) for u in range(22)])
    runs.train(runs.Links(write_edges(rows, "Part"), nodes), out="run", epochs=1, split_column="part")
    tested = read_csv("run/test_predictions.csv")
    assert as_links(tested) == {frozenset(row[:2]) for row in rows if row[2] == "test"}
    assert [(row["source"][:4], row["target"][:4]) for row in tested] == [("user", "item")] * 40


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([("a", "b", "train"), ("b", "a", "test")], {"split_column": "part"}, "marked both 'train' and 'test'"),
        ([("a", "b", "train")], {"split_column": "fold"}, "no column 'fold'"),
        ([("a", "b", "x"), ("b", "c", "x"), ("a", "c", "x")], {}, "and some without"),
        *[([("a", "b", "x"), ("b", "c", "x")], {"seed": seed}, "too few links") for seed in range(3)],
        ([("a", "b", "train"), ("b", "c", "test")], {"split_column": "part"}, "too few links"),
    ],
)
def test_edges_that_cannot_be_tested_are_refused(rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        runs.train(runs.Links(write_edges(rows, "part")), out="run", **options)


STRANGERS = [(f"p{u}", f"p{(u + step) % 120}") for u in range(120) for step in (20, 45)]


@pytest.mark.parametrize(
    ("column", "yes", "no", "options"),
    [
        ("label", 1, 0, {}),
        ("Is_Link", "True", "False", {}),
        ("y", "1.0", "-1.0", {}),
        ("class", "positive", "negative", {}),
        ("weight", 0.5, 0, {"link_column": "weight"}),
        ("relation", "knows", "no_relation", {"link_column": "Relation"}),
    ],
)
def test_pairs_marked_as_no_links_are_the_negatives(column, yes, no, options, monkeypatch):
    trained, forward = set(), LinkPredictor.forward

    def spy(model, graph, features, pairs):
        trained.update(map(frozenset, pairs.tolist() if model.training else []))
        return forward(model, graph, features, pairs)

    monkeypatch.setattr(LinkPredictor, "forward", spy)
    rows = [(*pair, yes) for pair in FRIENDS] + [(*pair, no) for pair in STRANGERS] + [("p0", "p77", "")]
    run = runs.train(runs.Links(write_edges(rows, column), **options), out="run", epochs=1)
    assert sum(run.result["rows"].values()) == len(FRIENDS) + len(STRANGERS)
    assert run.result["left_out"] == [{"edge": len(rows), "reason": "it has no value to predict"}]

    def named(pairs):
        return {frozenset(run.folds[0].fitted["ids"][node] for node in pair) for pair in pairs}

    tested, strangers = read_csv("run/test_predictions.csv"), set(map(frozenset, STRANGERS))
    assert named(run.folds[0].fitted["edges"].T) | as_links(tested) <= set(map(frozenset, FRIENDS))
    assert as_links(tested, "0") < strangers
    assert len(named(trained) & strangers) >= 0.8 * len(strangers)

    runs.predict(run, "run/test_predictions.csv", "marked.csv", edges="edges.csv")
    runs.predict(run, "run/test_predictions.csv", "plain.csv", edges=write_edges(FRIENDS))
    assert read_csv("marked.csv") == read_csv("plain.csv")


@pytest.mark.parametrize(
    ("column", "marks"), [("verified", "01"), ("sign", (1, -1)), ("weight", "025"), ("label", "012"), ("ok", "YN")]
)
def test_a_column_that_may_mark_non_links_is_asked_about(column, marks):
    write_edges([(*pair, marks[row % len(marks)]) for row, pair in enumerate(FRIENDS)], column)
    with pytest.raises(ValueError, match=f"(?s)--link-column '{column}'.*--link-column none"):
        runs.train(runs.Links("edges.csv"), out="run")
    assert len(runs.Links("edges.csv", link_column="none").read(["link"]).data.links) == len(FRIENDS)


@pytest.mark.parametrize(("column", "marks"), [("rating", "015"), ("label", ("cites", "knows")), ("weight", "12")])
def test_other_columns_leave_every_row_a_link(column, marks):
    write_edges([(*pair, marks[row % len(marks)]) for row, pair in enumerate(FRIENDS)], column)
    assert len(runs.Links("edges.csv").read(["link"]).data.links) == len(FRIENDS)


def test_pairs_are_drawn_only_for_the_parts_of_a_split_that_list_none():
    rows = [(*pair, ["test", "val", "train"][row % 3], 1) for row, pair in enumerate(FRIENDS)]
    rows += [(*pair, "test", 0) for pair in STRANGERS[:30]]
    run = runs.train(runs.Links(write_edges(rows, "split", "label")), out="run", epochs=1)
    third = len(FRIENDS) // 3
    assert run.result["rows"] == {"train": 2 * third, "validation": 2 * third, "test": third + 30}
    assert as_links(read_csv("run/test_predictions.csv"), "0") == set(map(frozenset, STRANGERS[:30]))


def test_a_pair_cannot_be_both_a_link_and_none():
    with pytest.raises(ValueError, match="the pair of 'b' and 'a' is marked both 'a link' and 'no link'"):
        runs.train(runs.Links(write_edges([("a", "b", 1), ("b", "c", 0), ("b", "a", 0)], "label")), out="run")


@pytest.mark.parametrize(("column", "train", "test"), [("split", "train", "test"), ("is_test", 0, 1)])
def test_the_edges_own_split_is_followed_unasked(column, train, test):
    rows = [(*pair, train if row % 5 else test) for row, pair in enumerate(FRIENDS)]
    run = runs.train(runs.Links(write_edges([*rows, (*FRIENDS[1][::-1], test)], column)), out="run", epochs=1)
    assert as_links(read_csv("run/test_predictions.csv")) == set(map(frozenset, FRIENDS[::5]))
    assert run.result["left_out"] == [
        {"edge": 2, "reason": f"it is marked both '{train}' and '{test}' in column '{column}'"}
    ]


def test_users_and_movies_with_the_same_ids_stay_apart():
    ratings = [(user, movie) for user in range(1, 16) for movie in range(1, 16) if (7 * user + 3 * movie) % 4 == 0]
    movies = write_csv("movies.csv", ["year", "movieId"], [(1990 + movie, movie) for movie in range(1, 17)])
    run = runs.train(runs.Links(write_csv("edges.csv", ["userId", "movieId"], ratings), movies), out="run", epochs=1)
    assert (sum(run.result["rows"].values()), run.result["left_out"]) == (2 * len(ratings), [])
    tested = read_csv("run/test_predictions.csv")
    assert all(((int(row["source"]), int(row["target"])) in ratings) == (row["link"] == "1") for row in tested)

    def predicted(header, rows, **options):
        runs.predict("run", write_csv("pairs.csv", header, rows), "out.csv", **options)
        return [
            row["reason"] or pytest.approx(float(row["probability_link_1"]), abs=1e-5) for row in read_csv("out.csv")
        ]

    pairs, chances = (
        [(row["source"], row["target"]) for row in tested],
        [float(x["probability_link_1"]) for x in tested],
    )
    assert predicted(tested[0], [row.values() for row in tested]) == chances
    assert predicted(["movie_id", "user_id"], [pair[::-1] for pair in pairs]) == chances
    assert predicted(["userId", "movieId"], [(16, 1), (1, 16), (3, 3)])[0] == "the graph has no node 'user 16'"
    assert not any(row["reason"] for row in read_csv("out.csv")[1:])
    turned = write_csv("turned.csv", ["movieId", "userId"], [pair[::-1] for pair in ratings])
    plain = write_csv("plain.csv", ["source", "target"], ratings)
    assert predicted(["source", "target"], pairs, edges=turned) == predicted(["source", "target"], pairs, edges=plain)


def test_a_run_of_the_first_release_keeps_users_and_movies_in_one_range():
    folder = Path(__file__).parent / "stored/format-1/links-with-shared-ids"
    for out, header in (("named.csv", ["userId", "movieId"]), ("plain.csv", ["source", "target"])):
        edges = write_csv("edges.csv", header, [(2, 1), (4, 2), (4, 6), (8, 3)])
        runs.predict(folder / "run", folder / "input.csv", out, edges=edges)
    assert read_csv("named.csv") == read_csv("plain.csv")


def test_the_command_takes_the_ends_and_remembers_them():
    write_csv("edges.csv", ["deal", "seller", "buyer"], [(row, *pair) for row, pair in enumerate(FRIENDS)])
    options = "--source seller --target 3 --epochs 1 --out run"
    assert main(f"train links --edges edges.csv {options}".split()) == 0
    write_csv("other.csv", ["a", "b", "c"], [(row, *pair) for row, pair in enumerate(FRIENDS)])
    for given in ("edges.csv", "run/test_predictions.csv --edges edges.csv", "other.csv --source b --target c"):
        assert main(f"predict run {given} --out out.csv".split()) == 0
        assert not any(row["reason"] for row in read_csv("out.csv"))


def test_auc_and_hits_count_ties_fairly():
    linked, others = torch.tensor([30.0, 11, 10, 0]), torch.arange(20.0)
    auc = roc_auc_score(np.arange(24) < 4, torch.cat([linked, others]))
    assert auc_and_hits(linked, others) == pytest.approx({"auc": auc, "hits@10": 0.5})


@pytest.mark.parametrize(("density", "count"), [(0.3, 200), (0.3, 0), (0, 5)])
def test_common_neighbours_match_a_matrix_product(density, count, monkeypatch):
    monkeypatch.setattr(links, "WORK_AT_ONCE", 50)
    torch.manual_seed(0)
    adjacency, weights, pairs = torch.rand(30, 30) < density, torch.rand(30, 2), torch.randint(30, (count, 2))
    g = ef.graph(adjacency.T.nonzero(as_tuple=True), num_nodes=30)
    assert_close(links.common_neighbours(g.topology, pairs, weights), adjacency[pairs].all(1).float() @ weights)
