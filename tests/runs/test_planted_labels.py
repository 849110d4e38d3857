"""Labels that are planted in a graph's files are found, and those that only a leak could tell are not."""

from functools import partial

import numpy as np
import pandas
import pytest

from edgefuse import runs
from edgefuse.data import DataError
from edgefuse.runs.kinds.typed.profiles import describe_rows
from tests.support.payments import START, payment_tables, saved
from tests.support.tables import read_csv

USERS, MERCHANTS, PAYMENTS = payment_tables()
USERS["split"] = np.resize(["train", "train", "val", "test"], len(USERS))
DAY = pandas.Timedelta(days=1)

boost = partial(runs.train, model="boosting")
full = partial(pytest.param, marks=pytest.mark.full)


def users(label, typed, payments=PAYMENTS):
    edges, *nodes = saved(payments=payments, users=USERS, merchants=MERCHANTS)
    if typed:
        return runs.TypedNodes(edges, nodes[::-1], label, features=["age", "flagged", "trade"])
    return runs.Nodes(edges, nodes[0], label, features=["age", "flagged"])


def chances(file, column):
    return [float(row[column]) for row in read_csv(file)]


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("model", ["boosting", full("network")])
@pytest.mark.parametrize("label", ["by_amount", full("by_type"), "by_partner", full("noise")])
def test_planted_labels_are_found_and_noise_is_not(label, model, typed):
    size = {} if model == "boosting" else {"layers": 2, "epochs": 8 if typed else 60}
    if label == "by_partner" and not typed:  # a short, shallow residual network misses it; the default's search doesn't
        size = {}
    auc = runs.train(users(label, typed), model=model, **size).result["test"]["auc"]
    assert 0.35 < auc < 0.65 if label == "noise" else auc >= 0.97


@pytest.mark.parametrize("typed", [False, True])
def test_direction_and_repeats_are_evidence(typed):
    """Every node has the same neighbours. Some only send, or send twice."""
    nodes = np.arange(300)
    label = np.random.default_rng(0).integers(3, size=300)
    outward = np.column_stack([nodes, 300 + nodes % 7])
    ends = np.vstack([np.where((label == 0)[:, None], outward[:, ::-1], outward), outward[label == 2]])
    files = saved(
        edges=pandas.DataFrame(ends, columns=["source", "target"]),
        nodes=pandas.DataFrame({"id": nodes, "label": label}),
    )
    assert boost((runs.TypedNodes if typed else runs.Nodes)(*files)).result["test"]["accuracy"] == 1


@pytest.mark.parametrize("typed", [False, True])
def test_the_order_of_a_sorted_table_does_not_leak_through_sorted_pairs(typed):
    ends = np.sort(np.random.default_rng(0).integers(1000, size=(8000, 2)), 1)
    nodes = pandas.DataFrame({"id": np.arange(1000), "label": np.arange(1000) >= 500})
    files = saved(edges=pandas.DataFrame(ends, columns=["source", "target"]), nodes=nodes)
    assert boost((runs.TypedNodes if typed else runs.Nodes)(*files)).result["test"]["auc"] < 0.68


@pytest.mark.parametrize("typed", [False, True])
def test_an_edges_copy_of_the_label_is_no_feature(typed):
    payments = PAYMENTS.assign(is_noise=USERS["noise"].replace("", 0).to_numpy()[PAYMENTS["user_id"]])
    result = boost(users("noise", typed, payments)).result
    assert result["test"]["auc"] < 0.65
    assert any("'is_noise' is named like the label" in note for note in result["notes"])


def dated_users(days_later):
    """Each is judged on a day of its own. The positives get a chargeback so many days after it."""
    people = USERS[:500][["user_id", "age", "noise"]].assign(judged=START + DAY * (np.arange(500) % 100))
    positives = people[people["noise"] == 1]
    cells = {"merchant_id": 0, "amount": 20, "type": "chargeback", "time": positives["judged"] + DAY * days_later}
    payments = pandas.concat([PAYMENTS, positives[["user_id"]].assign(**cells)])
    return runs.Nodes(*saved(payments=payments, users=people), "noise")


@pytest.mark.parametrize(("days_later", "is_known"), [(0, True), (0.001, False)])
def test_a_node_sees_no_edge_after_its_own_date(days_later, is_known):
    result = boost(dated_users(days_later), split_date="judged").result
    assert (result["test"]["auc"] > 0.97) if is_known else (result["test"]["auc"] < 0.75)


def labelled(payments):
    return runs.Edges(*saved(payments=payments, merchants=MERCHANTS), "fraud")


def test_later_edges_and_labels_change_no_prediction():
    """Not through the network's neighbours, the trees' features, nor the scales that training fits."""
    payments = PAYMENTS.sort_values("time")[:1000].assign(fraud=lambda rows: rows["amount"] > 30)
    runs.train(labelled(payments), out="first", epochs=1, layers=2)
    later = payments[-50:].assign(
        amount=9e6, type="theft", fraud=True, user_id=payments["user_id"][-100:-50].to_numpy()
    )
    runs.train(labelled(pandas.concat([payments[:-50], later])), out="second", epochs=1, layers=2)
    first, second = (chances(f"{run}/test_predictions.csv", "probability_fraud_True") for run in ("first", "second"))
    assert first[:50] == pytest.approx(second[:50], abs=1e-6)
    assert first[50:] != pytest.approx(second[50:], abs=1e-3)


@pytest.mark.parametrize("split", [None, full("random")])
def test_a_refund_that_follows_each_fraud_does_not_give_it_away(split):
    payments = PAYMENTS.assign(fraud=np.random.default_rng(0).random(len(PAYMENTS)) < 0.05, type="card")
    refunds = payments[payments["fraud"]].assign(type="refund", fraud=None, time=lambda rows: rows["time"] + DAY / 24)
    result = boost(labelled(pandas.concat([payments, refunds])), split=split).result
    assert result["split"] == (split or "by the dates in 'time'")
    assert result["test"]["auc"] < 0.68


@pytest.mark.parametrize("options", [{}, full({"split_date": "time"}), full({"fanout": [2]})])
def test_links_by_chance_score_as_chance(options):
    """A pair that saw its own edge, or a repeat of it, would be told at once."""
    random = np.random.default_rng(0)
    edges = pandas.DataFrame(random.integers(300, size=(2500, 2)), columns=["source", "target"])
    edges = pandas.concat([edges, edges.rename(columns={"source": "target", "target": "source"})])
    (file,) = saved(edges=edges.assign(time=random.integers(1000, size=5000), amount=random.random(5000)))
    kind = runs.TypedLinks(file, **options) if "fanout" in options else runs.Links(file)
    run = boost(kind, split_date=options.get("split_date"))
    assert 0.4 < run.result["test"]["auc"] < 0.6
    runs.predict(run, file, "out.csv")  # training must not have learned to tell links by their own edges either
    assert np.mean([float(row["probability_link_1"] or 0.5) for row in read_csv("out.csv")]) < 0.6


def test_edges_without_times_count_from_their_later_node():
    papers = pandas.DataFrame({"id": np.arange(40), "year": 1980 + np.arange(40), "label": np.arange(40) % 2})
    cites = pandas.DataFrame({"source": [*range(1, 40), 0], "target": [0] * 39 + [39]})
    run = boost(runs.Nodes(*saved(cites=cites, papers=papers)), split_date="year")
    examples, fitted = next(run.kind.stream("papers.csv", run.folds[0].fitted)), run.folds[0].fitted
    graph, rows = examples.data.graph(fitted), examples.data.rows
    assert rows.stops(graph)[0].tolist() == [*range(39), 40]
    assert np.isfinite(describe_rows(graph, rows)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(time=np.arange(len(rows))), "have different units"),
        (lambda rows: rows.assign(paid=rows["time"]), "add --edge-time 'time' or --edge-time 'paid'"),
        (lambda rows: rows.drop(columns="time"), "no column seems to say when .* 'amount' .* --edge-time none"),
    ],
)
def test_times_that_might_leak_are_asked_about(change, message):
    kind = dated_users(0)
    saved(payments=change(PAYMENTS))
    with pytest.raises(DataError, match=message):
        boost(kind, split_date="judged")
