"""Rows of one molecule or of several, such as a solute and its solvent, as graphs and as fingerprints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import torch

from edgefuse.data import BadMolecule, MoleculeFeaturiser
from edgefuse.data.chem.fingerprints import RDKIT_DESCRIPTORS, fingerprints, rdkit_descriptors
from edgefuse.data.chem.identity import canonical_smiles
from edgefuse.data.chem.parsing import Molecule, Source, chem, parse, quiet
from edgefuse.data.chem.salts import parent_of
from edgefuse.data.chem.standard import standardised, without_hydrogens
from edgefuse.data.packing import split_up
from edgefuse.dataloading import PackedGraphs
from edgefuse.runs.members.description import Part

BETWEEN = " + "  # the SMILES of one row's molecules

Columns = list[tuple[str, Sequence[Source]]]  # of molecules, each with its name


@dataclass(frozen=True, eq=False)
class MoleculeRows:
    """The first three fields have an item for each column of molecules, and that has one for each usable row."""

    sources: list[list[Source]]
    column_graphs: list[PackedGraphs]
    descriptors: list[np.ndarray]
    keep_salts: bool
    salt_lines: list[int]  # of the rows in which a graph is that of a salt's parent

    @classmethod
    def read(
        cls,
        columns: Columns,
        lines: np.ndarray,
        featuriser: MoleculeFeaturiser,
        keep_salts: bool,
    ) -> tuple[MoleculeRows, dict[int, str]]:
        """The rows whose every molecule can be used, and the reason against each of the others."""
        is_salt, descriptors = np.zeros(len(lines), bool), np.zeros((len(columns), len(lines), len(RDKIT_DESCRIPTORS)))

        def molecules(column: int) -> Iterator[Molecule]:
            for row, source in enumerate(columns[column][1]):
                try:
                    molecule, is_parent = _as_seen(source, keep_salts)
                except BadMolecule:
                    yield source  # the featuriser rejects it too, and gives the reason
                else:
                    is_salt[row] |= is_parent
                    descriptors[column, row] = rdkit_descriptors(molecule)
                    yield molecule

        screened = [featuriser.screen(molecules(column)) for column in range(len(columns))]
        reasons: dict[int, str] = {}
        for (name, _), (_, own) in zip(columns, screened, strict=True):
            reasons |= {row: f"in column {name!r}, {why}" if columns[1:] else why for row, why in own.items()}
        is_kept = ~np.isin(np.arange(len(lines)), list(reasons))
        graphs = [some if len(own) == len(reasons) else some[np.delete(is_kept, list(own))] for some, own in screened]
        sources = [list(compress(sources, is_kept)) for _, sources in columns]
        rounded = descriptors[:, is_kept].round(4).astype(np.float32)  # their last digits depend on the atoms' order
        return cls(sources, graphs, list(rounded), keep_salts, lines[is_salt].tolist()), dict(sorted(reasons.items()))

    @cached_property
    def graphs(self) -> PackedGraphs:
        """One for each row. Several molecules lie side by side in it, and each atom is told which one it is in."""
        if len(self.column_graphs) == 1:
            return self.column_graphs[0]
        atoms, bonds, ends, rows, first_atom = [], [], [], [], 0
        for graphs, role in zip(self.column_graphs, torch.eye(len(self.column_graphs)), strict=True):
            whole = graphs.batch()
            ends.append(torch.stack([*whole.edges()], 1).long() + first_atom)
            first_atom += whole.num_nodes()
            atoms.append(torch.cat([whole.ndata["feat"], role.expand(whole.num_nodes(), -1)], 1))
            bonds.append(whole.edata["feat"])
            rows.append(torch.repeat_interleave(whole.batch_num_nodes()))
        row_of_atom, edges, x, e = (torch.cat(pieces).numpy() for pieces in (rows, ends, atoms, bonds))
        return split_up(row_of_atom, len(self.sources[0]), edges, {"feat": x}, {"feat": e})

    @cached_property
    def parts(self) -> list[Part]:
        """Each column's molecules as the cheap members take them."""
        found = zip(map(fingerprints, self.column_graphs), self.descriptors, strict=True)
        return [Part(counts, np.hstack([own, rdkits])) for (counts, own), rdkits in found]

    @property
    def smiles(self) -> list[str]:
        """Each row's canonical SMILES."""
        return self._spellings[0]

    @property
    def flat_smiles(self) -> list[str]:
        """The same without stereochemistry and isotopes."""
        return self._spellings[1]

    def molecules(self, row: int) -> list[Molecule]:
        return [_as_seen(column[row], self.keep_salts)[0] for column in self.sources]

    def as_written(self, row: int) -> str:
        """The row's SMILES as the file spells them or, for a record of an SDF file, its title if it has one."""
        names = [source if isinstance(source := column[row], str) else source.title for column in self.sources]
        if all(names):
            return BETWEEN.join(names)
        with quiet():
            return BETWEEN.join(map(chem().MolToSmiles, self.molecules(row)))

    @cached_property
    def _spellings(self) -> tuple[list[str], list[str]]:
        exact, flat = [], []
        with quiet():
            for molecules in map(self.molecules, range(len(self.sources[0]))):
                exact.append(BETWEEN.join(map(chem().MolToSmiles, molecules)))
                flat.append(BETWEEN.join(map(canonical_smiles, molecules)))
        return exact, flat


def read_and_describe(
    columns: Columns, lines: np.ndarray, featuriser: MoleculeFeaturiser, keep_salts: bool
) -> tuple[MoleculeRows, dict[int, str]]:
    """`MoleculeRows.read`, with the fingerprints made at once, so that a worker does that too."""
    rows, reasons = MoleculeRows.read(columns, lines, featuriser, keep_salts)
    _ = rows.parts
    return rows, reasons


def _as_seen(source: Source, keep_salts: bool) -> tuple[Molecule, bool]:
    """What the models see of a molecule, and whether that is the parent of a salt."""
    drawn = without_hydrogens(standardised(parse(source)))
    molecule = drawn if keep_salts else parent_of(drawn)
    return molecule, molecule.GetNumAtoms() < drawn.GetNumAtoms()
