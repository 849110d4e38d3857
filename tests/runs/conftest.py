import pytest

from edgefuse.runs import training
from tests.support.tables import write_chains


@pytest.fixture(autouse=True)
def reports(monkeypatch, tmp_path):
    """What each report would be made from. Drawing them all would take most of these tests' time."""
    made = []
    monkeypatch.setattr(training, "write_report", lambda report, path: made.append(report))
    monkeypatch.chdir(tmp_path)
    return made


@pytest.fixture
def chains(tmp_path):
    pytest.importorskip("rdkit")
    return write_chains(tmp_path / "chains.csv")
