"""Which molecules are the same, or share a scaffold. Stereochemistry is ignored."""

from edgefuse.data.chem.parsing import Molecule, Source, chem, parse


def canonical_smiles(source: Source) -> str:
    return chem().MolToSmiles(_heavy_atoms(source), isomericSmiles=False)


def scaffold_smiles(source: Source) -> str:
    """Its rings and what links them, after Bemis and Murcko (1996). Molecules without rings all have ""."""
    scaffold = chem().MurckoDecompose(_heavy_atoms(source))
    scaffold.UpdatePropertyCache(strict=False)
    return chem().MolToSmiles(scaffold, isomericSmiles=False)


def smiles_and_atoms(source: Source) -> tuple[str, list[int]]:
    """A SMILES string, and for each of its atoms the position in the source, among the atoms that aren't hydrogen."""
    molecule = _heavy_atoms(source)
    smiles = chem().MolToSmiles(molecule)
    return smiles, list(molecule.GetPropsAsDict(True, True)["_smilesAtomOutputOrder"])


def _heavy_atoms(source: Source) -> Molecule:
    molecule = parse(source)
    return chem().RemoveHs(molecule) if molecule.GetNumAtoms() > molecule.GetNumHeavyAtoms() else molecule
