"""A run remembers the currencies of its features and targets, since it would take €5 for $5."""

from collections.abc import Iterable

from edgefuse.formats.files import DataError
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.numbers import is_same_currency


def currencies_of(table: Table, names: Iterable[str]) -> dict[str, str]:
    """For those of the columns that have one. A table knows that only once it has read the column as numbers."""
    return {name: currency for name in names if (currency := table.style.currencies.get(table.name_of(name)))}


def check_currency(table: Table, name: str, trained: str | None) -> None:
    """Plain numbers pass, and so does any currency if the run was `trained` on none."""
    given = currencies_of(table, [name]).get(name)
    if trained and given and not is_same_currency(trained, given):
        cause = f"column {name!r} has amounts in {given}, and the run was trained on amounts in {trained}"
        raise DataError(table.file, None, f"{cause}; give them in {trained}")
