"""A run remembers the currency of its amounts, whichever file holds them."""

import json
from pathlib import Path

import pytest

from edgefuse import runs
from edgefuse.data import DataError, Table
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from tests.support.tables import read_csv, write_csv

ROWS = range(60)
REFUSAL = r"column '(?i:price|weight)' has amounts in €, and the run was trained on amounts in \$"


def amounts(form):
    return Table(Path("t.csv"), [2, 3], {"price": [form.format(4), form.format(6)]})


def featuriser_for(form):
    return NodeFeaturiser.fit(amounts(form), ["price"], [0, 1])


@pytest.mark.parametrize(
    ("trained", "given"),
    [("${}", "{} $"), ("${}", "{}"), ("{}", "€{}"), ("€{}", "{} EUR"), ("GBP {}", "£{}"), ("US${}", "USD {}")],
)
def test_the_same_currency_or_none_gives_the_same_features(trained, given):
    assert featuriser_for(trained)(amounts(given)).toarray().tolist() == [[-1], [1]]


@pytest.mark.parametrize(
    ("trained", "given"), [("$", "¥"), ("USD", "CAD"), ("$", "CAD"), ("€", "GBP"), ("$", "C$"), ("R$", "A$")]
)
def test_another_currency_is_refused(trained, given):
    with pytest.raises(DataError) as refusal:
        featuriser_for(trained + " {}")(amounts(given + " {}"))
    assert f"'price' has amounts in {given}, and the run was trained on amounts in {trained};" in str(refusal.value)


def write_files(sign):
    price = [f"{sign}{n % 7 + 1}.50" for n in ROWS]
    edges = [(n, (n + step) % len(ROWS), price[n], n % 2) for n in ROWS for step in (1, 2)]
    write_csv("nodes.csv", ["id", "Price", "text", "label"], [(n, price[n], f"a w{n} b", n % 2) for n in ROWS])
    write_csv("edges.csv", ["source", "target", "Price"], [edge[:3] for edge in edges])
    write_csv("labelled.csv", ["source", "target", "Price", "label"], edges)
    Path("bare.txt").write_text("".join(f"{u}\t{v}\t{cell}\n" for u, v, cell, _ in edges), encoding="utf-8")
    write_csv("ids.csv", ["id"], [(n,) for n in ROWS])


BOOSTING = {"model": "boosting"}
NODES = runs.Nodes("edges.csv", "nodes.csv", features=["Price"])
TYPED = runs.TypedNodes("edges.csv", "nodes.csv", features=["Price"])


@pytest.mark.parametrize(
    ("kind", "settings", "file", "options"),
    [
        (NODES, BOOSTING, "nodes.csv", {}),
        (NODES, BOOSTING, "ids.csv", {"edges": "edges.csv"}),
        (runs.Nodes("bare.txt", "nodes.csv", features=["Price"]), BOOSTING, "ids.csv", {"edges": "bare.txt"}),
        (runs.Links("edges.csv"), BOOSTING, "edges.csv", {"edges": "edges.csv"}),
        (TYPED, BOOSTING, "nodes.csv", {}),
        (TYPED, BOOSTING, "ids.csv", {"edges": "edges.csv"}),
        (runs.Edges("labelled.csv"), BOOSTING, "labelled.csv", {}),
        (runs.Texts("nodes.csv", words="learned", features="Price"), {"model": "linear"}, "nodes.csv", {}),
    ],
)
def test_a_stored_run_takes_plain_numbers_and_refuses_another_currency(kind, settings, file, options):
    def predictions(sign):
        write_files(sign)
        runs.predict("run", file, "out.csv", **options)
        return [[cell for name, cell in row.items() if name.startswith("probability")] for row in read_csv("out.csv")]

    write_files("$")
    runs.train(kind, out="run", **settings)
    assert predictions("") == predictions("$")
    with pytest.raises(DataError, match=REFUSAL):
        predictions("€")


def test_a_run_that_stores_no_currencies_opens_and_takes_any():
    write_files("$")
    runs.train(NODES, out="run", **BOOSTING)
    stored = json.loads(Path("run/run.json").read_text(encoding="utf-8"))
    del stored["folds"][0]["fitted"]["featuriser"]["currencies"]
    Path("run/run.json").write_text(json.dumps(stored), encoding="utf-8")
    write_files("€")
    assert runs.predict("run", "nodes.csv", "out.csv").failed == 0


def test_a_target_keeps_its_currency_from_run_to_run():
    def train(sign, out, target="Price", **options):
        rows = [(f"a w{n} {out}", f"{sign}{n + 1}.50") for n in ROWS]
        words = {} if "start_from" in options else {"words": "learned"}
        kind = runs.Texts(write_csv("prices.csv", ["text", target], rows), label=target, **words)
        return runs.train(kind, out=out, model="texting", epochs=1, **options)

    train("$", "first")
    train("", "second", start_from="first")
    for earlier in ("first", "second"):
        with pytest.raises(DataError, match=REFUSAL):
            train("€", "refused", target="price", start_from=earlier)
    assert train("€", "other", target="cost", start_from="first").folds[0].fitted["target_currencies"] == {"cost": "€"}
