"""What a model is told about each atom and bond."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from edgefuse.common.extras import require
from edgefuse.data.chem.parsing import Molecule, chem
from edgefuse.data.chem.stereo import atom_labels, bond_labels, canonical_smiles_tags

# Given a molecule and its atoms or bonds, a number for each of them.
Reader = Callable[[Molecule, list[Any]], Iterable[float]]

CHEMPROP_ELEMENTS = [*range(1, 37), 53]  # hydrogen to krypton, and iodine
CHIRALITIES: dict[str, Reader] = {"cip": atom_labels, "smiles": canonical_smiles_tags}


@dataclass(frozen=True, eq=False)
class Feature:
    """One property of atoms or bonds: a scaled number or, given `choices`, one-hot."""

    read: Reader
    choices: Sequence[int] = ()
    other: bool = False  # a last column for any value outside `choices`
    scale: float = 1.0

    @property
    def width(self) -> int:
        return len(self.choices) + self.other if self.choices else 1

    def encode(self, values: np.ndarray) -> np.ndarray:
        if not self.choices:
            return values[:, None] * self.scale
        matches = values[:, None] == np.array(self.choices, values.dtype)
        return np.column_stack([matches, ~matches.any(1)]) if self.other else matches


@dataclass(frozen=True)
class FeatureSet:
    atoms: list[Feature]
    bonds: list[Feature]


def each(method: Callable[[Any], float]) -> Reader:
    return lambda molecule, items: map(method, items)


def matching(pattern: Molecule) -> Reader:
    """Whether each atom matches a SMARTS pattern of one atom."""

    def read(molecule: Molecule, atoms: list[Any]) -> Iterable[float]:
        matches = set(molecule.GetSubstructMatches(pattern, maxMatches=len(atoms)))
        return [(atom,) in matches for atom in range(len(atoms))]

    return read


@cache
def bond_type() -> Feature:
    kinds = chem().BondType
    return Feature(each(chem().Bond.GetBondType), [kinds.SINGLE, kinds.DOUBLE, kinds.TRIPLE, kinds.AROMATIC])


@cache
def chemprop_features(chirality: str) -> FeatureSet:
    """The columns of Chemprop 2: 72 an atom and 14 a bond."""
    atom, bond = chem().Atom, chem().Bond
    hybridisations = [
        chem().HybridizationType.names[name] for name in ("S", "SP", "SP2", "SP2D", "SP3", "SP3D", "SP3D2")
    ]
    atoms = [
        Feature(each(atom.GetAtomicNum), CHEMPROP_ELEMENTS, other=True),
        Feature(each(atom.GetTotalDegree), range(6), other=True),
        Feature(each(atom.GetFormalCharge), [-1, -2, 1, 2, 0], other=True),
        Feature(CHIRALITIES[chirality], range(4), other=True),
        Feature(each(atom.GetTotalNumHs), range(5), other=True),
        Feature(each(atom.GetHybridization), hybridisations, other=True),
        Feature(each(atom.GetIsAromatic)),
        Feature(each(atom.GetMass), scale=0.01),
    ]
    bonds = [
        Feature(lambda molecule, bonds: [0] * len(bonds)),  # Chemprop's mark for a missing bond
        bond_type(),
        Feature(each(bond.GetIsConjugated)),
        Feature(each(bond.IsInRing)),
        Feature(bond_labels, range(6), other=True),
    ]
    return FeatureSet(atoms, bonds)


@cache
def gilmer_features(chirality: str) -> FeatureSet:
    """The columns of Gilmer et al. (2017): 13 an atom and 4 a bond. None holds stereochemistry."""
    atom, hybridisation, lipinski = chem().Atom, chem().HybridizationType, require("rdkit.Chem.Lipinski", "chem")
    atoms = [
        Feature(each(atom.GetAtomicNum), [1, 6, 7, 8, 9]),
        Feature(each(atom.GetAtomicNum)),
        Feature(matching(lipinski.HAcceptorSmarts)),
        Feature(matching(lipinski.HDonorSmarts)),
        Feature(each(atom.GetIsAromatic)),
        Feature(each(atom.GetHybridization), [hybridisation.SP, hybridisation.SP2, hybridisation.SP3]),
        Feature(each(partial(atom.GetTotalNumHs, includeNeighbors=True))),
    ]
    return FeatureSet(atoms, [bond_type()])


FEATURE_SETS = {"chemprop": chemprop_features, "gilmer": gilmer_features}
