"""What a job tells its user along the way. It is logged under "edgefuse.runs", and kept with the run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from edgefuse.training import ranks

log = logging.getLogger("edgefuse.runs")
log.addFilter(lambda record: ranks.is_first())


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """The warnings of the block. One that comes again, as in each fold, is given once."""
    notes: list[str] = []

    def keep_if_new(record: logging.LogRecord) -> bool:
        if is_new := record.getMessage() not in notes:
            notes.append(record.getMessage())
        return is_new

    log.addFilter(keep_if_new)
    try:
        yield notes
    finally:
        log.removeFilter(keep_if_new)
