"""Molecules, from a table of SMILES, a .smi or an SDF file."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import ClassVar

import numpy as np
import torch

from edgefuse.data import BadMolecule, MoleculeFeaturiser
from edgefuse.data.chem.identity import canonical_smiles, scaffold_smiles
from edgefuse.data.chem.parsing import Molecule, chem, parse, quiet
from edgefuse.data.chem.salts import parent_of
from edgefuse.data.chem.standard import standardised, without_hydrogens
from edgefuse.data.chem.stereo import smiles_and_atoms
from edgefuse.dataloading import GraphDataset, PackedGraphs
from edgefuse.formats.files import PathLike
from edgefuse.formats.molecules import SdfRecord, read_molecule_table, stream_molecule_table
from edgefuse.formats.tables import Table
from edgefuse.runs.kind import Examples, Fitted, Kind, Maker, as_list, takes_edge_features
from edgefuse.runs.kinds.recipes import MOLECULE_RECIPES
from edgefuse.runs.notes import log
from edgefuse.runs.report import Attention
from edgefuse.runs.row_names import id_column
from edgefuse.training import GraphFeed

ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class _Molecules:
    sources: list[str | SdfRecord]
    graphs: PackedGraphs
    salt_lines: list[int]  # of those whose graph is that of their parent


@dataclass(frozen=True)
class Molecules(Kind[_Molecules]):
    """Molecules to train on: the file `path`, a table with the column `smiles`, a .smi file or an SDF file.

    `target` names the columns, or the SDF file's properties, to predict. A salt or hydrate is read as its neutral
    parent, in training and in predicting, unless `keep_salts`. `id` names the column whose cells are shown in place of
    line numbers. A model is made as `model(in_feats, edge_feats, out_feats)` and called as
    `model(batch, x, e)`, or without e.
    """

    path: PathLike
    target: str | Sequence[str]
    smiles: str = "smiles"
    keep_salts: bool = False
    id: str | None = field(default=None, kw_only=True)

    name = "molecules"
    recipes = MOLECULE_RECIPES
    predict_options = ("smiles", "keep_salts")
    most_numbered_classes = 10
    has_scaffolds = True
    featuriser: ClassVar = MoleculeFeaturiser()

    def target_columns(self) -> list[str]:
        return as_list(self.target)

    def read(self, columns: Sequence[str]) -> Examples[_Molecules]:
        examples = self._featurised(self.featuriser, *read_molecule_table(self.path, self.smiles, columns))
        _note_salts(examples.data.salt_lines)
        return examples

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[_Molecules]]:
        # A run that names no chirality was trained on @ and @@ as written, so it gets those of one fixed spelling.
        featuriser, salt_lines = MoleculeFeaturiser(**{"chirality": "smiles"} | fitted["featuriser"]), []
        for chunk in stream_molecule_table(path, self.smiles, (), ROWS_AT_ONCE):
            examples = self._featurised(featuriser, *chunk)
            salt_lines += examples.data.salt_lines
            yield examples
        _note_salts(salt_lines)

    def fit(self, examples: Examples[_Molecules], train: np.ndarray, model: Maker) -> Fitted:
        widths = [self.featuriser.node_width, self.featuriser.edge_width]
        return {"featuriser": asdict(self.featuriser), "widths": widths if takes_edge_features(model) else widths[:1]}

    def feed(self, examples: Examples[_Molecules], fitted: Fitted, device: torch.device) -> GraphFeed:
        return GraphFeed(GraphDataset(examples.data.graphs), edge_field="feat" if fitted["widths"][1:] else None)

    def groups(self, examples: Examples[_Molecules], split: str) -> Sequence[Hashable]:
        key = scaffold_smiles if split == "scaffold" else canonical_smiles
        with quiet():
            return [key(self._molecule(source)[0]) for source in examples.data.sources]

    def input_keys(self, examples: Examples[_Molecules]) -> Sequence[Hashable]:
        with quiet():
            return [chem().MolToSmiles(self._molecule(source)[0]) for source in examples.data.sources]

    def id_column(self, table: Table) -> str | None:
        return id_column(table, self.id, taken=self.target_columns())

    def shown(self, examples: Examples[_Molecules], chosen: Sequence[int]) -> list[str]:
        sources = map(examples.data.sources.__getitem__, chosen)
        return [source if isinstance(source, str) else source.title for source in sources]

    def attention(self, examples: Examples[_Molecules], example: int, weights: list[float]) -> Attention:
        with quiet():
            smiles, atoms = smiles_and_atoms(self._molecule(examples.data.sources[example])[0])
        return Attention([], [weights[atom] for atom in atoms], smiles)

    def _molecule(self, source: str | SdfRecord) -> tuple[Molecule, bool]:
        """What the model sees of a row, and whether that is the parent of a salt."""
        drawn = without_hydrogens(standardised(parse(source)))
        molecule = drawn if self.keep_salts else parent_of(drawn)
        return molecule, molecule.GetNumAtoms() < drawn.GetNumAtoms()

    def _featurised(
        self, featuriser: MoleculeFeaturiser, table: Table, sources: Sequence[str | SdfRecord]
    ) -> Examples[_Molecules]:
        salt_lines = []

        def molecules() -> Iterator[Molecule]:
            for line, source in zip(table.lines.tolist(), sources, strict=True):
                try:
                    molecule, is_salt = self._molecule(source)
                except BadMolecule:
                    molecule, is_salt = source, False  # the featuriser rejects it too, and gives the reason
                if is_salt:
                    salt_lines.append(line)
                yield molecule

        graphs, reasons = featuriser.screen(molecules())
        kept = [source for row, source in enumerate(sources) if row not in reasons]
        return Examples(table, _Molecules(kept, graphs, salt_lines), reasons)


def _note_salts(lines: list[int]) -> None:
    if lines:
        log.warning(
            f"Salts and hydrates are read as their neutral parents: {len(lines):,} here, the first on line {lines[0]}. "
            "If their counter-ions matter, add --keep-salts."
        )
