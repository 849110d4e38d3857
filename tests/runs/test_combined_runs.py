"""Runs with cheap members beside the network, and what real tables of molecules and texts hold."""

import gc
import json
import multiprocessing
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from edgefuse import runs
from edgefuse.data import DataError
from edgefuse.runs.kinds import molecules
from tests.support.tables import CHAINS, read_csv, write_csv

pytest.importorskip("rdkit")

SMALL = {"epochs": 1, "width": 16, "layers": 2}


def train(header, rows, out="run", kind=None, **options):
    write_csv(f"{out}.csv", header, rows)
    return runs.train(runs.Molecules(f"{out}.csv", "y", **kind or {}), out=out, **options)


def predicted(header, rows, run="run", **options):
    write_csv("new.csv", header, rows)
    runs.predict(run, "new.csv", "out.csv", **options)
    return read_csv("out.csv")


def numbers(rows, name="predicted_y"):
    return np.array([float(row[name]) for row in rows])


def size(smiles):
    return smiles.count("C") / 2 + ("O" in smiles) + 0.1


def test_the_default_combines_what_learns_and_names_the_nearest_compound():
    run = train(["id", "smiles", "y"], [(f"m{n}", s, size(s)) for n, s in enumerate(CHAINS)], **SMALL)
    members = run.result["members"]
    assert list(members) == ["kernel", "trees", "network"] and members["network"]["weight"] < 0.1
    assert run.result["test"]["rmse"] < members["network"]["test"]["rmse"] / 5
    tested = read_csv("run/test_predictions.csv")
    known = next(smiles for smiles in CHAINS[20:] if smiles not in {row["smiles"] for row in tested})
    *again, same, water = predicted(["smiles"], [[row["smiles"]] for row in tested] + [[known], ["O"]])
    for name in ("predicted_y", "lower_y", "upper_y", "nearest_similarity"):
        assert numbers(again, name) == pytest.approx(numbers(tested, name), abs=1e-4)
    assert numbers(tested, "nearest_similarity").max() < 1
    assert (same["nearest_id"], float(same["nearest_similarity"])) == (f"m{CHAINS.index(known)}", 1)
    assert (same["unfamiliar"], water["unfamiliar"]) == ("no", "yes")
    widths = numbers([same, water], "upper_y") - numbers([same, water], "lower_y")
    assert 0 < 3 * widths[0] < widths[1]
    assert [row["predicted_y"] for row in predicted(["smiles"], [["C1"]])] == [""]

    file = Path("run/members-1.json")
    file.write_text(file.read_text().replace("Tree=1", "Tree=x"))
    with pytest.raises(DataError, match=r"members-1\.json: the file is damaged"):
        runs.load("run")


def test_test_rows_change_no_member_and_validation_rows_are_learned_in_the_end():
    parts = [(smiles, size(smiles), "val" if "N" in smiles else "train") for smiles in CHAINS[:24]]
    for out, tested in (("a", ("CS", 5, "test")), ("b", ("c1ccccc1", 5e6, "test"))):
        run = train(["smiles", "y", "split"], [*parts, tested], out, **SMALL)
    for name in ("model-1.safetensors", "members-1.safetensors", "members-1.json"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()
    assert len(run.folds[0].committee.members["kernel"].landmarks) == len(parts)


@pytest.mark.parametrize("model", ["kernel", "attentive"])
def test_conditions_and_second_molecules_are_learned(model):
    rows = [
        (s, t, ph, ("O" in s) - 2 * (t == "O") + ph / 2) for s, t, ph in product(CHAINS[:12], ("O", "CO"), (2, 5, 8))
    ]
    kind, options = {"smiles": ["a", "b"], "features": "pH"}, {} if model == "kernel" else SMALL | {"epochs": 30}
    run = train(["a", "b", "pH", "y"], [*rows, ("C", "C1", 2, 0.5)], kind=kind, model=model, **options)
    assert run.result["left_out"][0]["reason"].startswith("in column 'b', RDKit can't parse")
    assert not run.result["conflicts"]
    new = [("CCC", "CO", 2), ("CCC", "CO", 8), ("CCC", "O", 8), ("CCC", "O", 70), ("C1", "O", 2)]
    found = predicted(["x", "z", "pH"], new, smiles=["x", "z"])
    assert numbers(found[:3]) == pytest.approx([1, 4, 2], abs=0.6)
    assert [row["unfamiliar"] for row in found[2:]] == ["no", "yes", ""]
    with pytest.raises(ValueError, match="have 2 molecules, and --smiles names 1"):
        predicted(["x", "z", "pH"], new, smiles="x")
    with pytest.raises(DataError, match="pH"):
        predicted(["a", "b"], [("C", "O")])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")  # on one core
def test_workers_read_a_long_file_to_the_same_predictions(monkeypatch):
    train(["smiles", "y"], [(s, size(s)) for s in CHAINS], model="kernel")
    rows = [[smiles, "a"] for smiles in (*CHAINS[:22], "C1", "CCN.Cl")]
    alone = predicted(["smiles", "lot"], rows)
    monkeypatch.setattr(molecules, "ROWS_AT_ONCE", 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert predicted(["smiles", "lot"], rows) == alone
    with Path("new.csv").open("a") as file:
        file.write("CC,1,2\n")
    with pytest.raises(DataError, match="line 26"):
        runs.predict("run", "new.csv", "out.csv")
    gc.collect()
    assert not multiprocessing.active_children()


def test_a_target_is_no_feature(chains):
    with pytest.raises(DataError, match="to be predicted, so it can't be a feature"):
        runs.train(runs.Molecules(chains, "weight", features="Weight"), model="kernel")


def test_a_bound_is_no_value():
    rows, ends = [(s, "<3" if size(s) < 3 else "≥ 7" if size(s) >= 7 else size(s)) for s in CHAINS], []
    for out, cells in (("bounds", rows), ("values", [(s, str(y).strip("<≥ ")) for s, y in rows])):
        train(["smiles", "y"], cells, out, model="kernel")
        ends.append(numbers(predicted(["smiles"], [["CCCC"], [CHAINS[-3]]], out)))
    assert ends[0][0] < 2.9 and ends[0][1] > 7.5  # they are 2.1 and 8.6
    assert ends[1] == pytest.approx([3, 7], abs=0.3)


def test_classes_that_look_like_bounds_stay_classes():
    rows = [(smiles, "<5" if size(smiles) < 5 else ">=5") for smiles in CHAINS]
    assert train(["smiles", "y"], rows, model="trees").result["targets"]["y"]["classes"] == ["<5", ">=5"]


def test_numbers_that_span_decades_are_learned_as_logarithms():
    rows = [(smiles, 10 ** (size(smiles) - 3)) for smiles in CHAINS] + [("N", 0)]
    run = train(["smiles", "y"], rows, model="kernel")
    assert run.result["test"]["r2"] > 0.9 and "spans decades" in run.result["notes"][0]
    found = predicted(["smiles"], [["CCC"], ["C" * 12]])
    assert numbers(found) == pytest.approx([10**-1.4, 10**3.1], rel=0.3) and (numbers(found, "lower_y") > 0).all()
    assert not train(["smiles", "y"], rows, "plain", model="kernel", scale="linear").folds[0].objective.targets[0].log
    with pytest.raises(ValueError, match="has no logarithm"):
        train(["smiles", "y"], [*rows, ("S", -1)], "negative", model="kernel", scale="log")


def test_a_run_goes_on_from_an_earlier_one_and_never_tests_on_what_that_learned():
    rows, options = [(smiles, size(smiles)) for smiles in CHAINS], {"model": "attentive", "epochs": 1}
    first = train(["smiles", "y"], rows[::2] + rows[1::4], "first", **SMALL | options | {"epochs": 30})
    learned = {smiles for smiles, _ in rows[::2] + rows[1::4]} - {
        r["smiles"] for r in read_csv("first/test_predictions.csv")
    }
    second = train(["smiles", "y"], rows[20:], "second", start_from="first", **options)
    assert not learned & {row["smiles"] for row in read_csv("second/test_predictions.csv")}
    before, after = (numbers(predicted(["smiles"], [["CCCC"], ["C" * 12]], run.folder)) for run in (first, second))
    assert after == pytest.approx(before, abs=0.5) and after[1] - after[0] > 1.5

    other = train(["smiles", "y"], [(s, "O" in s) for s in CHAINS], "other", start_from="second", **options)
    encoders = [run.models[0].encoder.weight.flatten() for run in (second, other)]
    assert torch.cosine_similarity(*encoders, dim=0) > 0.99
    with pytest.raises(ValueError, match="keeps the earlier run's width"):
        train(["smiles", "y"], rows, "wider", start_from="first", width=32)


def test_a_run_on_a_few_new_rows_keeps_the_earlier_members_scale_and_compounds():
    rows = [(smiles, 10 ** (size(smiles) - 3)) for smiles in CHAINS]
    first = train(["smiles", "y"], rows[::2], "first", **SMALL)
    second = train(["smiles", "y"], rows[1:24:2], "second", start_from="first", epochs=1)  # these span few decades
    assert list(second.result["members"]) == ["earlier", "kernel", "trees", "network"]
    (found,) = predicted(["smiles"], [[first.folds[0].committee.neighbours.smiles[-1]]], "second")
    examples, weights = next(first.kind.stream("new.csv", first.folds[0].fitted)), first.folds[0].weights
    before = [float(first.forecast(examples).members[name]) for name in ("kernel", "trees")]
    expected = np.average(before, weights=weights["kernel"] + weights["trees"])
    assert float(second.forecast(examples).members["earlier"]) == pytest.approx(expected)
    assert found["nearest_id"].endswith("of an earlier file") and float(found["nearest_similarity"]) == 1
    assert "earlier" not in train(["smiles", "y"], rows, "all", start_from="first", epochs=1).result["members"]


def test_after_a_split_by_date_intervals_are_as_wide_as_the_latest_rows_call_for():
    rows = [(smiles, size(smiles) + 3 * (day >= 0.8 * len(CHAINS)), day) for day, smiles in enumerate(CHAINS)]
    run = train(["smiles", "y", "day"], rows, model="kernel", split_date="day")
    tested = read_csv("run/test_predictions.csv")
    assert (numbers(tested, "upper_y") - numbers(tested)).min() > 0.5 * run.result["validation"]["mae"] > 1


def test_a_negative_test_value_does_not_choose_the_scale():
    rows = [(smiles, 10 ** (size(smiles) - 3), "train") for smiles in CHAINS] + [("S", -1, "test")]
    assert train(["smiles", "y", "split"], rows, model="kernel").result["targets"]["y"]["log"]


def test_signs_in_a_column_of_their_own_get_a_note():
    rows = [(smiles, "'>'" if "N" in smiles else "'='", size(smiles)) for smiles in CHAINS]
    (note,) = train(["smiles", "Standard Relation", "y"], rows, model="kernel").result["notes"]
    assert note.startswith("Column 'Standard Relation' has signs")


def test_with_several_numbers_no_early_epoch_is_kept_by_luck(chains, monkeypatch):
    from edgefuse.training import Supervised

    errors, metrics = iter([0.9, 0.1, 0.8, 0.7, 0.5, 0.6]), Supervised.metrics
    monkeypatch.setattr(Supervised, "metrics", lambda *arguments: metrics(*arguments) | {"error": next(errors)})
    histories, fit = [], runs.trainer.fit
    monkeypatch.setattr(runs.trainer, "fit", lambda *a, **k: histories.append(fit(*a, **k)) or histories[-1])
    runs.train(runs.Molecules(chains, ["weight", "family"]), model="attentive", **SMALL | {"epochs": 6})
    assert histories[0].kept == 5


def test_texts_combine_with_a_linear_model_and_take_features():
    moods = product(["film", "book", "play", "song", "meal", "trip", "game", "show"], ("good", "bad"), ("a", "b"))
    rows = [(f"a {word} {thing}", shop, 3 * (word == "good") + (shop == "b") + 0.5) for thing, word, shop in moods]
    write_csv("set.csv", ["text", "shop", "y"], rows)
    run = runs.train(runs.Texts("set.csv", label="y", words="learned", features="shop"), out="run", **SMALL)
    assert list(run.result["members"]) == ["linear", "network"]
    found = numbers(predicted(["text", "shop"], [("bad talk", "a"), ("bad talk", "b"), ("good talk", "b")]))
    assert (np.diff(found) > 0.3).all()
    assert json.loads(Path("run/run.json").read_text())["format"] == 2
