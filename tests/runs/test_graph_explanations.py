"""Explanations of nodes and edges name what was planted."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest

from edgefuse import runs
from edgefuse.cli import main
from edgefuse.nn import shapley
from tests.support.payments import payment_tables, saved
from tests.support.tables import read_csv

USERS, MERCHANTS, PAYMENTS = payment_tables(users=300)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(shapley, "MOST_EVALUATIONS", 48)


def test_a_few_parts_are_found_among_thousands_though_any_one_would_do():
    values = shapley.shapley_values(
        lambda kept: 6.0 * kept[[5, 700, 4000]].any() - kept[9], np.empty((0, 5000), int), 800
    )
    assert set(np.argsort(-values)[:3]) == {5, 700, 4000}
    assert (values[9], values.sum()) == pytest.approx((-1, 5))


@pytest.mark.full
@pytest.mark.parametrize("kind", [runs.Nodes, runs.TypedNodes])
@pytest.mark.parametrize("label", ["by_amount", "by_partner"])
def test_the_planted_payments_matter_most(kind, label):
    files = saved(payments=PAYMENTS, users=USERS)
    run = runs.train(kind(*files, label, features=["age", "flagged"]), model="boosting")
    user = USERS.index[USERS[label] == 1][0]
    (effects,) = (row.effects for row in runs.explain(run, "users.csv", rows=str(user)))
    if label == "by_amount":
        merchant = PAYMENTS.query("user_id == @user").sort_values("amount")["merchant_id"].iloc[-1]
        edges, feature = {f"user {user} → merchant {merchant}"}, "amount of nearby"
    else:
        merchant, feature = 60 + user, "flagged of nearby"
        edges = {f"user {own} → merchant {merchant}" for own in (user, user + 300)}
    assert {name.partition(" (")[0] for name, _ in effects["edges"][: len(edges)]} == edges
    assert effects["neighbours"][0][0] == f"merchant {merchant}"
    assert effects["features"][0][0].startswith(feature)


def test_the_command_explains_an_edge_and_keeps_its_text_as_text(capsys):
    payments = PAYMENTS[:600].assign(fraud=PAYMENTS["amount"] > 40, user_id=PAYMENTS["user_id"].map("<i>{}".format))
    runs.train(runs.Edges(saved(payments=payments), label="fraud"), out="run", model="boosting")
    command = ["explain", "run", "payments.csv", "--lines", str(2 + payments["amount"].to_numpy().argmax())]
    assert main([*command, "--json", "--out", "why.html"]) == main([*command, "--out", "why.csv"]) == 0
    features = json.JSONDecoder().raw_decode(capsys.readouterr().out)[0]["rows"][0]["effects"]["features"]
    assert features[0][0] == read_csv("why.csv")[0]["part"] == "amount"
    page = Path("why.html").read_text(encoding="utf-8")
    assert "<svg" in page and "user &lt;i&gt;" in page and "<i>" not in page


def test_a_run_of_the_first_release_is_explained():
    folder = Path(__file__).parent / "stored/format-1/nodes"
    (row,) = runs.explain(folder / "run", next(folder.glob("input*")), lines=[2])
    assert row.effects["edges"] and row.effects["features"]


@pytest.mark.full
def test_a_planted_ring_explains_its_nodes(monkeypatch):
    """Rings of four payments hang on a random graph. Only their nodes are positive."""
    monkeypatch.setattr(shapley, "MOST_EVALUATIONS", 96)
    random, rings = np.random.default_rng(0), np.arange(200).reshape(-1, 4)
    planted = np.column_stack([rings.ravel(), np.roll(rings, 1, 1).ravel()])
    edges = pandas.DataFrame(np.vstack([planted, random.integers(600, size=(2400, 2))]), columns=["source", "target"])
    edges["type"] = ["wire"] * 200 + list(random.choice(["card", "wire"], 2400, p=[0.9, 0.1]))
    nodes = pandas.DataFrame({"id": range(600), "age": random.random(600), "label": np.arange(600) < 200})
    run = runs.train(runs.Nodes(*saved(edges=edges, nodes=nodes)), layers=3, epochs=60)
    found = [row.effects["edges"][:2] for row in runs.explain(run, "nodes.csv", rows=["0", "4", "8"])]
    ring_edges = {f"{source} → {target}" for source, target in planted}
    assert np.mean([name.partition(" (")[0] in ring_edges for edges in found for name, _ in edges]) > 0.8
