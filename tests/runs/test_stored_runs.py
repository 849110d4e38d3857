"""Runs that a release stored must open in every later one. Never remake these: add a folder for a new format."""

from pathlib import Path

import pytest

from edgefuse import runs
from tests.support.tables import read_csv

STORED = sorted(Path(__file__).parent.glob("stored/*/*"))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_stored_run_predicts_what_it_did(folder):
    if folder.name == "molecules":
        pytest.importorskip("rdkit")
    runs.predict(folder / "run", next(folder.glob("input*")), "out.csv")
    for row, expected in zip(read_csv("out.csv"), read_csv(folder / "expected.csv"), strict=True):
        for name, cell in expected.items():
            assert row[name] == cell or float(row[name]) == pytest.approx(float(cell), abs=1e-4)
