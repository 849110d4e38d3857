"""Molecules, from a table of SMILES, a .smi or an SDF file."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np
import torch

from edgefuse.data import MoleculeFeaturiser
from edgefuse.data.chem.identity import scaffold_smiles
from edgefuse.data.chem.parsing import Molecule, Source, quiet
from edgefuse.dataloading import GraphDataset
from edgefuse.formats.files import PathLike
from edgefuse.formats.molecules import read_molecule_table, stream_molecule_table
from edgefuse.formats.tables import Table
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list, takes_edge_features
from edgefuse.runs.kinds.feature_columns import (
    WithFeatureColumns,
    columns_needed,
    feature_parts,
    feature_tensors,
    note_unknown_features,
)
from edgefuse.runs.kinds.molecule_rows import Columns, MoleculeRows, read_and_describe
from edgefuse.runs.kinds.recipes import MOLECULE_RECIPES, SMALL_MOLECULE_RECIPES
from edgefuse.runs.kinds.workers import in_workers
from edgefuse.runs.members.description import Description
from edgefuse.runs.notes import log
from edgefuse.runs.row_names import id_column
from edgefuse.training import GraphFeed

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Molecules(WithFeatureColumns[MoleculeRows]):
    """Molecules to train on: the file `path`, a table with the column `smiles`, a .smi file or an SDF file.

    `target` names the columns, or the SDF file's properties, to predict. `smiles` may name several columns, such as a
    solute's and a solvent's, and `features` and `categorical` name further columns to predict from, such as a pH. A
    salt or hydrate is read as its neutral parent, in training and in predicting, unless `keep_salts`. `id` names the
    column whose cells are shown in place of line numbers. A model is made as `model(in_feats, edge_feats, out_feats)`
    and called as `model(batch, x, e)`, or without e.
    """

    path: PathLike
    target: str | Sequence[str]
    smiles: str | Sequence[str] = "smiles"
    keep_salts: bool = False
    id: str | None = field(default=None, kw_only=True)

    name = "molecules"
    recipes = MOLECULE_RECIPES
    small_recipes = SMALL_MOLECULE_RECIPES
    members = ("kernel", "trees")
    predict_options = ("smiles", "keep_salts", "id")
    most_numbered_classes = 10
    has_scaffolds = True
    featuriser: ClassVar = MoleculeFeaturiser()

    def __post_init__(self) -> None:
        if not (columns := as_list(self.smiles)):
            raise ValueError("name at least one column of molecules")
        object.__setattr__(self, "smiles", columns if columns[1:] else columns[0])  # one spelling, for `resume`

    def target_columns(self) -> list[str]:
        return as_list(self.target)

    def read(self, columns: Sequence[str]) -> Examples[MoleculeRows]:
        first, *others = as_list(self.smiles)
        table, sources = read_molecule_table(self.path, first, [*others, *self.feature_columns(), *columns])
        if self.id:
            table.name_of(self.id)  # for its check
        examples = self._examples(self.featuriser, table, self._molecule_columns(table, sources))
        _note_salts(examples.data.salt_lines)
        return examples

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[MoleculeRows]]:
        (first, *others), salt_lines = self._columns_for(fitted), []
        tables: deque[Table] = deque()  # of the chunks that workers are reading

        def jobs() -> Iterator[tuple[Columns, np.ndarray]]:
            for table, sources in stream_molecule_table(path, first, [*others, *columns_needed(fitted)], ROWS_AT_ONCE):
                note_unknown_features(table, fitted)
                tables.append(table)
                yield self._molecule_columns(table, sources), table.lines

        read = partial(read_and_describe, featuriser=_featuriser(fitted), keep_salts=self.keep_salts)
        for rows, reasons in in_workers(read, jobs()):
            salt_lines += rows.salt_lines
            yield Examples(tables.popleft(), rows, reasons)
        _note_salts(salt_lines)

    def fit(self, examples: Examples[MoleculeRows], train: np.ndarray, model: Maker) -> Fitted:
        count = len(as_list(self.smiles))
        widths = [self.featuriser.node_width + (count if count > 1 else 0), self.featuriser.edge_width]
        fitted = {"featuriser": asdict(self.featuriser), "widths": widths if takes_edge_features(model) else widths[:1]}
        return fitted | {"molecules": count} | self.fit_features(examples, train)

    def fit_like(self, examples: Examples[MoleculeRows], train: np.ndarray, earlier: Fitted) -> Fitted:
        fitted = {"featuriser": asdict(self.featuriser), "widths": earlier["widths"]}
        return fitted | {"molecules": len(self._columns_for(earlier))} | self.fit_features(examples, train, earlier)

    def feed(self, examples: Examples[MoleculeRows], fitted: Fitted, device: torch.device) -> GraphFeed:
        data = GraphDataset(examples.data.graphs, *feature_tensors(examples, fitted))
        return GraphFeed(data, edge_field="feat" if fitted["widths"][1:] else None)

    def describe(self, examples: Examples[MoleculeRows], fitted: Fitted) -> Description:
        return Description([*examples.data.parts, *feature_parts(examples, fitted)])

    def compounds(self, examples: Examples[MoleculeRows]) -> list[str]:
        return examples.data.smiles

    def inputs(self, examples: Examples[MoleculeRows], example: int) -> list[Molecule]:
        with quiet():
            return examples.data.molecules(example)

    def variants(
        self,
        examples: Examples[MoleculeRows],
        example: int,
        inputs: Sequence[Source],
        fitted: Fitted,
        position: int = 0,
    ) -> Examples[MoleculeRows]:
        named = zip(as_list(self.smiles), examples.data.sources, strict=True)
        columns: Columns = [(name, [sources[example]] * len(inputs)) for name, sources in named]
        columns[position] = columns[position][0], inputs
        return self._examples(_featuriser(fitted), examples.table.take(examples.rows[[example] * len(inputs)]), columns)

    def groups(self, examples: Examples[MoleculeRows], split: str) -> Sequence[Hashable]:
        if split != "scaffold":
            return examples.data.flat_smiles
        with quiet():
            return [scaffold_smiles(examples.data.molecules(example)[0]) for example in range(len(examples.rows))]

    def input_keys(self, examples: Examples[MoleculeRows]) -> Sequence[Hashable]:
        return self.with_feature_cells(examples, examples.data.smiles)

    def id_column(self, table: Table) -> str | None:
        return id_column(table, self.id, taken=self.target_columns())

    def shown(self, examples: Examples[MoleculeRows], chosen: Sequence[int]) -> list[str]:
        return [examples.data.as_written(example) for example in chosen]

    def _columns_for(self, fitted: Fitted) -> list[str]:
        columns, count = as_list(self.smiles), fitted.get("molecules", 1)
        if len(columns) != count:
            raise ValueError(
                f"the run's rows have {count} molecule{'s' * (count > 1)}, and --smiles names {len(columns)}"
            )
        return columns

    def _molecule_columns(self, table: Table, sources: Sequence[Source]) -> Columns:
        """`sources` are the first column's, which in an SDF file are its records."""
        first, *others = as_list(self.smiles)
        return [(first, sources), *((name, table[name]) for name in others)]

    def _examples(self, featuriser: MoleculeFeaturiser, table: Table, columns: Columns) -> Examples[MoleculeRows]:
        return Examples(table, *MoleculeRows.read(columns, table.lines, featuriser, self.keep_salts))


def _featuriser(fitted: Fitted) -> MoleculeFeaturiser:
    """A run that names no chirality was trained on @ and @@ as written, so it gets those of one fixed spelling."""
    return MoleculeFeaturiser(**{"chirality": "smiles"} | fitted["featuriser"])


def _note_salts(lines: list[int]) -> None:
    if lines:
        log.warning(
            f"Salts and hydrates are read as their neutral parents: {len(lines):,} here, the first on line {lines[0]}. "
            "If their counter-ions matter, add --keep-salts."
        )
