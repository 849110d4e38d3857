"""The structures that stand beside predictions in an SDF file."""

from collections.abc import Iterator
from itertools import chain

from edgefuse.data import BadMolecule
from edgefuse.data.chem.parsing import chem, parse, quiet
from edgefuse.formats.files import PathLike
from edgefuse.formats.molecules import SdfRecord, stream_molecule_table
from edgefuse.formats.molecules.writing import as_value
from edgefuse.formats.tables import Table
from edgefuse.runs.kind import Kind, as_list
from edgefuse.runs.kinds.molecules import ROWS_AT_ONCE, Molecules


def mol_blocks(kind: Kind, path: PathLike) -> Iterator[str]:
    """For each row of `path`, its first molecule as given: with its salts and, from an SDF file, its coordinates."""
    if not isinstance(kind, Molecules):
        raise ValueError(
            f"an SDF file holds molecules, and this run is on {kind.name}; name a table, such as a .csv file"
        )
    chunks = stream_molecule_table(path, as_list(kind.smiles)[0], (), ROWS_AT_ONCE)
    return chain.from_iterable(map(_mol_block, sources, _titles(kind, table)) for table, sources in chunks)


def _titles(kind: Kind, table: Table) -> list[str]:
    return table[column] if (column := kind.id_column(table)) else [""] * len(table)


def _mol_block(source: str | SdfRecord, title: str) -> str:
    """A SMILES is drawn in two dimensions. What can't be read becomes a molecule without atoms."""
    if isinstance(source, SdfRecord):
        block, end, _ = source.text.partition("\nM  END")
        if end:
            return f"{block}{end}\n"
    with quiet():
        try:
            molecule = parse(source)
        except BadMolecule:
            molecule = chem().Mol()
        molecule.SetProp("_Name", as_value(" ".join(title.split())))
        return chem().MolToMolBlock(molecule)
