"""Numbers such as -999, which instruments and surveys write in place of a gap."""

import numpy as np

from edgefuse.formats.tables.table import Table

CODES = [sign * (10**digits - 1) for digits in range(1, 10) for sign in (-1, 1)]
FAR = 5  # times the range of the other numbers


def check_for_gap_codes(table: Table, name: str, numbers: np.ndarray) -> None:
    """Refuse a number that is all nines and far from the column's others, as -999 is among 0 and 1."""
    is_code = np.isin(numbers, CODES)
    others = numbers[~is_code & ~np.isnan(numbers)]
    if not is_code.any() or not others.size or not (width := np.ptp(others)):
        return
    is_far = is_code & ((numbers < others.min() - FAR * width) | (numbers > others.max() + FAR * width))
    if is_far.any():
        code = int(numbers[row := int(is_far.argmax())])
        cause = f"{code} in column {name!r} is far from the other numbers, {others.min():g} to {others.max():g}"
        raise table.error(row, f"{cause}; if it stands for a gap, add --missing={code}")
