"""Tables as people save them: delimited text, Parquet and Excel workbooks."""

from edgefuse.data.tables.names import column_key
from edgefuse.data.tables.numbers import MISSING
from edgefuse.data.tables.reading import read_table, stream_table
from edgefuse.data.tables.table import Table
from edgefuse.data.tables.writing import TableWriter, write_table

__all__ = ["MISSING", "Table", "TableWriter", "column_key", "read_table", "stream_table", "write_table"]
