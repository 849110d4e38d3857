"""Counts of molecules' substructures and atom pairs, and their descriptors.

The counts are made from the graphs, for many molecules at once. So they see what the network sees, however a molecule
is spelled, and no release of RDKit can renumber the substructures that a stored run has learned.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from edgefuse.common.extras import require
from edgefuse.data.chem.parsing import Molecule
from edgefuse.data.hashed_counts import count_hashes, scrambled
from edgefuse.graphs.packed import PackedGraphs
from edgefuse.graphs.structure import Graph

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FURTHEST_PAIR = 15  # in bonds
ATOMS_AT_ONCE = 8192

# Where `chemprop_features` puts them.
ELEMENT, DEGREE, CHARGE, CHIRALITY = slice(0, 38), slice(38, 45), slice(45, 51), slice(51, 56)
HYDROGENS, HYBRIDISATION, AROMATIC, MASS = slice(56, 62), slice(62, 70), 70, 71
BOND_TYPE, CONJUGATED, IN_RING, BOND_STEREO = slice(1, 5), 5, 6, slice(7, 14)

RDKIT_DESCRIPTORS = ("CalcTPSA", "CalcNumHBD", "CalcNumRings", "CalcNumAromaticRings", "CalcLabuteASA")


def rdkit_descriptors(molecule: Molecule) -> list[float]:
    """Those that take microseconds. Crippen's logP alone would take as long as reading the molecule does."""
    return [describe(molecule) for describe in _rdkit_functions()]


def fingerprints(graphs: PackedGraphs) -> tuple[list[csr_array], np.ndarray]:
    """Two counts of substructures, two of atom pairs, and descriptors, from `MoleculeFeaturiser`'s default graphs."""
    from scipy.sparse import vstack  # slow to import

    pieces = graphs.batch_num_nodes().numpy().cumsum() // ATOMS_AT_ONCE
    counts, descriptors = [], []
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(pieces)) + 1), len(graphs)]):
        atoms = _Atoms(graphs.batch(slice(start, end)))
        counts.append([*atoms.substructures(), *atoms.pairs()])
        descriptors.append(atoms.descriptors())
    return [vstack(one_kind, "csr") for one_kind in zip(*counts, strict=True)], np.vstack(descriptors)


class _Atoms:
    def __init__(self, batch: Graph) -> None:
        self.x, self.e, self.count = batch.ndata["feat"].numpy(), batch.edata["feat"].numpy(), batch.batch_size
        self.sources, self.targets = (ids.numpy() for ids in batch.edges())
        self.molecule = np.arange(self.count).repeat(batch.batch_num_nodes().numpy())
        self.in_ring = np.bincount(self.targets, self.e[:, IN_RING], len(self.x)) > 0
        self.elements = _hashed(self.x[:, ELEMENT], self.x[:, AROMATIC])

    def substructures(self) -> list[csr_array]:
        """The Weisfeiler-Lehman labels of each atom's surroundings, which are Morgan's circular substructures.

        The first count reaches two bonds far. Within one bond it also has each atom by its element alone, so that
        molecules match loosely too. The second reaches three bonds, all in detail and with stereochemistry.
        """
        x, bonds = self.x, _hashed(self.e[:, BOND_TYPE])
        plain = _hashed(x[:, ELEMENT], x[:, DEGREE], x[:, CHARGE], x[:, HYDROGENS], self.in_ring)
        detailed, stereo_bonds = [plain + _hashed(x[:, CHIRALITY])], bonds + _hashed(self.e[:, BOND_STEREO])
        for _ in range(3):
            detailed.append(self._widened(detailed[-1], stereo_bonds))
        loose = [self.elements, plain, self._widened(self.elements, bonds), self._widened(plain, bonds), detailed[2]]
        return [count_hashes([self.molecule] * len(labels), labels, self.count) for labels in (loose, detailed)]

    def pairs(self) -> list[csr_array]:
        """Two kinds of atom and the number of bonds between them, after Carhart et al. (1985).

        A kind is an element with its degree and hydrogens in the first count, and an element in the second.
        """
        x, (ones, others, distances) = self.x, self._paths()
        kinds, rows = _hashed(x[:, ELEMENT], x[:, DEGREE], x[:, HYDROGENS], x[:, AROMATIC]), self.molecule[ones]
        return [
            count_hashes([rows], [scrambled(labels[ones] + labels[others] + distances)], self.count)
            for labels in (kinds, self.elements)
        ]

    def _paths(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair of atoms once, an atom with itself too, and its distance. All atoms search outwards together."""
        from scipy import sparse

        size, ones, others = len(self.x), [], []
        bonded = sparse.csr_array((np.ones(len(self.sources), bool), (self.sources, self.targets)), (size, size))
        before, reached = sparse.csr_array((size, size), dtype=bool), sparse.eye_array(size, dtype=bool, format="csr")
        for _ in range(FURTHEST_PAIR + 1):
            one, other = np.arange(size).repeat(np.diff(reached.indptr)), reached.indices
            ones.append(one[one <= other])
            others.append(other[one <= other])
            before, reached = reached, (reached @ bonded) > (reached + before)
        distances = np.arange(len(ones), dtype=np.uint64).repeat(list(map(len, ones)))
        return np.concatenate(ones), np.concatenate(others), distances

    def descriptors(self) -> np.ndarray:
        """Numbers of atoms and bonds of some kinds, the mass, and the shares of aromatic, polar and sp³ atoms."""
        x, e, element = self.x, self.e, self.x[:, ELEMENT].argmax(1) + 1  # iodine is 37
        is_polar, is_sp3 = np.isin(element, [7, 8]), x[:, HYBRIDISATION][:, 4]
        of_atoms = [np.ones(len(x)), x[:, AROMATIC], is_polar, is_sp3, x[:, MASS], self.in_ring]
        of_atoms += [element == number for number in (6, 7, 8, 9, 16, 17)]
        of_atoms += [np.isin(element, [9, 17, 35, 37]), is_polar & (x[:, HYDROGENS][:, 0] == 0), 1 - x[:, CHARGE][:, 4]]
        of_atoms += [*x[:, DEGREE].T[1:5], *x[:, HYDROGENS].T[:4], x[:, HYBRIDISATION][:, 2]]
        of_bonds = [e[:, CONJUGATED], e[:, BOND_TYPE][:, 0] * (1 - e[:, IN_RING])]
        totals: list[np.ndarray] = [np.bincount(self.molecule, values, self.count) for values in of_atoms]
        totals += [np.bincount(self.molecule[self.targets], values, self.count) / 2 for values in of_bonds]
        return np.column_stack([*totals, *(total / totals[0] for total in totals[1:4])]).astype(np.float32)

    def _widened(self, atoms: np.ndarray, bonds: np.ndarray) -> np.ndarray:
        """A round of message passing without weights: each label takes in its neighbours', in any order."""
        received = atoms.copy()
        np.add.at(received, self.targets, scrambled(atoms[self.sources] + bonds))
        return scrambled(received + np.uint64(1))


def _hashed(*columns: np.ndarray) -> np.ndarray:
    """A hash of each row of zeros and ones, of which there are at most 64."""
    bits = np.packbits(np.column_stack(columns) > 0, axis=1)
    return scrambled(np.pad(bits, ((0, 0), (0, 8 - bits.shape[1]))).copy().view("<u8")[:, 0])


@cache
def _rdkit_functions() -> list[Callable[[Molecule], float]]:
    return [getattr(require("rdkit.Chem.rdMolDescriptors", "chem"), name) for name in RDKIT_DESCRIPTORS]
