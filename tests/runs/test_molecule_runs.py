"""What all kinds share is tested here, on molecules."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import edgefuse as ef
from edgefuse import runs
from edgefuse.data import DataError
from edgefuse.runs.kinds import molecules
from tests.support.tables import CHAINS, read_csv, write_chains, write_csv

SMALL = partial(ef.models.AttentiveDMPNN, hidden_feats=16, depth=2)
train = partial(runs.train, model=SMALL, epochs=1)


def column(rows, name):
    return [float(row[name] or "nan") for row in rows]


def test_a_run_learns_and_its_score_is_that_of_its_predictions(chains):
    run = train(runs.Molecules(chains, "weight"), model=None, epochs=None, out="run")
    rows = read_csv("run/test_predictions.csv")
    errors = np.subtract(column(rows, "predicted_weight"), column(rows, "weight"))
    expected = {"rmse": np.sqrt((errors**2).mean()), "mae": abs(errors).mean()}
    assert {name: run.result["test"][name] for name in expected} == pytest.approx(expected, 1e-3)
    assert run.result["test"]["rmse"] < run.result["baseline"]["rmse"] / 3
    assert {file.suffix for file in Path("run").iterdir()} == {".json", ".csv", ".safetensors"}
    assert runs.load("run").result == run.result


def test_predictions_keep_every_row_whatever_the_chunks(chains, monkeypatch):
    train(runs.Molecules(chains, ["weight", "family"]), out="run", ensemble=2)
    tested = read_csv("run/test_predictions.csv")
    given = [("NA", "C1"), ("007", ""), *((row["id"], row["smiles"]) for row in tested), ("=1+1", "C" * 2001)]
    write_csv("new.csv", ["ID", "Structure"], given)
    monkeypatch.setattr(molecules, "ROWS_AT_ONCE", 2)
    done = runs.predict("run", "new.csv", "out.csv", smiles="structure", embeddings=True)
    rows = read_csv("out.csv")
    assert (done.rows, done.failed) == (len(given), 3)
    assert [row["ID"] for row in rows] == [name for name, _ in given[:-1]] + ["'=1+1"]
    assert [row["reason"][:18] for row in rows if not row["predicted_family"]] == [
        "RDKit can't parse ",
        "the SMILES is empt",
        "it has 2,001 atoms",
    ]
    for name in ("predicted_weight", "spread_weight", "probability_family_alcohol", "spread_family"):
        assert column(rows[2:-1], name) == pytest.approx(column(tested, name), rel=1e-3, abs=1e-5)
    assert rows[2]["predicted_family"] in ("alcohol", "other")
    assert np.isfinite(column(rows, "embedding_31")).sum() == len(tested)


def test_training_reports_each_row_that_it_leaves_out(tmp_path, chains):
    write_chains(chains, ("a", "C1", 5, ""), ("b", "CS", "", "other"), ("c", "CF", 3, ""))
    result = train(runs.Molecules(chains, "weight"), out="run").result
    assert [row["line"] for row in result["left_out"]] == [62, 63]
    assert [(row["id"], row["reason"][:9]) for row in read_csv("run/left_out.csv")] == [
        ("a", "RDKit can"),
        ("b", "it has no"),
    ]
    assert sum(result["rows"].values()) == 61


def test_test_rows_change_nothing_that_is_trained(chains):
    for name, tested in (("a", ("CS", 5)), ("b", ("c1ccccc1", 5e6))):
        rows = [(smiles, len(smiles) / 2, "Train") for smiles in CHAINS]
        write_csv(f"{name}.csv", ["smiles", "y", "part"], [*rows, (*tested, "test")])
        result = train(runs.Molecules(f"{name}.csv", "y"), split_column="part", out=name).result
        assert result["rows"] == {"train": 54, "validation": 6, "test": 1}
    assert Path("a/model-1.safetensors").read_bytes() == Path("b/model-1.safetensors").read_bytes()
    assert runs.load("a").folds[0].objective == runs.load("b").folds[0].objective


def test_without_test_rows_there_is_no_test_score(chains):
    write_csv("all.csv", ["smiles", "y", "part"], [(smiles, len(smiles) / 2, "train") for smiles in CHAINS])
    result = train(runs.Molecules("all.csv", "y"), split_column="part").result
    assert (result["test"], result["notes"]) == (
        {},
        ["No row with a value to predict is marked test, so there is no test score."],
    )


def test_folds_test_each_row_once(chains):
    result = train(runs.Molecules(chains, "family"), folds=3, out="run").result
    assert sorted(row["smiles"] for row in read_csv("run/test_predictions.csv")) == sorted(CHAINS)
    assert result["test"]["auc"] == pytest.approx(np.mean([fold["auc"] for fold in result["folds"]]))
    assert len(runs.load("run").models) == 3


@pytest.mark.parametrize(("split", "twin"), [("random", "C1{}C1"), ("scaffold", "OC1{}C1")])
def test_duplicates_and_scaffolds_stay_on_one_side(chains, split, twin):
    rows = [(form.format("C" * n), n + 0.5) for n in range(1, 21) for form in ("C1C{}1", twin)]
    write_csv("rings.csv", ["smiles", "y"], rows)
    train(runs.Molecules("rings.csv", "y"), split=split, out="run")
    sizes = column(read_csv("run/test_predictions.csv"), "y")
    assert len(sizes) == 4 == 2 * len(set(sizes))


def test_an_sdf_file_predicts_as_its_smiles_do(chains, reports):
    from rdkit import Chem

    with Chem.SDWriter("set.sdf") as writer:
        for smiles in CHAINS:
            molecule = Chem.AddHs(Chem.MolFromSmiles(smiles[::-1].replace("lC", "Cl")))
            molecule.SetProp("Size", str(len(smiles) / 2))
            writer.write(molecule)
    run = train(runs.Molecules("set.sdf", "size"))
    runs.predict(run, "set.sdf", "a.csv")
    runs.predict(run, chains, "b.csv")
    a, b = (column(read_csv(file), "predicted_Size") for file in ("a.csv", "b.csv"))
    assert a == pytest.approx(b, abs=1e-4)
    [shading] = reports[0].explain([(0, reports[0].outcomes[0].name)]).values()
    assert len(shading.effects) == Chem.MolFromSmiles(shading.smiles).GetNumAtoms()
    assert any(shading.effects)


class Own(torch.nn.Module):
    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.linear = torch.nn.Linear(in_feats, out_feats)

    def forward(self, graph, x):
        return self.linear(ef.sum_nodes(graph, x))


def test_a_users_own_model_trains_and_is_named_again_to_predict(chains):
    trained = train(runs.Molecules(chains, "weight"), model=Own, out="run")
    with pytest.raises(ValueError, match="pass the `model`"):
        runs.predict("run", chains, "out.csv")
    assert torch.equal(runs.load("run", Own).models[0].linear.weight, trained.models[0].linear.weight)
    with pytest.raises(ValueError, match="embed_graphs, and Own has none"):
        runs.predict(trained, chains, "out.csv", embeddings=True)
    assert not Path("out.csv").exists()


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_nothing_is_overwritten(chains):
    kind = runs.Molecules(chains, "weight")
    assert [train(kind).folder.name for _ in range(2)] == ["chains-attentivedmpnn-1", "chains-attentivedmpnn-2"]
    folder = train(kind, resume=True).folder
    before = contents(folder)
    for out, message in ((folder, "already holds a run"), (folder.parent, "not an empty"), (chains, "not an empty")):
        with pytest.raises(FileExistsError, match=message):
            train(kind, out=out)
    for out in (chains, folder / "test_predictions.csv"):
        with pytest.raises(FileExistsError, match="an input, or part of the run"):
            runs.predict(folder, chains, out)
    assert (folder.name, contents(folder)) == ("chains-attentivedmpnn-2", before)


def test_a_run_that_broke_off_resumes_to_the_same_weights(chains, monkeypatch):
    from edgefuse.training import History, checkpoints

    job = partial(train, runs.Molecules(chains, "weight"), epochs=3, folds=2, ensemble=2)
    job(out="whole")
    record, epochs = History.record, iter(range(100))

    def interrupted(*arguments):
        if next(epochs) == 7:
            raise KeyboardInterrupt
        record(*arguments)

    monkeypatch.setattr(checkpoints.Checkpoint, "write_if_due", lambda self, state: self.write(state()))
    monkeypatch.setattr(History, "record", interrupted)
    with pytest.raises(KeyboardInterrupt):
        job(out="broken")
    with pytest.raises(FileExistsError, match="unfinished run; --resume"):
        job(out="broken")
    with pytest.raises(DataError, match="unfinished"):
        runs.load("broken")
    with pytest.raises(ValueError, match=r"different seed \(was 0\)"):
        job(out="broken", resume=True, seed=1)
    write_chains(chains, ("a", "CS", 5, ""))
    with pytest.raises(ValueError, match="different data"):
        job(out="broken", resume=True)
    write_chains(chains)
    job(out="broken", resume=True)
    assert next(epochs) == 13
    assert contents("broken") | {"result.json": b""} == contents("whole") | {"result.json": b""}


def test_a_refused_run_leaves_no_folder(chains):
    with pytest.raises(DataError, match="nothing"):
        train(runs.Molecules(chains, "nothing"), out="a/b")
    assert not Path("a").exists()


def test_a_damaged_or_later_run_is_named(chains):
    folder = train(runs.Molecules(chains, "weight")).folder
    (folder / "model-1.safetensors").write_bytes(b"cut")
    with pytest.raises(DataError, match=r"model-1\.safetensors: the file is damaged"):
        runs.load(folder)
    (folder / "run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(DataError, match="format 3, and this edgefuse reads up to 2"):
        runs.load(folder)


def test_three_rows_train_and_no_score_is_undefined(chains):
    write_csv("three.csv", ["smiles", "y"], [("C", "a"), ("CC", "b"), ("CCC", "b")])
    result = train(runs.Molecules("three.csv", "y")).result
    assert result["rows"] == {"train": 1, "validation": 1, "test": 1}
    assert result["targets"]["y"]["positive"] == "b"  # the rarer in training, and the test row's
    assert list(result["test"]) == ["accuracy", "f1", "precision", "recall"]  # one class has no AUC
    assert all(0 <= score <= 1 for score in result["test"].values())
    assert result["notes"][0].startswith("No training row has the class")


def test_a_file_without_usable_rows_is_refused_with_the_first_reason(chains):
    with pytest.raises(DataError, match=r"there are 0 \(60 left out; line 2: RDKit can't parse 'other'\)"):
        train(runs.Molecules(chains, "weight", smiles="family"))
