"""Which atoms are joined, and what each join carries."""

from dataclasses import dataclass

import numpy as np

from edgefuse.data.packing import ranges, starts

BOND_TYPES = 4
BIN_BOUNDS = np.linspace(2, 6, 9)  # ångström: one bin below 2, eight up to 6, and one above


@dataclass(frozen=True)
class EdgeScheme:
    all_pairs: bool = False
    needs_coordinates: bool = False
    extra_types: int = 0  # labels after the bond types
    extra_columns: int = 0  # features beside the bond's own


EDGE_SCHEMES = {
    "bonds": EdgeScheme(),
    "virtual": EdgeScheme(True, False, 1, 1),
    "bins": EdgeScheme(True, True, len(BIN_BOUNDS) + 1, len(BIN_BOUNDS) + 1),
    "distances": EdgeScheme(True, True, 1, 1),
}


@dataclass(frozen=True)
class Pairs:
    """Undirected pairs of atoms, molecule after molecule."""

    counts: np.ndarray  # [molecules]
    atoms: np.ndarray  # [pairs, 2], counted within the molecule
    features: np.ndarray  # [pairs, columns]
    types: np.ndarray  # [pairs]


def join_all(bonds: Pairs, atom_counts: np.ndarray, positions: np.ndarray | None, scheme: str) -> Pairs:
    """Every pair of atoms in each molecule, with a bond's features and type where there is one."""
    counts = atom_counts * (atom_counts - 1) // 2
    # Ordered (1, 0), (2, 0), (2, 1), ..., a small molecule's pairs are the first ones of a large molecule.
    ordered = np.column_stack(np.tril_indices(atom_counts.max(initial=0), -1))
    atoms = ordered[ranges(0, counts)]
    high, low = bonds.atoms.max(1), bonds.atoms.min(1)
    bonded = np.repeat(starts(counts), bonds.counts) + high * (high - 1) // 2 + low

    features = np.zeros((len(atoms), bonds.features.shape[1]), np.float32)
    features[bonded] = bonds.features
    types = np.full(len(atoms), BOND_TYPES)
    if EDGE_SCHEMES[scheme].needs_coordinates:
        assert positions is not None
        one, other = atoms.T + np.repeat(starts(atom_counts), counts)
        distances = np.linalg.norm(positions[one] - positions[other], axis=1)
    if scheme == "bins":
        types += np.digitize(distances, BIN_BOUNDS)
    types[bonded] = bonds.types
    if scheme == "distances":
        columns = [distances, features]
    else:
        columns = [features, types[:, None] == BOND_TYPES + np.arange(EDGE_SCHEMES[scheme].extra_types)]
    return Pairs(counts, atoms, np.column_stack(columns), types)
