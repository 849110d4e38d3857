import itertools
from dataclasses import replace

import pytest
import torch
from rdkit import Chem
from rdkit.Chem import AllChem

from edgefuse.data import MoleculeFeaturiser, read_qm9
from reproduce import qm9, qm9_files
from reproduce.curves import draw_curves
from reproduce.experiment import Workspace

SMILES = ["C", "O", "C#N", "CC=O", "C1C2CC1C2", "c1ccoc1", "C[N+](=O)[O-]", "FCF", "NC=O", "C1CC1", "CCO", "N"]


def packaged(index, smiles):
    """A row as qm9pack writes it."""
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=0)
    AllChem.MMFFOptimizeMolecule(molecule)
    elements, positions = [atom.GetSymbol() for atom in molecule.GetAtoms()], molecule.GetConformer().GetPositions()
    targets = {column: str(index + number / 16) for number, column in enumerate(qm9_files.COLUMNS.values())}
    return {"Index": str(index), "Elements": str(elements), "XYZ_Ang": str(positions.tolist())} | targets


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    rows = [packaged(index, smiles) for index, smiles in enumerate(SMILES, 1)]
    radical = rows[0] | {"Index": "99", "Elements": "['C','H']", "XYZ_Ang": "[[0.,0.,0.],[0.,0.,9.]]"}
    monkeypatch.setattr(qm9_files, "_rows", lambda: [radical, *rows])
    monkeypatch.setattr(qm9, "HELD_OUT", 2)
    workspace = Workspace(None, tmp_path)
    qm9.Ridge().prepare(workspace)
    return workspace


def test_bonds_are_found_from_geometries_and_targets_stay_with_their_molecules(workspace):
    file = workspace.store / "qm9" / "qm9.sdf"
    assert [Chem.MolToSmiles(x, False) for x in Chem.SDMolSupplier(str(file))] == [*map(Chem.CanonSmiles, SMILES)]
    data = read_qm9(file, MoleculeFeaturiser("gilmer", "distances", hydrogens=True))
    assert data.targets[:, data.target_names.index("alpha")].tolist() == [row + 1 + 1 / 16 for row in range(12)]


def test_slices_of_time_end_on_the_clock_and_go_on_where_the_data_left_off(monkeypatch):
    class Counting:
        def losses(self, model):
            return iter(range(5))

    clock = itertools.count()
    monkeypatch.setattr(qm9.time, "process_time", lambda: next(clock))
    timed = qm9.Timed(Counting(), 3)
    assert [list(timed.losses(None)) for _ in range(3)] == [[0, 1, 2], [3, 4, 0], [1, 2, 3]]


def test_the_curve_holds_the_error_ratio_and_is_drawn(workspace, monkeypatch):
    monkeypatch.setattr(qm9, "SLICES", 3)
    result = qm9.Gilmer("distances", qm9.BY_DISTANCES, minutes=0).run(0, workspace)
    assert result["epochs"] == 3
    assert min(ratio for _, ratio in result["by minute"]) == pytest.approx(result["validation"], rel=1e-4)
    draw_curves({"some/qm9": [result], "gcn/cora": [{"test": 81.0}]}, workspace.store / "curves.svg")
    drawing = (workspace.store / "curves.svg").read_text()
    assert "some/qm9" in drawing and "gcn/cora" not in drawing


def test_the_peer_computes_the_same_network(workspace, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    data = read_qm9(workspace.store / "qm9" / "qm9.sdf", MoleculeFeaturiser("gilmer", "distances", hydrogens=True))
    ours, peer = (qm9.ScaledInputs(qm9.BY_DISTANCES, data, in_pyg) for in_pyg in (False, True))
    peer.load_state_dict(ours.state_dict())
    g = data.graphs.batch()
    inputs = g, g.ndata["feat"], g.edata["feat"]
    torch.testing.assert_close(peer(*inputs), ours(*inputs), atol=1e-4, rtol=1e-4)
    rows = {row.name: row.experiment for row in qm9.ROWS}
    assert replace(rows["gilmer-pyg/qm9"], in_pyg=False) == rows["gilmer-distances/qm9"]
