"""Small tables for the command to train on."""

import csv
from pathlib import Path

CHAINS = [f"{'C' * carbons}{end}" for carbons in range(1, 16) for end in ("", "O", "N", "Cl")]


def write_csv(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_chains(path, *more_rows):
    """Molecules with a weight far from 0, and a class."""
    rows = [(f"{n:03}", s, 1000 + 10 * len(s), "alcohol" if "O" in s else "other") for n, s in enumerate(CHAINS)]
    return write_csv(path, ["id", "smiles", "weight", "family"], [*rows, *more_rows])
