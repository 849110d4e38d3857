"""All of QM9 as the files that `read_qm9` reads, from the package qm9pack of the set's first author.

The package has the 130,831 molecules that passed its authors' checks, as elements and coordinates without bonds.
"""

import csv
import re
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDetermineBonds

COLUMNS = {
    "mu": "Dipole_debye",
    "alpha": "Polarizability_bohr3",
    "homo": "HOMO_au",
    "lumo": "LUMO_au",
    "gap": "HOMO_LUMO_gap_au",
    "r2": "R2_bohr2",
    "zpve": "ZPVE_au",
    "u0": "InternalEnergy_0K_au",
    "u298": "InternalEnergy_298K_au",
    "h298": "Enthalphy_298K_au",
    "g298": "GibbsFreeEnergy_298K_au",
    "cv": "Heatcapacity_Cv_cal_mol_K",
}
BOND_REACH = 1.15  # times two atoms' covalent radii; RDKit's default rule also joins opposite corners of small rings


def write_files(sdf: Path) -> None:
    """Writes `sdf` and its table of targets, without the few molecules whose bonds RDKit can't work out."""
    sdf.parent.mkdir(parents=True, exist_ok=True)
    partial = sdf.with_suffix(".partial")
    with partial.open("w") as molecules, sdf.with_suffix(".sdf.csv").open("w", newline="") as targets:
        table = csv.writer(targets)
        table.writerow(["mol_id", *COLUMNS])
        for row in _rows():
            if molecule := bonded(row):
                molecule.SetProp("_Name", f"gdb_{row['Index']}")
                molecules.write(Chem.MolToMolBlock(molecule, includeStereo=False) + "$$$$\n")
                table.writerow([molecule.GetProp("_Name"), *(row[column] for column in COLUMNS.values())])
    partial.replace(sdf)


def bonded(row: dict[str, str]) -> Chem.Mol | None:
    """A row's molecule, with the bonds that its geometry implies."""
    elements, coordinates = re.findall(r"\w+", row["Elements"]), re.findall(r"[^][, ]+", row["XYZ_Ang"])
    atoms = zip(elements, np.array(coordinates, float).reshape(-1, 3), strict=True)
    lines = [f"{element} {x:.6f} {y:.6f} {z:.6f}\n" for element, (x, y, z) in atoms]
    molecule = Chem.MolFromXYZBlock(f"{len(lines)}\n\n{''.join(lines)}")
    try:
        rdDetermineBonds.DetermineBonds(molecule, covFactor=BOND_REACH, embedChiral=False, useVdw=True)
    except ValueError:
        return None
    return molecule


def _rows() -> Iterator[dict[str, str]]:
    for part in sorted(Path(str(distribution("qm9pack").locate_file("qm9pack/data"))).glob("qm9_part*.csv")):
        with part.open(newline="") as lines:
            yield from csv.DictReader(lines)
