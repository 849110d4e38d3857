"""Reading typed graphs, predicting with them, and the samples that bound their cost."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch

from edgefuse import runs
from edgefuse.cli import main
from edgefuse.formats.tables import Table
from edgefuse.runs import search, splits
from edgefuse.runs.kinds import routing
from edgefuse.runs.kinds.typed import links, reading, relations, shortlists
from edgefuse.runs.kinds.typed.edge_tables import TimeColumn, open_edge_tables
from edgefuse.runs.kinds.typed.schema import kinds_at_ends
from edgefuse.runs.positives import with_best_thresholds
from edgefuse.training import Objective, Target
from tests.support.payments import payment_tables, saved
from tests.support.tables import read_csv, write_csv

USERS, MERCHANTS, PAYMENTS = payment_tables(users=100, merchants=20, each=5)
PAYMENTS = PAYMENTS.sort_values("time").assign(fraud=lambda rows: (rows["amount"] > 40).astype(int))

train = partial(runs.train, epochs=1, layers=2)
full = partial(pytest.param, marks=pytest.mark.full)
boost = partial(runs.train, model="boosting")


def column(file, name):
    return pandas.read_csv(file)[name].tolist()


def kinds(headers, described, ids, given=(), bipartite=None):
    files = [write_csv(f"edges{n}.csv", header.split(), [ids, ids[::-1]]) for n, header in enumerate(headers)]
    tables = [
        open_edge_tables([file], [h.split()[0]], [h.split()[1]])[0] for file, h in zip(files, headers, strict=True)
    ]
    return [" ".join(pair) for pair in kinds_at_ends(tables, {kind: {ids[0]} for kind in described}, given, bipartite)]


@pytest.mark.parametrize(
    ("headers", "described", "ids", "options", "expected"),
    [
        (["userId merchant_id", "user_id friend_id"], ["user"], "12", {}, ["user merchant", "user user"]),
        (
            ["from_account to_account", "account_id owner"],
            ["account", "owner"],
            "12",
            {},
            ["account account", "account owner"],
        ),
        (["source target"], [], "12", {}, ["node node"]),
        (["source target"], [], "12", {"bipartite": True}, ["source target"]),
        (["employer employee"], ["person"], "ab", {}, ["person person"]),
        (["user device"], ["user"], "12", {"given": ["device=devices"]}, ["user device"]),
        (["sender receiver"], ["user", "shop"], "12", {"given": ["sender=user", "Receiver=shop"]}, ["user shop"]),
    ],
)
def test_the_kinds_at_the_ends(headers, described, ids, options, expected):
    assert kinds(headers, described, ids, **options) == expected


@pytest.mark.parametrize(
    ("headers", "described", "options", "message"),
    [
        (["sender receiver"], ["user", "shop"], {}, "--kinds 'sender=user' or --kinds 'sender=shop'"),
        (["user device"], ["user"], {}, "--kinds 'device=user' or --kinds 'device=device'"),
        (["customer_id item_id"], ["user"], {}, "describes the kind 'user', but the edges have only"),
        (["user_id item_id", "gene_id drug_id"], [], {}, "are not joined"),
        (["user_id item_id"], [], {"given": ["buyer=user"]}, "COLUMN=KIND .* got 'buyer=user'"),
    ],
)
def test_kinds_with_two_readings_are_asked_about(headers, described, options, message):
    with pytest.raises(ValueError, match=message):
        kinds(headers, described, "12", **options)


def test_a_later_chunk_tells_whether_the_day_comes_first():
    chunks = [Table(Path("t"), [1], {"day": [cell]}) for cell in ("01/02/2024", "13/02/2024")]
    assert TimeColumn.of("day", chunks, ()).read(chunks[0], ()).tolist() == [19754]
    with pytest.raises(ValueError, match="day or the month first"):
        TimeColumn.of("day", chunks[:1], ())
    assert TimeColumn.of("day", [Table(Path("t"), [1], {"day": ["01/01/2024"]}), *chunks], ()).day_first


IN_SECONDS = PAYMENTS.assign(time=(PAYMENTS["time"] - pandas.Timestamp(0)) // pandas.Timedelta(seconds=1))


@pytest.mark.parametrize("judged", [1_704_100_000_000, 20240301], ids=["milliseconds", "digits of a date"])
def test_times_in_other_units_than_the_edges_are_refused(judged):
    files = saved(payments=IN_SECONDS, users=USERS.assign(judged=judged + USERS["user_id"] % 20))
    with pytest.raises(ValueError, match="different units"):
        boost(runs.TypedNodes(*files, "by_amount"), split_date="judged")


def test_edges_to_predict_must_spell_times_and_ids_as_training_did(caplog):
    boost(runs.Edges(*saved(payments=IN_SECONDS), label="fraud"), out="run")

    def predict(**columns):
        runs.predict("run", *saved(new=IN_SECONDS[:9].assign(**columns)), "out.csv")

    with pytest.raises(ValueError, match="same units"):
        predict(time=IN_SECONDS["time"] * 1000)
    with pytest.raises(ValueError, match=r"the id '00\d+' is unknown, but '\d+' is a node"):
        predict(user_id="00" + IN_SECONDS["user_id"].astype(str))
    predict(user_id=999, time=IN_SECONDS["time"] + 10**8)
    assert "'user' that are new to the run, such as '999': 1." in caplog.text


@pytest.mark.parametrize("kind", [runs.Nodes, runs.TypedNodes, runs.Links])
def test_ids_in_another_letter_case_are_not_taken_for_other_nodes(kind):
    users = pandas.DataFrame({"id": ["ann", "bob", "cy", "dee"], "label": [0, 1, 0, 1]})
    friends = pandas.DataFrame({"source": ["ann", "bob", "Ann", "dee"], "target": ["bob", "cy", "dee", "cy"]})
    with pytest.raises(ValueError, match=r"friends.csv: the id 'Ann' is unknown, but 'ann' is a node"):
        boost(kind(*saved(friends=friends, users=users)))


def test_the_command_takes_several_files_and_predicts_as_it_tested():
    friends = pandas.DataFrame({"user_id": range(100), "friend_id": np.arange(100) * 7 % 100})
    saved(users=USERS, merchants=MERCHANTS, payments=PAYMENTS, friends=friends)
    files = "--edges payments.csv friends.csv --nodes merchants.csv users.csv --features age trade"
    assert main(f"train nodes {files} --label by_amount --fanout 2,3 --epochs 1 --out run".split()) == 0
    assert "100 from user to user" in runs.load("run").result["overview"]["Edges 2: friends"]
    tested = pandas.read_csv("run/test_predictions.csv")
    saved(ids=tested[["user_id"]], older=tested.assign(age=999), few=PAYMENTS[:9])

    def is_as_tested(given):
        assert main(f"predict run {given} --embeddings --out out.csv".split()) == 0
        found = pandas.read_csv("out.csv").filter(like="probability_by_amount_1").iloc[:, -1]
        return np.allclose(found, tested["probability_by_amount_1"], atol=1e-6, rtol=0)

    assert is_as_tested("ids.csv") and is_as_tested("run/test_predictions.csv --edges payments.csv --edges friends.csv")
    assert not is_as_tested("older.csv") and not is_as_tested("ids.csv --edges few.csv")
    runs.predict("run", write_csv("new.csv", ["user_id"], [["nobody"]]), "out.csv")
    assert column("out.csv", "reason") == ["the graph has no node 'nobody'"]


def test_new_edges_see_those_before_them_whether_or_not_the_run_has_them(monkeypatch):
    monkeypatch.setattr(reading, "LEAST_ON_DISK", 1)
    saved(known=PAYMENTS[:500], new=PAYMENTS[500:], every=PAYMENTS, merchants=MERCHANTS)
    train(runs.Edges("known.csv", "merchants.csv", "fraud"), out="run")
    assert len({file.stat().st_mode for file in Path("run").iterdir()}) == 1

    def predicted(file, **options):
        runs.predict("run", file, "out.csv", **options)
        return column("out.csv", "probability_fraud_1")

    every = predicted("every.csv")
    assert every[450:500] == pytest.approx(column("run/test_predictions.csv", "probability_fraud_1"), abs=1e-5)
    assert every[500:] == pytest.approx(predicted("new.csv"), abs=1e-5)
    assert predicted("every.csv", top=5) == pytest.approx(sorted(every)[:-6:-1], abs=1e-6)
    with pytest.raises(ValueError, match="'amount'"):
        predicted(*saved(lacking=PAYMENTS.drop(columns="amount")))


@pytest.mark.full
def test_a_sample_keeps_the_rare_class_and_its_chances_stay_true(monkeypatch):
    monkeypatch.setattr(runs.Edges, "most_rows", {"train": 600, "validation": 500, "test": 400})
    random = np.random.default_rng(0)
    edges = pandas.DataFrame({"source": random.integers(9, size=6000), "target": random.integers(9, size=6000)})
    edges["label"] = (random.random(6000) < 0.05).astype(int)
    run = runs.train(runs.Edges(saved(edges=edges)), model="network", layers=1, epochs=3, out="run")
    assert run.result["rows"] == {"train": 600, "validation": 500, "test": 400}
    assert np.mean(column("run/test_predictions.csv", "probability_label_1")) < 0.15  # and 0.4 in the sample


def test_large_graphs_and_sampled_ones_with_edge_features_are_typed(monkeypatch):
    files = saved(payments=PAYMENTS, users=USERS)

    def name(kind, **settings):
        return routing.suited(kind, runs.Settings(**settings))[0].name

    assert name(runs.SampledNodes(*files)) == "typed nodes"
    assert name(runs.SampledNodes(*files, edge_features=["none"])) == name(runs.SampledNodes(*files), model="sage")
    assert name(runs.Nodes(*files)) == "nodes"
    monkeypatch.setattr(routing, "MOST_EDGES", 100)
    assert [name(runs.Nodes(*files)), name(runs.Links(*files))] == ["typed nodes", "typed links"]
    assert name(runs.Nodes(*files), model="gcn") == "nodes"


def test_many_rows_are_dealt_as_few_are(monkeypatch):
    def drawn():
        return splits.Splitter(lambda: range(1003), lambda rows: rows % 3, seed=0).draw(np.arange(1003), None)

    (slowly,) = drawn()
    monkeypatch.setattr(splits, "MANY_ROWS", 0)
    assert all(np.array_equal(rows, slowly[part]) for part, rows in drawn()[0].items())


def test_the_chances_of_pairs_never_change_since_stored_runs_hold_them():
    first_of_splitmix64 = 0xE220A8397B1DCDAF
    assert relations.chances(np.zeros((2, 1), np.int32)).tolist() == [(first_of_splitmix64 >> 11) / 2**53]


def test_the_threshold_has_the_best_f1():
    chances, actual = torch.tensor([0.4, 0.3, 0.2, 0.1, 0.05]).double(), torch.tensor([[1.0], [0], [1], [0], [0]])
    chosen = with_best_thresholds(Objective([Target("y", "01")]), torch.stack([1 - chances, chances], 1), actual)
    assert chosen.targets[0].threshold == 0.15


def test_the_time_budget_cuts_the_first_network_short_and_skips_the_others(monkeypatch, reports):
    monkeypatch.setattr(search, "TIMED_EPOCHS", 1)
    result = runs.train(runs.Nodes(*saved(payments=PAYMENTS, users=USERS), "by_amount"), time_budget=1e-3).result
    assert (len(result["tried"]), result["epochs"], result["headline"]) == (1, 2, "pr_auc")
    assert reports[0].overview["Edge features"] == "amount; time; fraud; type"


def shoppers():
    """Ten tastes. Each user has bought all but two of the eight items of one."""
    rows = [(user, user % 10 * 8 + (user // 10 + step) % 8) for user in range(160) for step in range(6)]
    return pandas.DataFrame(rows, columns=["user_id", "item_id"])


@pytest.mark.parametrize(("kind", "few_targets"), [(runs.Links, 0), full(runs.Links, 300), full(runs.TypedLinks, 0)])
def test_each_user_is_recommended_the_items_of_its_taste(kind, few_targets, monkeypatch):
    monkeypatch.setattr(shortlists, "FEW_TARGETS", few_targets)
    monkeypatch.setattr(shortlists, "LEAST_SHORTLIST", 1)
    run = runs.train(
        kind(*saved(bought=shoppers())), **({"epochs": 1} if kind is runs.Links else {"model": "boosting"})
    )
    assert runs.recommend(run.folder, "out.csv", top=2).links == 320
    found = pandas.read_csv("out.csv")
    assert found["rank"].tolist() == [1, 2] * 160
    assert (found["source"] % 10 == found["target"] // 8).mean() > 0.97
    assert found.merge(shoppers(), left_on=["source", "target"], right_on=["user_id", "item_id"]).empty
    assert main(["recommend", str(run.folder), "--rows", "7", "--top", "2", "--out", "one.csv"]) == 0
    assert read_csv("one.csv") == [row for row in read_csv("out.csv") if row["source"] == "7"]


@pytest.mark.parametrize("kind", [runs.Links, runs.TypedLinks])
def test_the_baseline_for_users_and_items_knows_which_are_popular(kind):
    pairs = [(f"u{user}", f"i{item}") for user in range(100) for item in (user % 3, 3 + user % 2, 5 + user)]
    run = boost(kind(*saved(bought=pandas.DataFrame(pairs, columns=["user", "item"]))))
    assert run.result["baseline"]["auc"] > 0.6


def test_users_get_only_items_though_some_have_no_training_link():
    bought = pandas.DataFrame([(f"u{n}", f"i{n}") for n in range(200)], columns=["user", "item"])
    runs.recommend(boost(runs.Links(*saved(bought=bought))), "out.csv", top=1)
    assert sorted(column("out.csv", "source")) == sorted(bought["user"])
    assert set(column("out.csv", "target")) <= set(bought["item"])


def test_a_run_of_the_first_release_recommends():
    runs.recommend(Path(__file__).parent / "stored/format-1/links-with-shared-ids/run", "out.csv", top=1)
    assert all(row["source"] != row["target"] for row in read_csv("out.csv")) and read_csv("out.csv")


@pytest.mark.full
def test_links_beyond_the_sample_pass_messages_unless_the_file_holds_them_out(monkeypatch):
    monkeypatch.setattr(links, "MOST_PAIRS", 300)
    bought = shoppers().assign(split=np.resize(["train", "train", "train", "val", "test"], 960))
    run = boost(runs.TypedLinks(*saved(bought=bought)), out="run")
    assert sum(run.result["rows"].values()) < 700
    assert (run.folds[0].fitted["times_0"] < 1).sum() == (bought["split"] == "train").sum()
    runs.predict("run", "run/test_predictions.csv", "out.csv")
    again = pandas.read_csv("out.csv").filter(like="probability_link_1")
    assert again.iloc[:, 0].tolist() == pytest.approx(again.iloc[:, 1].tolist(), abs=1e-6)
