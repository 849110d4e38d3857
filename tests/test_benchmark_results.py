"""The benchmarks save their tables in the form of the files in docs/results."""

import csv
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("torch_geometric")
from benchmarks import report
from benchmarks.measure import Measurement
from benchmarks.suite import Result

RESULTS = Path(__file__).parents[1] / "docs" / "results"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "FOLDER", tmp_path / "results")
    monkeypatch.delenv("EDGEFUSE_CPU", raising=False)
    return report.FOLDER


def rows_of(file):
    return list(csv.reader(file.read_text(encoding="utf-8").splitlines()))


def result(workload, pyg=None, failures=None):
    measurements = {"ours": Measurement(0.0189, 43_800_000, 0)} | ({"pyg": pyg} if pyg else {})
    return Result(workload, SimpleNamespace(name="tolokers"), 32, measurements, failures or {})


def test_a_suite_is_saved_with_the_columns_of_its_published_file(folder):
    report.section("accelerate", [result("GCNConv", Measurement(1.89, 1_293_000_000, 0))], [])
    header, row = rows_of(folder / "accelerate.csv")
    assert header == rows_of(RESULTS / "accelerate.csv")[0]
    assert row == ["GCNConv", "tolokers", "32", "100.00", "18.9", "43.8", "1890", "1293"]


def test_failures_and_differences_are_printed_and_saved(folder):
    results = [result("sum", Measurement(1, 1, 0.5)), result("max", failures={"pyg": "out of memory"})]
    printed = report.section("core", results, [])
    faults = [row[-1] for row in rows_of(folder / "core.csv")]
    assert faults == ["faults", "pyg: out of memory", "pyg: DIFFERS by 5.0e-01"]
    assert all(fault in printed for fault in faults)


def test_a_run_held_to_avx2_has_a_file_of_its_own(folder, monkeypatch):
    monkeypatch.setenv("EDGEFUSE_CPU", "avx2")
    report.saved_table("epochs", ["job"], [["gin/nci1"]])
    assert [file.name for file in folder.iterdir()] == ["epochs-avx2.csv"]
