"""Test rows worth looking at, and the words or atoms that the model weighed in them."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from edgefuse.data.chem.parsing import parse
from edgefuse.runs.report.charts import svg_address
from edgefuse.runs.report.contents import Attention, Outcome, Report

WORST, BEST = 15, 8
MOST_WORDS, MOST_ATOMS = 120, 150  # shown of one row


@dataclass(frozen=True)
class Example:
    row: int
    outcome: Outcome
    badness: float


@dataclass(frozen=True)
class Highlight:
    """Words with their shades from 0 to 1, or else the image of a molecule."""

    words: list[tuple[str, float]]
    image: str | None = None


def worst(report: Report) -> list[Example]:
    """The surest wrong classes and the largest errors. Targets take turns."""
    ranked = [_ranked(outcome, outcome.known, WORST, worst=True) for outcome in report.outcomes]
    return [example for example in _in_turns(ranked) if example.badness > 0][:WORST]


def best(report: Report) -> list[Example]:
    """The surest right classes and the smallest errors, of the first target. Classes take turns."""
    outcome = report.outcomes[0]
    if not outcome.classes:
        return _ranked(outcome, outcome.known, BEST, worst=False)
    right = np.flatnonzero(outcome.actual == outcome.predicted)
    by_class = [right[outcome.actual[right] == label] for label in np.unique(outcome.actual[right])[:BEST]]
    return _in_turns([_ranked(outcome, rows, BEST, worst=False) for rows in by_class])[:BEST]


def highlights(report: Report, examples: list[Example]) -> dict[int, Highlight]:
    rows = sorted({example.row for example in examples})
    if report.explain is None or not rows:
        return {}
    return {row: _highlight(attention) for row, attention in zip(rows, report.explain(rows), strict=True)}


def _ranked(outcome: Outcome, rows: np.ndarray, count: int, worst: bool) -> list[Example]:
    actual, predicted = outcome.actual[rows], outcome.predicted[rows]
    if outcome.classes:
        badness = np.where(actual == predicted, -1, 1) * (1 if outcome.confidence is None else outcome.confidence[rows])
    else:
        badness = np.nan_to_num(abs(predicted - actual), nan=np.inf) / ((len(rows) and actual.std()) or 1)
    order = np.argsort(-badness if worst else badness, kind="stable")[:count]
    return [Example(int(rows[i]), outcome, float(badness[i])) for i in order]


def _in_turns(lists: list[list[Example]]) -> list[Example]:
    turns = (sorted(filter(None, turn), key=lambda example: -example.badness) for turn in zip_longest(*lists))
    return [example for turn in turns for example in turn]


def _highlight(attention: Attention) -> Highlight:
    weights = np.nan_to_num(np.asarray(attention.weights, dtype=float))
    shades = (weights - weights.min()) / (abs(weights).max() or 1) if len(weights) else weights
    if attention.smiles is not None:
        return Highlight([], _molecule(attention.smiles, shades) if len(shades) <= MOST_ATOMS else None)
    words = list(zip(attention.tokens, shades.tolist(), strict=True))
    if len(words) <= MOST_WORDS:
        return Highlight(words)
    start = int(np.convolve(shades**2, np.ones(MOST_WORDS), "valid").argmax())  # the passage that weighs most
    end = start + MOST_WORDS
    return Highlight([("…", 0.0)] * (start > 0) + words[start:end] + [("…", 0.0)] * (end < len(words)))


def _molecule(smiles: str, shades: np.ndarray) -> str:
    molecule = parse(smiles)  # says what to install, if RDKit is missing
    from rdkit.Chem.Draw import rdMolDraw2D

    colours = {atom: (1.0, 0.6, 0.1, 0.9 * shade) for atom, shade in enumerate(shades[: molecule.GetNumAtoms()])}
    drawing = rdMolDraw2D.MolDraw2DSVG(320, 150, -1, -1, True)  # letters as text, which is smaller than outlines
    drawing.drawOptions().useBWAtomPalette()
    rdMolDraw2D.PrepareAndDrawMolecule(drawing, molecule, "", list(colours), [], colours)
    drawing.FinishDrawing()
    return svg_address(drawing.GetDrawingText())
