"""Words and atoms, coloured by their effect on a prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgefuse.data.chem.parsing import parse
from edgefuse.runs.report.charts import svg_address
from edgefuse.runs.report.contents import Shading

MOST_WORDS, MOST_ATOMS = 120, 150  # shown of one row in a table
RAISES, LOWERS = (1.0, 0.6, 0.1), (0.29, 0.56, 0.85)  # orange and blue, as in style.html


@dataclass(frozen=True)
class Highlight:
    """Words with their shades from -1 to 1, or else the image of a molecule."""

    words: list[tuple[str, float]]
    image: str | None
    is_shaded: bool


def highlight(shading: Shading, whole: bool = False) -> Highlight:
    """Unless `whole`, it is small enough for a cell of a table."""
    effects = np.nan_to_num(np.asarray(shading.effects, dtype=float))
    shades = effects / (abs(effects).max(initial=0) or 1)
    if shading.smiles is not None:
        image = _molecule(shading.smiles, shades, whole) if whole or len(shades) <= MOST_ATOMS else None
        return Highlight([], image, bool(shades.any()))
    words = list(zip(shading.words, shades.tolist(), strict=True))
    return Highlight(words if whole or len(words) <= MOST_WORDS else _passage(words, shades), None, bool(shades.any()))


def _passage(words: list[tuple[str, float]], shades: np.ndarray) -> list[tuple[str, float]]:
    start = int(np.convolve(shades**2, np.ones(MOST_WORDS), "valid").argmax())  # the passage that matters most
    end = start + MOST_WORDS
    return [("…", 0.0)] * (start > 0) + words[start:end] + [("…", 0.0)] * (end < len(words))


def _molecule(smiles: str, shades: np.ndarray, is_numbered: bool) -> str:
    molecule = parse(smiles)  # says what to install, if RDKit is missing
    from rdkit.Chem.Draw import rdMolDraw2D

    colours = {
        atom: (*(RAISES if shade > 0 else LOWERS), 0.9 * abs(shade))
        for atom, shade in enumerate(shades[: molecule.GetNumAtoms()].tolist())
        if shade
    }
    for atom in molecule.GetAtoms() if is_numbered else ():
        atom.SetProp("atomNote", str(atom.GetIdx() + 1))
    width, height = (640, int(np.clip(12 * len(shades), 120, 360))) if is_numbered else (320, 150)
    drawing = rdMolDraw2D.MolDraw2DSVG(width, height, -1, -1, True)  # letters as text, which is smaller than outlines
    options: Any = drawing.drawOptions()
    options.useBWAtomPalette()
    options.fixedBondLength = 40  # at most; or a small molecule would fill the picture
    rdMolDraw2D.PrepareAndDrawMolecule(drawing, molecule, "", list(colours), [], colours)
    drawing.FinishDrawing()
    return svg_address(drawing.GetDrawingText())
