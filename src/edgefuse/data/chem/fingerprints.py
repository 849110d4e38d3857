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
from edgefuse.common.jit import compiled
from edgefuse.data.chem.features import CHEMPROP_ELEMENTS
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
SINGLE, UNCHARGED, SP2, SP3 = BOND_TYPE.start, CHARGE.start + 4, HYBRIDISATION.start + 2, HYBRIDISATION.start + 4
ATOMIC_NUMBERS = np.array([*CHEMPROP_ELEMENTS, 0])  # of the element's columns. The last is for any other
HALOGENS = (9, 17, 35, 53)

RDKIT_DESCRIPTORS = ("CalcTPSA", "CalcNumHBD", "CalcNumRings", "CalcNumAromaticRings", "CalcLabuteASA")


def rdkit_descriptors(molecule: Molecule) -> list[float]:
    """Those that take microseconds. Crippen's logP alone would take as long as reading the molecule does."""
    return [describe(molecule) for describe in _rdkit_functions()]


def fingerprints(graphs: PackedGraphs) -> tuple[list[csr_array], np.ndarray]:
    """Four counts of substructures, two of atom pairs, and descriptors, from `MoleculeFeaturiser`'s default graphs."""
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
        self.atomic_numbers = ATOMIC_NUMBERS[self.x[:, ELEMENT].argmax(1)]
        self.is_polar, self.is_halogen = np.isin(self.atomic_numbers, [7, 8]), np.isin(self.atomic_numbers, HALOGENS)
        self.has_hydrogens = self.x[:, HYDROGENS][:, 0] == 0

    def substructures(self) -> list[csr_array]:
        """The Weisfeiler-Lehman labels of each atom's surroundings, which are Morgan's circular substructures.

        Each count sees the atoms in its own way:

        1. up to two bonds far, and within one bond also by their elements alone, so that molecules match loosely too;
        2. up to three bonds, in detail and with stereochemistry;
        3. up to three bonds, by their roles in binding, so that chlorine matches bromine;
        4. up to four bonds, as the bare skeleton of rings and chains.
        """
        x, e, bonds = self.x, self.e, _hashed(self.e[:, BOND_TYPE])
        plain = _hashed(x[:, ELEMENT], x[:, DEGREE], x[:, CHARGE], x[:, HYDROGENS], self.in_ring)
        detailed = self._surroundings(plain + _hashed(x[:, CHIRALITY]), bonds + _hashed(e[:, BOND_STEREO]), 3)
        loose = [*self._surroundings(self.elements, bonds, 1), *self._surroundings(plain, bonds, 1), detailed[2]]
        by_role = self._surroundings(self._roles(), bonds, 3)
        skeleton = self._surroundings(_hashed(self.in_ring), _hashed(e[:, IN_RING]), 4)
        views = loose, detailed, by_role, skeleton
        return [count_hashes([self.molecule] * len(labels), labels, self.count) for labels in views]

    def pairs(self) -> list[csr_array]:
        """Two kinds of atom and the number of bonds between them, after Carhart et al. (1985).

        The first says which pairs occur, of elements with their degrees and hydrogens. The second counts pairs of
        elements.
        """
        x, by_source = self.x, np.argsort(self.sources, kind="stable")
        offsets = np.searchsorted(self.sources[by_source], np.arange(len(x) + 1))
        most = int(np.square(np.bincount(self.molecule)).sum())
        ones, others, distances = compiled(_near_pairs)(offsets, self.targets[by_source], FURTHEST_PAIR, most)
        kinds, rows = _hashed(x[:, ELEMENT], x[:, DEGREE], x[:, HYDROGENS], x[:, AROMATIC]), self.molecule[ones]
        of_kinds, of_elements = (
            count_hashes([rows], [scrambled(labels[ones] + labels[others] + distances.astype(np.uint64))], self.count)
            for labels in (kinds, self.elements)
        )
        return [of_kinds.sign(), of_elements]

    def _roles(self) -> np.ndarray:
        """Whether an atom can accept a hydrogen bond or give one, and is aromatic, a halogen or a basic amine."""
        is_conjugated = np.bincount(self.targets, self.e[:, CONJUGATED], len(self.x)) > 0
        is_amine = (self.atomic_numbers == 7) & (self.x[:, SP3] > 0) & ~is_conjugated
        is_donor = self.is_polar & self.has_hydrogens
        return _hashed(self.is_polar, is_donor, self.x[:, AROMATIC], self.is_halogen, is_amine)

    def descriptors(self) -> np.ndarray:
        """Numbers of atoms and bonds of some kinds, the mass, and the shares of aromatic, polar and sp³ atoms."""
        x, e = self.x, self.e
        of_atoms = [np.ones(len(x)), x[:, AROMATIC], self.is_polar, x[:, SP3], x[:, MASS], self.in_ring]
        of_atoms += [self.atomic_numbers == number for number in (6, 7, 8, 9, 16, 17)]
        of_atoms += [self.is_halogen, self.is_polar & self.has_hydrogens, 1 - x[:, UNCHARGED]]
        of_atoms += [*x[:, DEGREE].T[1:5], *x[:, HYDROGENS].T[:4], x[:, SP2]]
        of_bonds = [e[:, CONJUGATED], e[:, SINGLE] * (1 - e[:, IN_RING])]
        totals: list[np.ndarray] = [np.bincount(self.molecule, values, self.count) for values in of_atoms]
        totals += [np.bincount(self.molecule[self.targets], values, self.count) / 2 for values in of_bonds]
        return np.column_stack([*totals, *(total / totals[0] for total in totals[1:4])]).astype(np.float32)

    def _surroundings(self, atoms: np.ndarray, bonds: np.ndarray, radius: int) -> list[np.ndarray]:
        """The atoms' labels before and after each round of message passing without weights."""
        labels = [atoms]
        for _ in range(radius):
            received = labels[-1].copy()
            np.add.at(received, self.targets, scrambled(labels[-1][self.sources] + bonds))  # a sum ignores their order
            labels.append(scrambled(received + np.uint64(1)))
        return labels


def _near_pairs(offsets: np.ndarray, neighbours: np.ndarray, furthest: int, most: int) -> np.ndarray:
    """[3, up to `most` pairs]: two atoms, or one twice, and their distance. It searches outwards from each atom."""
    atoms, pairs, count = len(offsets) - 1, np.empty((3, most), np.int32), 0
    queue, distances, reached_from = np.empty(atoms, np.int64), np.empty(atoms, np.int64), np.full(atoms, -1)
    for start in range(atoms):
        queue[0], distances[start], reached_from[start], head, tail = start, 0, start, 0, 1
        while head < tail and distances[queue[head]] <= furthest:
            atom, head = queue[head], head + 1
            if atom >= start:
                pairs[0, count], pairs[1, count], pairs[2, count], count = start, atom, distances[atom], count + 1
            for other in neighbours[offsets[atom] : offsets[atom + 1]]:
                if reached_from[other] != start:
                    queue[tail], distances[other], reached_from[other] = other, distances[atom] + 1, start
                    tail += 1
    return pairs[:, :count]


def _hashed(*columns: np.ndarray) -> np.ndarray:
    """A hash of each row of zeros and ones, of which there are at most 64."""
    bits = np.column_stack(columns) > 0
    return scrambled(bits @ (np.uint64(1) << np.arange(bits.shape[1], dtype=np.uint64)))


@cache
def _rdkit_functions() -> list[Callable[[Molecule], float]]:
    return [getattr(require("rdkit.Chem.rdMolDescriptors", "chem"), name) for name in RDKIT_DESCRIPTORS]
