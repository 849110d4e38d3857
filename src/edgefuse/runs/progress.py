"""Showing how far a job is: a bar in a terminal, and a few lines in a log."""

import sys

from tqdm import tqdm

FIRST_LINE_AFTER = 30  # seconds


def progress_bar(title: str | None, total: int | None, unit: str) -> tqdm:
    """A `tqdm` on stderr that counts up to `total`, if that is known. Without a `title` it shows nothing."""
    if title is None or sys.stderr.isatty():
        return tqdm(desc=title, total=total, unit=f" {unit}", disable=title is None)
    count = "{n:,}" if total is None else "{n:,} of {total:,}"
    line = f"{{desc}}: {count} {unit} in {{elapsed}}{{postfix}}"
    return _ProgressLines(
        desc=title, total=total, bar_format=line, mininterval=FIRST_LINE_AFTER, miniters=1, leave=False
    )


class _ProgressLines(tqdm):
    """Writes a line when it ends, and some before that. Each wait is twice the last, so a day's job writes a dozen."""

    mininterval: float

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if self.n:
            print(self, file=sys.stderr, flush=True)
            self.mininterval *= 2
        return False  # there is no bar for tqdm to erase
