from pathlib import Path

import pytest

from edgefuse import runs
from tests.support.tables import read_csv, write_csv


def test_predictions_as_sdf_keep_each_row_its_structure_and_its_text(chains):
    Chem = pytest.importorskip("rdkit.Chem")
    run = runs.train(runs.Molecules(chains, "weight"), model="kernel")
    rows = [("$$$$", "C[C@H](N)O.Cl", "a\n\n$$$$\n> <x>\nM  END"), ("bad", "C1", ""), ("é", "C/C=C/C", "=1+1")]
    file = write_csv("new.csv", ["name", "smiles", "note"], rows)
    runs.predict(run, file, "out.csv")
    assert runs.predict(run, file, "out.sdf").failed == 1
    molecules = list(Chem.SDMolSupplier("out.sdf"))
    assert list(map(Chem.MolToSmiles, molecules)) == ["C[C@H](N)O.Cl", "", "C/C=C/C"]
    assert (molecules[2].GetProp("_Name"), molecules[2].GetProp("note")) == ("é", "=1+1")
    assert molecules[0].GetProp("note").split() == rows[0][2].split() and "parse" in molecules[1].GetProp("reason")
    assert molecules[0].GetProp("predicted_weight") == read_csv("out.csv")[0]["predicted_weight"]

    moved = Path("out.sdf").read_text(encoding="utf-8").replace("0.0000 C", "1.2345 C")
    Path("moved.sdf").write_text(moved, encoding="utf-8")
    runs.predict(run, "moved.sdf", "again.sdf")
    assert Path("again.sdf").read_text(encoding="utf-8").count("1.2345 C") == moved.count("1.2345 C") > 0
