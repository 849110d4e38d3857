"""The atoms of a row's molecules, or the words of its text, and the row without each of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from edgefuse.data.chem.parsing import Molecule, chem, quiet
from edgefuse.data.chem.stereo import smiles_and_atoms
from edgefuse.data.text.words import WordCutter
from edgefuse.runs.report import Shading


class Parts(Protocol):
    names: list[str]
    work: int  # the atoms or words that explaining reads: the whole row, once for each part
    whole: list[Any]  # the row's inputs, as `Kind.inputs` gives them

    def position(self, part: int) -> int:
        """Which of those it is a part of."""

    def without(self, part: int) -> Any:
        """That input, lacking the part."""

    def shading(self, effects: np.ndarray) -> Shading:
        """How to show an effect for each part."""


def parts_of(inputs: Sequence[Any]) -> Parts:
    return Words(inputs[0]) if isinstance(inputs[0], str) else Atoms(inputs)


class Words:
    """A word is left out wherever it stands, as one of its repeats would make up for another."""

    def __init__(self, text: str) -> None:
        cutter = WordCutter()
        self._text = cutter.normalise(text)
        self._spans = list(cutter.spans(self._text))
        self._places = defaultdict(list)
        for start, stop in self._spans:
            self._places[self._text[start:stop].lower()].append((start, stop))
        self.names, self.whole = list(self._places), [self._text]
        self.work = len(self.names) * len(self._spans)

    def position(self, part: int) -> int:
        return 0

    def without(self, part: int) -> str:
        starts, stops = zip(*self._places[self.names[part]], strict=True)
        kept = zip([0, *stops], [*starts, len(self._text)], strict=True)
        return " ".join(self._text[start:stop].strip() for start, stop in kept).strip()

    def shading(self, effects: np.ndarray) -> Shading:
        effect_of = dict(zip(self.names, effects.tolist(), strict=True))
        words = [self._text[start:stop] for start, stop in self._spans]
        return Shading(words, [effect_of[word.lower()] for word in words])


class Atoms:
    """An atom is replaced, since leaving it out would break rings and chains.

    Atoms are numbered from 1 as they are written in `smiles`, through all of the row's molecules.
    """

    def __init__(self, molecules: Sequence[Molecule]) -> None:
        self.whole = list(molecules)
        with quiet():
            spelled = list(map(smiles_and_atoms, molecules))
        self.smiles = ".".join(smiles for smiles, _ in spelled)
        self._atoms = [(position, atom) for position, (_, atoms) in enumerate(spelled) for atom in atoms]
        symbols = (molecules[position].GetAtomWithIdx(atom).GetSymbol() for position, atom in self._atoms)
        self.names = [f"{symbol}{number}" for number, symbol in enumerate(symbols, 1)]
        self.work = len(self.names) ** 2

    def position(self, part: int) -> int:
        return self._atoms[part][0]

    def without(self, part: int) -> Molecule:
        position, atom = self._atoms[part]
        return _with_dummy(self.whole[position], atom)

    def shading(self, effects: np.ndarray) -> Shading:
        return Shading([], effects, self.smiles)


def _with_dummy(molecule: Molecule, index: int) -> Molecule:
    """A copy with the atom * in that atom's place, which no substructure that a model has learned matches."""
    copy = chem().Mol(molecule)
    atom = copy.GetAtomWithIdx(index)
    atom.SetAtomicNum(0)
    atom.SetFormalCharge(0)
    atom.SetIsotope(0)
    atom.SetNumExplicitHs(0)
    atom.UpdatePropertyCache(strict=False)
    return copy
